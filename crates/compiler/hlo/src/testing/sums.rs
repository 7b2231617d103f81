//! Random convolutions, products and sums on data that exposes a fast algorithm: blank regions, outliers, masks and
//! small integers. Each element is judged against the terms of its own sum.

use std::iter::zip;

use fastrand::Rng;
use itertools::izip;
use tensorkiln_error::Result;
use tensorkiln_tensor::{Tensor, unravel};

use crate::{Builder, Computation, Context, Padding, Reduction, Value, Window, interpret};

/// A computation of one `f32` argument and one result, each element of which is a sum of products.
pub struct RandomSum {
    pub description: String,
    pub computation: Computation,
    pub argument: Tensor,
    expected: Tensor,
    /// For each element, the sum of its terms' magnitudes.
    magnitudes: Tensor,
    is_on_integers: bool,
}

#[derive(Clone, Copy, Debug)]
enum Form {
    /// Large enough for Winograd's algorithm.
    Conv3x3,
    Depthwise,
    Product,
    Pooling,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Images {
    Dense,
    BlankRegion,
    FaintRegion,
    Outliers,
    Mask,
    SmallIntegers,
    /// One channel is huge everywhere, and the others have a blank region.
    LoudChannel,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Weights {
    Mixed,
    Positive,
    SmallIntegers,
    /// The last taps are zero, as in a causal convolution.
    MissingTaps,
    /// The first channel's are tiny, or for half of the features zero.
    FaintChannel,
}

/// The error allowed, as a share of the sum of the terms' magnitudes.
const TOLERANCE: f32 = 32.0 * f32::EPSILON;

/// The same seed always gives the same sum.
pub fn random_sum(seed: u64) -> RandomSum {
    generate(&mut Rng::with_seed(seed)).expect("the shapes agree")
}

fn generate(rng: &mut Rng) -> Result<RandomSum> {
    use {Form::*, Images::*, Weights::*};
    let form = choose(rng, &[Conv3x3, Conv3x3, Conv3x3, Conv3x3, Conv3x3, Depthwise, Product, Pooling]);
    let images =
        choose(rng, &[Dense, BlankRegion, FaintRegion, Outliers, Mask, Images::SmallIntegers, LoudChannel]);
    let weights =
        choose(rng, &[Mixed, Mixed, Mixed, Positive, Weights::SmallIntegers, MissingTaps, FaintChannel]);
    let dims = [rng.usize(1..3), rng.usize(15..21), rng.usize(15..21), rng.usize(32..45)];
    let (channels, features, padding) = (dims[3], rng.usize(32..45), rng.usize(..2));
    let filter_dims = match form {
        Conv3x3 => [3, 3, channels, features],
        Depthwise => [3, 3, 1, channels],
        Product | Pooling => [1, 1, channels, features],
    };
    let (argument, filter) = (images.sample(rng, dims)?, weights.sample(rng, filter_dims)?);
    let window = Window { size: 3, padding: Padding::edges(padding, padding), ..Window::UNIT };
    let build = |filter: Tensor| -> Result<Computation> {
        let mut ir = Builder::new();
        let (x, filter) = (ir.parameter(argument.shape().clone()), ir.constant(filter));
        let sums = form.build(&mut ir, x, filter, window)?;
        Ok(ir.finish(&[sums]))
    };
    let run =
        |computation, x| interpret(computation, &[x], Context::ISOLATED).map(|mut results| results.remove(0));
    let (computation, of_magnitudes) = (build(filter.clone())?, build(magnitudes(&filter)?)?);
    Ok(RandomSum {
        description: format!("{form:?} of {images:?} {dims:?} with {weights:?} weights"),
        expected: run(&computation, argument.clone())?,
        magnitudes: run(&of_magnitudes, magnitudes(&argument)?)?,
        is_on_integers: matches!(images, Mask | Images::SmallIntegers) && weights == Weights::SmallIntegers,
        computation,
        argument,
    })
}

impl RandomSum {
    /// How `actual` strays from the true sums, if it does.
    pub fn difference(&self, actual: &Tensor) -> Option<String> {
        let tolerance = if self.is_on_integers { 0.0 } else { TOLERANCE };
        let [actual, expected, magnitudes] =
            [actual, &self.expected, &self.magnitudes].map(|it| it.as_slice::<f32>().expect("all are f32"));
        assert_eq!(actual.len(), expected.len());
        let is_close = |(x, y, magnitude): (&f32, &f32, &f32)| (x - y).abs() <= tolerance * magnitude;
        let at = izip!(actual, expected, magnitudes).position(|element| !is_close(element))?;
        let (position, x, y) = (unravel(at, self.expected.dims()), actual[at], expected[at]);
        Some(format!(
            "{}: {position:?} is {x}, not {y}; its terms total {}",
            self.description, magnitudes[at]
        ))
    }
}

impl Form {
    fn build(self, ir: &mut Builder, x: Value, filter: Value, window: Window) -> Result<Value> {
        match self {
            Self::Conv3x3 => ir.conv(x, filter, vec![window; 2], 1),
            Self::Depthwise => ir.conv(x, filter, vec![window; 2], ir.dims(x)[3]),
            Self::Product => ir.conv(x, filter, vec![Window::UNIT; 2], 1),
            Self::Pooling => {
                ir.reduce_window(Reduction::Sum, x, vec![Window::UNIT, window, window, Window::UNIT])
            }
        }
    }
}

impl Images {
    fn sample(self, rng: &mut Rng, dims: [usize; 4]) -> Result<Tensor> {
        let region =
            [1, 2].map(|axis| rng.usize(..dims[axis] / 2)).map(|start| start..start + rng.usize(3..9));
        let (contrast, is_rectified) = (10f32.powf(9.0 * rng.f32()), rng.bool());
        tabulate(dims, |[_, y, x, channel]| {
            let is_inside = zip(&region, [y, x]).all(|(range, at)| range.contains(&at));
            let noise = if is_rectified { normal(rng).max(0.0) } else { normal(rng) };
            match self {
                Self::LoudChannel if channel == 0 => contrast * (1.0 + rng.f32()),
                Self::BlankRegion | Self::Mask | Self::LoudChannel if is_inside => 0.0,
                Self::FaintRegion if is_inside => noise / contrast,
                Self::Outliers if rng.usize(..4000) == 0 => noise * contrast,
                Self::Mask => 1.0,
                Self::SmallIntegers => rng.u8(..).into(),
                _ => noise,
            }
        })
    }
}

impl Weights {
    fn sample(self, rng: &mut Rng, dims: [usize; 4]) -> Result<Tensor> {
        let ignores = rng.bool();
        tabulate(dims, |[y, x, channel, feature]| match self {
            Self::Positive => rng.f32(),
            Self::SmallIntegers => rng.i8(..).into(),
            Self::MissingTaps if (y, x) > (1, 1) => 0.0,
            Self::FaintChannel if channel == 0 && ignores && feature % 2 == 0 => 0.0,
            Self::FaintChannel if channel == 0 && !ignores => 1e-9 * normal(rng),
            _ => normal(rng),
        })
    }
}

fn choose<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Roughly a standard normal sample, with all its bits in use.
fn normal(rng: &mut Rng) -> f32 {
    (2.0 * (rng.f64() + rng.f64() + rng.f64()) - 3.0) as f32
}

fn tabulate(dims: [usize; 4], element: impl FnMut([usize; 4]) -> f32) -> Result<Tensor> {
    let positions = itertools::iproduct!(0..dims[0], 0..dims[1], 0..dims[2], 0..dims[3]);
    Tensor::from_vec(&dims, positions.map(<[usize; 4]>::from).map(element).collect())
}

fn magnitudes(x: &Tensor) -> Result<Tensor> {
    Tensor::from_vec(x.dims(), x.as_slice::<f32>()?.iter().map(|x| x.abs()).collect())
}
