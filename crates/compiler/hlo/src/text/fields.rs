//! How the fields of ops are written and read.

use std::fmt::Debug;
use std::str::FromStr;
use std::sync::Arc;

use tensorkiln_error::{ErrorKind, Result, ensure, invalid};
use tensorkiln_tensor::{ByteString, DType, Dims, Shape, Tensor};

use super::parser::Parser;
use super::printer::Printer;
use crate::{
    Check, Computation, Direction, Distribution, FftKind, Fold, Op, Padding, Piece, Pivoting, Reduction,
    SingularVectors, Special, Window, evaluate,
};

/// A constant with more elements is written as a handle.
const MAX_INLINE: usize = 32;

/// The most elements that one written element may stand for.
const MAX_FILLED: usize = 1 << 24;

pub(super) trait Field: Sized {
    fn print(&self, out: &mut Printer);
    fn parse(parser: &mut Parser) -> Result<Self>;
}

fn word_as<T: FromStr>(parser: &mut Parser, kind: &str) -> Result<T> {
    let word = parser.word()?;
    word.parse().map_err(|_| invalid!("`{word:.30}` is not {kind}"))
}

fn print_list<T>(out: &mut Printer, items: impl IntoIterator<Item = T>, print: impl Fn(T, &mut Printer)) {
    out.write("[");
    for (position, item) in items.into_iter().enumerate() {
        out.write(if position > 0 { ", " } else { "" });
        print(item, out);
    }
    out.write("]");
}

/// `LogSumExp` is written `log_sum_exp`.
fn snake_case(variant: impl Debug) -> String {
    let word = |c: char| c.is_uppercase().then_some('_').into_iter().chain(c.to_lowercase());
    format!("{variant:?}").chars().flat_map(word).skip(1).collect()
}

macro_rules! fields {
    ($($T:ty: |$this:ident, $out:ident| $print:expr, |$parser:ident| $parse:expr;)*) => {$(
        impl Field for $T {
            fn print(&self, $out: &mut Printer) {
                let $this = self;
                $print
            }

            fn parse($parser: &mut Parser) -> Result<Self> {
                $parse
            }
        }
    )*};
}

fields! {
    usize: |number, out| out.write(number), |parser| word_as(parser, "a size");
    bool: |flag, out| out.write(flag), |parser| word_as(parser, "true or false");
    Dims: |dims, out| print_list(out, dims, usize::print), |parser| Ok(Vec::parse(parser)?.into());
    Shape: |shape, out| out.write(shape), |parser| Shape::new(DType::parse(parser)?, &Dims::parse(parser)?);
    Arc<Computation>: |region, out| out.computation(region), |parser| parser.computation().map(Arc::new);
    Arc<str>: |text, out| print_string(out, text.as_bytes()), |parser| Ok(String::from_utf8_lossy(&parser.string()?).into());
    DType: |dtype, out| out.write(dtype), |parser| {
        let word = parser.word()?;
        DType::from_name(word).ok_or_else(|| invalid!("`{word:.30}` is neither a value nor a type"))
    };
    Option<Reduction>: |combine, out| out.write(combine.map_or("replace", Reduction::name)), |parser| {
        if parser.eat("replace") { Ok(None) } else { Reduction::parse(parser).map(Some) }
    };
}

fn print_string(out: &mut Printer, bytes: &[u8]) {
    out.write(format_args!("\"{}\"", bytes.escape_ascii()));
}

/// Enums that are written as one word. A variant that is missing here does not compile.
macro_rules! words {
    ($($T:ident: $($variant:ident)* $(| $others:tt)?;)*) => {fields! {$(
        $T: |variant, out| match variant {
            $($T::$variant)|* => out.write(snake_case(variant)),
            $($others => out.write(snake_case(variant)),)?
        }, |parser| {
            let (word, variants) = (parser.word()?, [$($T::$variant),*]);
            let found = variants.into_iter().find(|variant| snake_case(variant) == word);
            found.ok_or_else(|| invalid!("`{word:.30}` is not one of {}", variants.map(snake_case).join(", ")))
        };
    )*}};
}

