//! Numbers as C's `printf` writes them.

#[derive(Clone, Copy, PartialEq)]
pub enum Notation {
    /// `%f`
    Fixed,
    /// `%e`
    Scientific,
    /// `%g`
    Shortest,
}

/// A conversion such as `%+8.3f`.
#[derive(Clone, Copy)]
pub struct Conversion {
    /// One of ` +-0#`.
    pub flag: Option<u8>,
    pub width: usize,
    pub precision: u16,
    pub notation: Notation,
}

impl Conversion {
    pub fn shortest(precision: u16) -> Self {
        Self { flag: None, width: 0, precision, notation: Notation::Shortest }
    }

    pub fn signed(&self, value: i64) -> String {
        self.padded(self.sign(value < 0), &value.unsigned_abs().to_string(), true)
    }

    pub fn unsigned(&self, value: u64) -> String {
        self.padded("", &value.to_string(), true)
    }

    pub fn float(&self, value: f64) -> String {
        let sign = self.sign(value.is_sign_negative());
        if !value.is_finite() {
            return self.padded(sign, if value.is_nan() { "nan" } else { "inf" }, false);
        }
        let (value, precision) = (value.abs(), usize::from(self.precision));
        let (mut digits, exponent) = match self.notation {
            Notation::Fixed => (format!("{value:.precision$}"), None),
            Notation::Scientific => scientific(value, precision),
            Notation::Shortest => {
                let decimals = precision.max(1) - 1;
                match scientific(value, decimals) {
                    (_, Some(exponent)) if (-4..=decimals as i64).contains(&exponent) => {
                        (format!("{value:.*}", (decimals as i64 - exponent) as usize), None)
                    }
                    other => other,
                }
            }
        };
        match (self.flag == Some(b'#'), digits.contains('.')) {
            (true, false) => digits.push('.'),
            (false, true) if self.notation == Notation::Shortest => {
                digits.truncate(digits.trim_end_matches('0').trim_end_matches('.').len());
            }
            _ => {}
        }
        if let Some(exponent) = exponent {
            digits += &format!("e{exponent:+03}");
        }
        self.padded(sign, &digits, true)
    }

    /// How many spaces go before and after text of this length.
    pub fn margins(&self, len: usize) -> (usize, usize) {
        let missing = self.width.saturating_sub(len);
        if self.flag == Some(b'-') { (0, missing) } else { (missing, 0) }
    }

    fn sign(&self, negative: bool) -> &'static str {
        match self.flag {
            _ if negative => "-",
            Some(b'+') => "+",
            Some(b' ') => " ",
            _ => "",
        }
    }

    fn padded(&self, sign: &str, digits: &str, zeros_allowed: bool) -> String {
        let (before, after) = self.margins(sign.len() + digits.len());
        if zeros_allowed && self.flag == Some(b'0') {
            [sign, &"0".repeat(before), digits].concat()
        } else {
            [&" ".repeat(before), sign, digits, &" ".repeat(after)].concat()
        }
    }
}

fn scientific(value: f64, decimals: usize) -> (String, Option<i64>) {
    let text = format!("{value:.decimals$e}");
    let (digits, exponent) = text.split_once('e').expect("the format has an exponent");
    (digits.to_owned(), exponent.parse().ok())
}
