//! Putting axes, or the entries of an axis, in another order.

use itertools::Itertools;
use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_hlo::Value;
use tensorkiln_tensor::{DType, Dims, row_major_strides};

use super::indices::{Offset, check_each, check_range, constant_vector, in_range, widened};
use crate::{Attempt, Lowering, Registry};

pub(super) fn register(ops: &mut Registry) {
    ops.add("Transpose", |cx| transpose(cx, cx.input("x")?));
    ops.add("ConjugateTranspose", |cx| {
        let x = cx.ir.conj(cx.input("x")?)?;
        transpose(cx, x)
    });
    ops.add("Reverse", reverse_by_flags);
    ops.add("ReverseV2", reverse);
    ops.add("ReverseSequence", reverse_sequence);
    ops.add("Roll", roll);
    ops.add("InvertPermutation", invert_permutation);
    ops.add("UnravelIndex", unravel_index);
    ops.add("DataFormatDimMap", map_axis_numbers);
    ops.add("DataFormatVecPermute", permute_by_format);
}

fn transpose(cx: &mut Lowering, x: Value) -> Attempt {
    cx.input_of_rank("perm", 1)?;
    let permutation = cx.constant_axes("perm", cx.rank(x))?;
    let transposed = cx.ir.transpose(x, &permutation)?;
    cx.output(transposed)
}

fn reverse_by_flags(cx: &mut Lowering) -> Attempt {
    let x = cx.input("tensor")?;
    if cx.rank(x) == 0 {
        return cx.output(x);
    }
    let (flags, rank) = (cx.constant("dims")?, cx.rank(x));
    ensure!(flags.dims() == [rank], "`dims` must have {rank} entries, but is {}", flags.shape());
    let reversed =
        cx.ir.reverse(x, &flags.as_slice::<bool>()?.iter().positions(|&flag| flag).collect::<Dims>())?;
    cx.output(reversed)
}

fn reverse(cx: &mut Lowering) -> Attempt {
    let x = cx.input("tensor")?;
    cx.input_of_rank("axis", 1)?;
    let axes = cx.constant_axes("axis", cx.rank(x))?;
    ensure!(axes.iter().all_unique(), "the axes {axes:?} name one twice");
    let reversed = cx.ir.reverse(x, &axes)?;
    cx.output(reversed)
}

fn reverse_sequence(cx: &mut Lowering) -> Attempt {
    let (x, lengths) = (cx.input("input")?, cx.input_of_rank("seq_lengths", 1)?);
    let (batch_axis, time_axis, dims) =
        (cx.attr::<usize>("batch_dim")?, cx.attr::<usize>("seq_dim")?, cx.dims(x));
    let distinct = batch_axis != time_axis && batch_axis.max(time_axis) < dims.len();
    ensure!(
        distinct,
        "`batch_dim` {batch_axis} and `seq_dim` {time_axis} must be two axes of {}",
        cx.ir.shape(x)
    );
    let (batch, steps) = (dims[batch_axis], dims[time_axis]);
    ensure!(
        cx.dims(lengths)[0] == batch,
        "the batch has {batch} entries, but `seq_lengths` is {}",
        cx.ir.shape(lengths)
    );
    let valid = in_range(cx.ir, lengths, steps + 1)?;
    check_each(cx.ir, valid, lengths, ["length", "seq_lengths"], &format!("is outside [0, {steps}]"))?;

    let lengths = widened(cx.ir, lengths, steps)?;
    let lengths = cx.ir.reshape(lengths, &[batch, 1, 1])?;
    let times = cx.ir.iota(cx.dtype(lengths), &[batch, steps, 1], 1)?;
    let (last, inside) = (cx.ir.sub(lengths, 1)?, cx.ir.lt(times, lengths)?);
    let mirrored = cx.ir.sub(last, times)?;
    let sources = cx.ir.select(inside, mirrored, times)?;
    let batch_first = cx.ir.move_axis(x, batch_axis, 0)?;
    let reversed = cx.ir.gather(batch_first, sources, time_axis + usize::from(time_axis < batch_axis), 1)?;
    let restored = cx.ir.move_axis(reversed, 0, batch_axis)?;
    cx.output(restored)
}

fn roll(cx: &mut Lowering) -> Attempt {
    let (mut x, shifts, axes) = (cx.input("input")?, cx.input("shift")?, cx.input("axis")?);
    let dims = cx.dims(x);
    ensure!(!dims.is_empty(), "cannot roll a scalar");
    let alike = cx.rank(shifts) <= 1 && cx.dims(shifts) == cx.dims(axes);
    ensure!(alike, "`shift` and `axis` must be scalars, or vectors of one length");
    let shifts = cx.ir.flatten(shifts)?;
    for (entry, axis) in cx.constant_axes("axis", dims.len())?.into_iter().enumerate() {
        let size = dims[axis];
        x = match Offset::at(cx, shifts, entry)? {
            _ if size == 0 => x,
            Offset::Known(shift) => {
                let cut = size - shift.rem_euclid(size as i64) as usize;
                let parts = [cx.ir.slice_axis(x, axis, cut..size)?, cx.ir.slice_axis(x, axis, 0..cut)?];
                cx.ir.concat(&parts, axis)?
            }
            Offset::Computed(shift) => {
                let (shift, places) = (cx.ir.rem(shift, size)?, cx.ir.iota(DType::I64, &[size], 0)?);
                let back = cx.ir.sub(size, shift)?;
                let sources = cx.ir.add(places, back)?;
                let sources = cx.ir.rem(sources, size)?;
                cx.ir.take(x, sources, axis)?
            }
        };
    }
    cx.output(x)
}

