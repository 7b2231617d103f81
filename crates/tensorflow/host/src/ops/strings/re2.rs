//! Rewrites a pattern from the syntax of RE2, which TensorFlow uses, to that of the `regex` crate.
//!
//! The two look alike and differ in the details: in RE2 `\w`, `\d`, `\s` and `\b` are ASCII, classes do not nest or
//! intersect, a stray `{` is a literal, and there are `\Q...\E`, `\C` and octal escapes.

use std::fmt::Write;

use itertools::Itertools;
use regex_syntax::hir::{Class, Hir, HirKind};
use tensorkiln_error::{Result, ensure, invalid};

const MAX_REPEAT: u32 = 1000;

/// RE2 takes these for characters like any others.
const SURROGATES: &str = r"\xED[\xA0-\xBF][\x80-\xBF]";
/// Overlong forms and numbers past the last character, which RE2 lets into a class that has all but ASCII.
const OUT_OF_RANGE: &str = r"\xE0[\x80-\x9F][\x80-\xBF]|(?:\xF0[\x80-\x8F]|\xF4[\x90-\xBF])[\x80-\xBF]{2}";

pub fn translate(pattern: &str) -> Result<String> {
    let mut translator = Translator { rest: pattern, output: String::new() };
    translator.pattern()?;
    Ok(translator.output)
}

struct Translator<'a> {
    rest: &'a str,
    output: String,
}