words! {
    Reduction: Sum Product Max Min;
    Direction: Ascending Descending;
    Fold: Sum Product Max Min LogSumExp;
    FftKind: Forward Inverse Real InverseReal;
    SingularVectors: None Thin Full;
    Pivoting: None Partial Perturbed;
    Special: FusedMultiplyAdd Digamma Polygamma Zeta LowerGamma UpperGamma LowerGammaSlope GammaSampleSlope IncompleteBeta InverseErf
        NormalQuantile ScaledBesselI0 ScaledBesselI1 ScaledBesselK0 ScaledBesselK1 BesselJ0 BesselJ1 BesselY0 BesselY1;
    Distribution: PhiloxWords ThreeFryWords Permutation TruncatedNormalF32 TruncatedNormalF64 BoundedNormal Gamma
        Poisson Binomial;
    ErrorKind: BadModel InvalidArgument Unsupported Io ResourceExhausted Timeout Internal | _;
}

impl<T: Field> Field for Vec<T> {
    fn print(&self, out: &mut Printer) {
        print_list(out, self, T::print);
    }

    fn parse(parser: &mut Parser) -> Result<Self> {
        parser.list("[", "]", |parser| T::parse(parser))
    }
}

/// `(low, high)` or `(low, high, interior)`.
impl Field for Padding {
    fn print(&self, out: &mut Printer) {
        match *self {
            Self { low, high, interior: 0 } => out.write(format_args!("({low}, {high})")),
            Self { low, high, interior } => out.write(format_args!("({low}, {high}, {interior})")),
        }
    }

    fn parse(parser: &mut Parser) -> Result<Self> {
        match parser.list("(", ")", |parser| usize::parse(parser))?[..] {
            [low, high] => Ok(Self::edges(low, high)),
            [low, high, interior] => Ok(Self { low, high, interior }),
            ref sizes => Err(invalid!("a padding has two or three sizes, not {}", sizes.len())),
        }
    }
}

/// `3`, or with what differs from the unit window: `3 stride=2 dilation=2 padding=(1, 1)`.
impl Field for Window {
    fn print(&self, out: &mut Printer) {
        out.write(self.size);
        for (key, step) in [("stride", self.stride), ("dilation", self.dilation)] {
            if step != 1 {
                out.write(format_args!(" {key}={step}"));
            }
        }
        if self.padding != Padding::NONE {
            out.write(" padding=");
            self.padding.print(out);
        }
    }

    fn parse(parser: &mut Parser) -> Result<Self> {
        fn optional<T: Field>(parser: &mut Parser, key: &str, default: T) -> Result<T> {
            if parser.eat(key) { T::parse(parser) } else { Ok(default) }
        }
        Ok(Self {
            size: usize::parse(parser)?,
            stride: optional(parser, "stride=", 1)?,
            dilation: optional(parser, "dilation=", 1)?,
            padding: optional(parser, "padding=", Padding::NONE)?,
        })
    }
}

/// `invalid_argument ["index ", element 0, " at ", position, " of ", summary 1 limit=3]`.
impl Field for Arc<Check> {
    fn print(&self, out: &mut Printer) {
        self.kind.print(out);
        out.write(" ");
        self.message.print(out);
    }

    fn parse(parser: &mut Parser) -> Result<Self> {
        Ok(Arc::new(Check { kind: Field::parse(parser)?, message: Field::parse(parser)? }))
    }
}

impl Field for Piece {
    fn print(&self, out: &mut Printer) {
        match self {
            Self::Text(text) => print_string(out, text.as_bytes()),
            Self::Position => out.write("position"),
            Self::Element(operand) => out.write(format_args!("element {operand}")),
            Self::Summary { operand, limit } => out.write(format_args!("summary {operand} limit={limit}")),
        }
    }

    fn parse(parser: &mut Parser) -> Result<Self> {
        Ok(if parser.eat("position") {
            Self::Position
        } else if parser.eat("element") {
            Self::Element(usize::parse(parser)?)
        } else if parser.eat("summary") {
            let operand = usize::parse(parser)?;
            parser.expect("limit=")?;
            Self::Summary { operand, limit: usize::parse(parser)? }
        } else {
            Self::Text(Arc::<str>::parse(parser)?.to_string())
        })
    }
}

