//! Matrix products and convolutions.

mod depthwise;
mod epilogue;
mod gemm;
mod grid;
mod narrow;
mod rhs;
mod strips;
mod unpacked;
mod weights;
mod windows;
mod winograd;

use std::cmp::Reverse;
use std::iter::zip;

use tensorkiln_codegen::{Conv, ConvShape, MatMul, NarrowProduct, Walk};
use tensorkiln_error::Result;
use tensorkiln_hlo::Window;
use tensorkiln_kernels::{Isa, Pairs, Quads};
use tensorkiln_tensor::DType;

pub(crate) use windows::Windows;

use crate::setup::Setup;
use crate::workspace::Kernel;
use epilogue::Output;
use gemm::{Gemm, Matrices};
use rhs::Batching;
use winograd::Winograd;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Algorithm {
    /// A matrix product whose rows are the windows of an input that is padded already.
    Direct,
    Depthwise,
    Winograd,
}

impl Algorithm {
    /// A filter that changes is being trained. There Winograd's larger rounding errors would flip activations and ties
    /// of a maximum, and with them whole gradients.
    pub fn choose(
        isa: Isa,
        ConvShape { spec: conv, dtype, input, filter, is_filter_fixed }: ConvShape,
    ) -> Self {
        let (channels, features) = (input[input.len() - 1], filter[filter.len() - 1]);
        if !Windows::suit(&conv.windows) || channels < isa.lanes() {
            return Self::Direct;
        }
        match dtype {
            DType::F32 if conv.groups == channels && features == channels => Self::Depthwise,
            DType::F32 if is_filter_fixed && winograd::pays::<f32>(isa, conv, input, features) => {
                Self::Winograd
            }
            DType::F64 if is_filter_fixed && winograd::pays::<f64>(isa, conv, input, features) => {
                Self::Winograd
            }
            _ => Self::Direct,
        }
    }
}

pub(crate) fn matmul(setup: &mut Setup, product: &MatMul) -> Result<Box<dyn Kernel>> {
    if let Some(unpacked) = unpacked::Unpacked::new(setup, product)? {
        return Ok(Box::new(unpacked));
    }
    let MatMul { lhs, rhs, output, epilogue } = product;
    let [lhs, rhs] = [lhs, rhs].map(|operand| {
        let [batch @ .., rows, columns] = &operand.axes[..] else { unreachable!("a matrix has two axes") };
        Matrices::new(operand, Walk::nested(batch), rows.clone(), columns.clone())
    });
    let output = Output::new(setup, output, epilogue.as_ref())?;
    gemm(setup, [lhs, rhs], output, Batching::Stacked, product.unit_rows())
}

pub(crate) fn narrow_product(setup: &mut Setup, product: &NarrowProduct) -> Result<Box<dyn Kernel>> {
    Ok(Box::new(narrow::Narrow::new(setup, product)?))
}

/// The operands' types decide the arithmetic.
fn gemm(
    setup: &mut Setup,
    [lhs, rhs]: [Matrices; 2],
    output: Output,
    batching: Batching,
    unit_rows: usize,
) -> Result<Box<dyn Kernel>> {
    macro_rules! with {
        ($arithmetic:ty) => {
            Box::new(Gemm::<$arithmetic>::new(setup, lhs, rhs, output, batching, unit_rows)?)
        };
    }
    Ok(match rhs.dtype() {
        DType::F32 => with!(f32),
        DType::F64 => with!(f64),
        DType::I8 if lhs.dtype() == DType::U8 => with!(Quads),
        DType::I8 => with!(Pairs<i8>),
        DType::I16 => with!(Pairs<i16>),
        DType::I32 | DType::U32 => with!(i32),
        DType::I64 | DType::U64 => with!(i64),
        other => unreachable!("no step multiplies {other}"),
    })
}

pub(crate) fn conv(setup: &mut Setup, conv: &Conv) -> Result<Box<dyn Kernel>> {
    let output = Output::new(setup, &conv.output, conv.epilogue.as_ref())?;
    Ok(match conv.with_shape(|it| Algorithm::choose(setup.isa, it)) {
        Algorithm::Depthwise => Box::new(depthwise::Depthwise::new(setup, conv, output)?),
        Algorithm::Winograd if conv.output.shape.dtype() == DType::F64 => {
            Box::new(Winograd::<f64>::new(setup, conv, output)?)
        }
        Algorithm::Winograd => Box::new(Winograd::<f32>::new(setup, conv, output)?),
        Algorithm::Direct => {
            let (lhs, rhs) = as_matrices(conv);
            let row_pixels = conv.output.shape.dims().iter().skip(2).rev().skip(1).product();
            gemm(setup, [lhs, rhs], output, Batching::SideBySide, row_pixels)?
        }
    })
}

/// A convolution without padding as one product for each group.
fn as_matrices(Conv { spec, input, filter, .. }: &Conv) -> (Matrices, Matrices) {
    let ([images, spatial @ .., channels], [taps @ .., depth, features]) =
        (&input.axes[..], &filter.axes[..])
    else {
        unreachable!("images and filters have two axes besides the spatial ones")
    };
    let pitch = |axis: &Walk| axis.stride().expect("each axis of a convolution's input has one stride");
    // A step that is never taken may be too large to multiply.
    let along = |axis: &Walk, count: usize, step: usize| {
        Walk::linear(count, pitch(axis) * step.min(axis.len()) as isize)
    };
    let slide = |(axis, window): (&Walk, &Window)| along(axis, window.positions(axis.len()), window.stride);
    let pixels: Vec<Walk> =
        [images.clone()].into_iter().chain(zip(spatial, &spec.windows).map(slide)).collect();

    let within = zip(spatial, &spec.windows).map(|(axis, window)| along(axis, window.size, window.dilation));
    let mut sums: Vec<(Walk, &Walk)> =
        zip(within, taps).chain([(along(channels, depth.len(), 1), depth)]).collect();
    // The terms can be summed in any order, so take the one that walks through the input.
    sums.sort_by_key(|(in_input, _)| Reverse(pitch(in_input).unsigned_abs()));
    let (in_input, in_filter) =
        (Walk::nested(sums.iter().map(|sum| &sum.0)), Walk::nested(sums.iter().map(|sum| sum.1)));

    let lhs =
        Matrices::new(input, along(channels, spec.groups, depth.len()), Walk::nested(&pixels), in_input);
    (lhs, Matrices::new(filter, Walk::default(), in_filter, features.clone()))
}
