//! Fourier transforms.

use std::iter::zip;

use itertools::Itertools;
use tensorkiln_error::{Result, ensure};
use tensorkiln_hlo::{Builder, FftKind, Padding, Value};
use tensorkiln_tensor::{DType, Dims};

use crate::{Attempt, Lowering, Registry};

pub(crate) fn register(ops: &mut Registry) {
    use FftKind::*;
    for (name, kind) in [("FFT", Forward), ("IFFT", Inverse), ("RFFT", Real), ("IRFFT", InverseReal)] {
        for (suffix, count) in [("", 1), ("2D", 2), ("3D", 3)] {
            ops.add(&format!("{name}{suffix}"), move |cx| of_last_axes(cx, kind, count)).by_host_algorithm();
        }
        ops.add(&format!("{name}ND"), move |cx| of_chosen_axes(cx, kind)).by_host_algorithm();
    }
}

fn of_last_axes(cx: &mut Lowering, kind: FftKind, count: usize) -> Attempt {
    let x = cx.input("input")?;
    let dims = cx.dims(x);
    ensure!(dims.len() >= count, "the input must have at least rank {count}, but is {}", cx.ir.shape(x));
    let own = &dims[dims.len() - count..];
    let lengths = if cx.has_input("fft_length") { lengths(cx, count)? } else { own.into() };
    for (&size, needed) in zip(own, input_sizes(kind, &lengths)) {
        let shape = cx.ir.shape(x);
        ensure!(size == 0 || size >= needed, "{shape} is too short for a transform of lengths {lengths:?}");
    }
    let result = transform(cx.ir, x, kind, &lengths)?;
    finish(cx, kind, result)
}

fn of_chosen_axes(cx: &mut Lowering, kind: FftKind) -> Attempt {
    let x = cx.input("input")?;
    cx.input_of_rank("axes", 1)?;
    let axes = cx.constant_axes("axes", cx.rank(x))?;
    ensure!(
        !axes.is_empty() && axes.iter().all_unique(),
        "`axes` must be distinct and not empty, but is {axes:?}"
    );
    let lengths = lengths(cx, axes.len())?;
    let order: Dims =
        (0..cx.rank(x)).filter(|axis| !axes.contains(axis)).chain(axes.iter().copied()).collect();
    let moved = cx.ir.transpose(x, &order)?;
    let result = transform(cx.ir, moved, kind, &lengths)?;
    let result = cx.ir.transpose(result, &(0..order.len()).sorted_by_key(|&i| order[i]).collect::<Dims>())?;
    finish(cx, kind, result)
}

fn lengths(cx: &mut Lowering, count: usize) -> Attempt<Dims> {
    let lengths = cx.constant_sizes("fft_length")?;
    ensure!(lengths.len() == count, "`fft_length` must have {count} entries, but is {lengths:?}");
    Ok(lengths)
}

fn input_sizes(kind: FftKind, lengths: &[usize]) -> Dims {
    let mut sizes = Dims::from_slice(lengths);
    sizes[lengths.len() - 1] = kind.sizes(lengths[lengths.len() - 1]).0;
    sizes
}

/// Crops the last axes to fit, or pads them with zeros, and transforms them.
fn transform(ir: &mut Builder, x: Value, kind: FftKind, lengths: &[usize]) -> Result<Value> {
    let dims = ir.dims(x);
    let wanted = [&dims[..dims.len() - lengths.len()], &input_sizes(kind, lengths)].concat();
    let padding = zip(&dims, &wanted).map(|(&size, &wanted)| Padding::edges(0, wanted.saturating_sub(size)));
    let padded = ir.pad_with_zeros(x, padding.collect())?;
    let fitted = ir.slice(padded, &vec![0; dims.len()], &wanted)?;
    ir.fft(fitted, kind, lengths)
}

fn finish(cx: &mut Lowering, kind: FftKind, result: Value) -> Attempt {
    let declared: DType = cx.attr(if kind == FftKind::InverseReal { "Treal" } else { "Tcomplex" })?;
    ensure!(declared == cx.dtype(result), "the transform gives {}, not {declared}", cx.dtype(result));
    cx.output(result)
}