/// A shape, and then its elements in a flat list, one element for all, or a handle. A NaN keeps only its sign.
impl Field for Tensor {
    fn print(&self, out: &mut Printer) {
        out.write(format_args!("{} ", self.shape()));
        if self.len() > MAX_INLINE {
            let handle = out.handle(self);
            out.write(format_args!("#{handle}"));
        } else if self.rank() == 0 {
            print_element(self, 0, out);
        } else {
            print_list(out, 0..self.len(), |position, out| print_element(self, position, out));
        }
    }

    fn parse(parser: &mut Parser) -> Result<Self> {
        let shape = Shape::parse(parser)?;
        let element = |parser: &mut Parser| parse_element(parser, shape.dtype());
        let built = |op: Op, operands: &[Tensor], shape: &Shape| {
            Ok(evaluate(&op, operands, std::slice::from_ref(shape))?.remove(0))
        };
        if parser.eat("#") {
            let handle = usize::parse(parser)?;
            let given = parser.constants.get(handle).filter(|tensor| *tensor.shape() == shape);
            given.cloned().ok_or_else(|| invalid!("no constant #{handle} of shape {shape} was given"))
        } else if parser.peek("[") {
            let elements = parser.list("[", "]", element)?;
            ensure!(elements.len() == shape.len(), "{shape} cannot hold {} elements", elements.len());
            let flat: Result<Tensor> =
                built(Op::Concat { axis: 0 }, &elements, &Shape::new(shape.dtype(), &[shape.len()])?);
            flat?.reshaped(shape.dims())
        } else {
            ensure!(shape.len() <= MAX_FILLED, "{shape} is too large to fill; broadcast a scalar");
            let scalar = element(parser)?.reshaped(&[])?;
            built(Op::Broadcast { dims: shape.dims().into(), axes: Dims::new() }, &[scalar], &shape)
        }
    }
}

fn print_element(tensor: &Tensor, position: usize, out: &mut Printer) {
    const TYPED: &str = "the type was just matched";
    let dtype = tensor.dtype();
    if dtype == DType::String {
        print_string(out, &tensor.as_slice::<ByteString>().expect(TYPED)[position]);
    } else if dtype.is_complex() {
        let parts = Shape::new(dtype.real(), &[2 * tensor.len()])
            .and_then(|shape| tensor.reinterpreted(shape))
            .expect(TYPED);
        for (before, part) in [("(", 0), (", ", 1)] {
            out.write(before);
            print_element(&parts, 2 * position + part, out);
        }
        out.write(")");
    } else {
        let is_negative_nan = |x: f64| x.is_nan() && x.is_sign_negative();
        let signed = dtype.is_float() && is_negative_nan(tensor.to_f64s().expect(TYPED)[position]);
        out.write(if signed { "-NaN".into() } else { tensor.format_element(position) });
    }
}

/// A vector of one element.
fn parse_element(parser: &mut Parser, dtype: DType) -> Result<Tensor> {
    match dtype {
        DType::Bool => Ok(Tensor::vector(vec![bool::parse(parser)?])),
        DType::String => Ok(Tensor::vector(vec![ByteString::from(parser.string()?)])),
        DType::F32 => Ok(Tensor::vector(vec![word_as::<f32>(parser, "a number")?])),
        _ if dtype.is_float() => Tensor::from_f64s(dtype, &[1], &[word_as(parser, "a number")?]),
        _ if dtype.is_complex() => {
            let parts = parser
                .list("(", ")", |parser| Ok(parse_element(parser, dtype.real())?.as_bytes()?.to_vec()))?;
            Tensor::from_bytes(Shape::new(dtype, &[1])?, &parts.concat())
        }
        _ => {
            let integer: i128 = word_as(parser, "an integer")?;
            let element = Tensor::from_i64s(dtype, &[1], &[integer as i64])?;
            ensure!(element.format_element(0) == integer.to_string(), "{integer} is not a {dtype}");
            Ok(element)
        }
    }
}