fn invert_permutation(cx: &mut Lowering) -> Attempt {
    let x = cx.input_of_rank("x", 1)?;
    let count = cx.dims(x)[0];
    check_range(cx.ir, x, "x", count)?;
    let (places, vectors) = (cx.ir.iota(cx.dtype(x), &[count], 0)?, cx.ir.expand_dims(x, 1)?);
    let inverse = cx.ir.scatter(places, vectors, places, None)?;
    let round_trip = cx.ir.take(inverse, x, 0)?;
    let unique = cx.ir.eq(round_trip, places)?;
    check_each(cx.ir, unique, x, ["index", "x"], "is repeated")?;
    cx.output(inverse)
}

fn unravel_index(cx: &mut Lowering) -> Attempt {
    let (indices, dims) = (cx.input("indices")?, cx.constant_sizes("dims")?);
    let shape = cx.ir.shape(indices).clone();
    ensure!(
        shape.rank() <= 1 && !shape.is_empty(),
        "`indices` must be a scalar or a vector with entries, but is {shape}"
    );
    let count = dims.iter().try_fold(1i64, |count, &size| count.checked_mul(size as i64));
    let count =
        count.filter(|&count| count > 0 && (shape.dtype() == DType::I64 || i32::try_from(count).is_ok()));
    let count = count
        .ok_or_else(|| invalid!("the product of `dims` {dims:?} must be a positive {}", shape.dtype()))?;
    check_range(cx.ir, indices, "indices", count as usize)?;
    let result = [&[dims.len()], shape.dims()].concat();
    let mut column = |sizes: &[usize]| {
        let vector = constant_vector(cx.ir, shape.dtype(), sizes)?;
        cx.ir.broadcast(vector, &result, &[0])
    };
    let (strides, sizes) = (column(&row_major_strides(&dims))?, column(&dims)?);
    let steps = cx.ir.div(indices, strides)?;
    let coordinates = cx.ir.rem(steps, sizes)?;
    cx.output(coordinates)
}

/// The letters of the source and the destination format.
fn formats<'a>(cx: &Lowering<'a>) -> Result<[&'a str; 2]> {
    let (source, destination) = (cx.attr::<&str>("src_format")?, cx.attr::<&str>("dst_format")?);
    let letters = |format: &str| format.bytes().sorted().collect_vec();
    let valid = matches!(source.len(), 4 | 5)
        && source.bytes().all_unique()
        && letters(source) == letters(destination);
    ensure!(valid, "the formats {source:?} and {destination:?} must be orders of the same 4 or 5 letters");
    Ok([source, destination])
}

/// Where each of `letters` is in `format`.
fn places(letters: &[u8], format: &[u8]) -> Dims {
    letters.iter().filter_map(|letter| format.iter().position(|other| other == letter)).collect()
}

fn map_axis_numbers(cx: &mut Lowering) -> Attempt {
    let (x, [source, destination]) = (cx.input("x")?, formats(cx)?.map(str::as_bytes));
    let (rank, dtype) = (source.len(), cx.dtype(x));
    let table = constant_vector(cx.ir, dtype, &places(source, destination))?;
    let raised = cx.ir.add(x, rank)?;
    let axes = cx.ir.rem(raised, rank)?;
    let mapped = cx.ir.take(table, axes, 0)?;
    cx.output(mapped)
}

/// `x` has an entry for each axis, or for each spatial one.
fn permute_by_format(cx: &mut Lowering) -> Attempt {
    let (x, names) = (cx.input("x")?, formats(cx)?);
    let (rank, dims) = (names[0].len(), cx.dims(x));
    let fits = matches!(dims[..], [count] | [count, 2] if count == rank || count == rank - 2);
    ensure!(fits, "`x` must have {rank} or {} entries or pairs, but is {}", rank - 2, cx.ir.shape(x));
    let spatial = &b"DHW"[5 - rank..];
    let [source, destination] = names
        .map(|name| name.bytes().filter(|letter| dims[0] == rank || spatial.contains(letter)).collect_vec());
    ensure!(source.len() == dims[0], "the format {:?} does not name {} spatial axes", names[0], dims[0]);
    let order = constant_vector(cx.ir, DType::I32, &places(&destination, &source))?;
    let permuted = cx.ir.take(x, order, 0)?;
    cx.output(permuted)
}