impl<'a> Translator<'a> {
    fn next(&mut self) -> Result<char> {
        let next = self.rest.chars().next().ok_or_else(|| invalid!("it ends too early"))?;
        self.rest = &self.rest[next.len_utf8()..];
        Ok(next)
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn take_while(&mut self, accept: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.find(|c| !accept(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    fn literal(&mut self, c: char) {
        write!(self.output, r"\x{{{:x}}}", u32::from(c)).expect("a string takes any text");
    }

    fn pattern(&mut self) -> Result<()> {
        let (mut depth, mut after_repeat) = (0usize, false);
        while !self.rest.is_empty() {
            let repeat = self.repeat()?;
            ensure!(!(repeat && after_repeat), "a repetition is repeated");
            after_repeat = repeat;
            let start = self.output.len();
            if repeat {
                continue;
            }
            if self.named_class()? {
                self.admit_malformed(start);
                continue;
            }
            match self.next()? {
                '(' => depth += usize::from(self.group()?),
                ')' => {
                    depth = depth.checked_sub(1).ok_or_else(|| invalid!("a `)` closes nothing"))?;
                    self.output.push(')');
                }
                '[' => self.class().map(|()| self.admit_malformed(start))?,
                '.' => {
                    self.output.push('.');
                    self.admit_malformed(start);
                }
                '\\' => self.escape()?,
                c @ ('^' | '$' | '|') => self.output.push(c),
                c => self.literal(c),
            }
        }
        ensure!(depth == 0, "a `(` is not closed");
        Ok(())
    }

    /// Lets the class that was written from `start` on match the malformed UTF-8 that it matches in RE2.
    fn admit_malformed(&mut self, start: usize) {
        let Ok(HirKind::Class(Class::Unicode(class))) =
            regex_syntax::parse(&self.output[start..]).map(Hir::into_kind)
        else {
            return;
        };
        let has = |c| class.iter().any(|range| (range.start()..=range.end()).contains(&c));
        let others = class
            .iter()
            .skip_while(|range| range.end().is_ascii())
            .map(|it| (it.start().max('\u{80}'), it.end()));
        // No `char` is a surrogate, so a class may have a seam there.
        let sequences = match others.collect_vec()[..] {
            [('\u{80}', char::MAX)] | [('\u{80}', '\u{d7ff}'), ('\u{e000}', char::MAX)] => {
                format!("{SURROGATES}|{OUT_OF_RANGE}")
            }
            _ if has('\u{d7ff}') && has('\u{e000}') => SURROGATES.into(),
            _ => return,
        };
        self.output.insert_str(start, "(?:");
        self.output += &format!("|(?-iu:{sequences}))");
    }

    /// Copies a repetition operator, if one is next.
    fn repeat(&mut self) -> Result<bool> {
        let start = self.rest;
        if self.eat("{") {
            let bounds = self.take_while(|c| c.is_ascii_digit() || c == ',');
            let (low, high) = bounds.split_once(',').unwrap_or((bounds, ""));
            let count = |digits: &str| {
                digits.parse::<u32>().ok().filter(|_| digits == "0" || !digits.starts_with('0'))
            };
            let high = if high.is_empty() { low } else { high };
            let (Some(low), Some(high), true) = (count(low), count(high), self.eat("}")) else {
                self.rest = start;
                return Ok(false);
            };
            ensure!(
                low <= high && high <= MAX_REPEAT,
                "{{{bounds}}} is not a range within 0 to {MAX_REPEAT}"
            );
        } else if !(self.eat("*") || self.eat("+") || self.eat("?")) {
            return Ok(false);
        }
        self.eat("?");
        self.output += &start[..start.len() - self.rest.len()];
        Ok(true)
    }

    /// What follows `(`. False if it only sets flags, and so is closed already.
    fn group(&mut self) -> Result<bool> {
        if self.eat("?P<") || self.eat("?<") {
            let name = self.take_while(|c| c.is_alphanumeric() || c == '_');
            ensure!(!name.is_empty() && self.eat(">"), "look-behind and unnamed `(?<` groups do not exist");
        } else if self.eat("?") {
            let flags = self.take_while(|c| "imsU-".contains(c));
            let end = self.next()?;
            ensure!(end == ':' || end == ')', "`(?{flags}{end}` has no meaning");
            if !(flags.is_empty() && end == ')') {
                self.output += &format!("(?{flags}{end}");
            }
            return Ok(end == ':');
        }
        self.output.push('(');
        Ok(true)
    }

    /// Copies a class such as `\d` or `\p{Greek}`, if one is next.
    fn named_class(&mut self) -> Result<bool> {
        let &[b'\\', letter, ..] = self.rest.as_bytes() else { return Ok(false) };
        let mut negated = letter.is_ascii_uppercase();
        let members = match letter.to_ascii_lowercase() {
            b'd' => "0-9",
            b's' => r"\t\n\f\r ",
            b'w' => "0-9A-Za-z_",
            b'p' => "",
            _ => return Ok(false),
        };
        self.rest = &self.rest[2..];
        let members = match members {
            "" if self.eat("{") => {
                negated ^= self.eat("^");
                let name = self.take_while(|c| c.is_ascii_alphabetic() || c == '_');
                ensure!(self.eat("}"), r"`\p{{{name}` is not closed");
                // RE2 knows only categories and scripts.
                let is_category = name == "Any" || (name.len() <= 2 && name != "Yi");
                format!(r"\p{{{}={name}}}", if is_category { "gc" } else { "sc" })
            }
            "" => format!(r"\p{{{}}}", Some(self.next()?).filter(char::is_ascii_alphabetic).unwrap_or('?')),
            ascii => ascii.to_owned(),
        };
        self.output += &format!("[{}{members}]", if negated { "^" } else { "" });
        Ok(true)
    }

    /// What follows `[`.
    fn class(&mut self) -> Result<()> {
        let opening = if self.eat("^") { "[^" } else { "[" };
        self.output += opening;
        let mut first = true;
        while std::mem::take(&mut first) || !self.eat("]") {
            if self.posix_class() || self.named_class()? {
                continue;
            }
            self.class_member()?;
            if !self.rest.starts_with("-]") && self.eat("-") {
                self.output.push('-');
                self.class_member()?;
            }
        }
        self.output.push(']');
        Ok(())
    }

    fn posix_class(&mut self) -> bool {
        let start = self.rest;
        let named = self.eat("[:") && !self.take_while(|c| c == '^' || c.is_ascii_lowercase()).is_empty();
        if named && self.eat(":]") {
            self.output += &start[..start.len() - self.rest.len()];
            return true;
        }
        self.rest = start;
        false
    }

    fn class_member(&mut self) -> Result<()> {
        let member = if self.eat("\\") { self.escaped_char()? } else { self.next()? };
        self.literal(member);
        Ok(())
    }

    /// What follows `\` outside a class.
    fn escape(&mut self) -> Result<()> {
        const SPECIAL: [(&str, &str); 5] =
            [("A", r"\A"), ("z", r"\z"), ("b", r"(?-u:\b)"), ("B", r"(?-u:\B)"), ("C", "(?s-u:.)")];
        if let Some((_, translation)) = SPECIAL.into_iter().find(|(name, _)| self.eat(name)) {
            self.output += translation;
        } else if self.eat("Q") {
            let quoted;
            (quoted, self.rest) = self.rest.split_once(r"\E").unwrap_or((self.rest, ""));
            quoted.chars().for_each(|c| self.literal(c));
        } else {
            let c = self.escaped_char()?;
            self.literal(c);
        }
        Ok(())
    }

    fn escaped_char(&mut self) -> Result<char> {
        let start = self.rest;
        let octal = start.bytes().take(3).take_while(|digit| (b'0'..=b'7').contains(digit)).count();
        let (digits, radix) = match self.next()? {
            // A lone digit but 0 would be a back-reference, which RE2 does not have.
            c if c == '0' || octal > 1 => {
                self.rest = &start[octal..];
                (&start[..octal], 8)
            }
            'x' if self.eat("{") => {
                let digits = self.take_while(|c| c.is_ascii_hexdigit());
                (if self.eat("}") { digits } else { "" }, 16)
            }
            'x' if self.next()?.is_ascii_hexdigit() && self.next()?.is_ascii_hexdigit() => (&start[1..3], 16),
            'a' => return Ok('\x07'),
            'f' => return Ok('\x0c'),
            'n' => return Ok('\n'),
            'r' => return Ok('\r'),
            't' => return Ok('\t'),
            'v' => return Ok('\x0b'),
            c if c.is_ascii() && !c.is_ascii_alphanumeric() => return Ok(c),
            _ => ("", 10),
        };
        let c = u32::from_str_radix(digits, radix).ok().and_then(char::from_u32);
        c.ok_or_else(|| invalid!(r"`\{}` is not an escape", &start[..start.len() - self.rest.len()]))
    }
}
