//! Diagonals and bands of matrices. Diagonal `d` holds the elements whose column is their row plus `d`.

use std::fmt;

use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_hlo::{Builder, Value};
use tensorkiln_tensor::{DType, Dims};

use super::indices::check_each;
use crate::{Attempt, Lowering, Registry};

pub(super) fn register(ops: &mut Registry) {
    ops.add("Diag", diag);
    ops.add("DiagPart", diag_part);
    for version in ["", "V2", "V3"] {
        ops.add(&format!("MatrixDiag{version}"), matrix_diag);
        ops.add(&format!("MatrixDiagPart{version}"), matrix_diag_part);
        ops.add(&format!("MatrixSetDiag{version}"), matrix_set_diag);
    }
    ops.add("MatrixBandPart", matrix_band_part);
}

fn diag(cx: &mut Lowering) -> Attempt {
    let diagonal = cx.input("diagonal")?;
    let (dims, count) = (cx.dims(diagonal), cx.ir.shape(diagonal).len());
    ensure!(!dims.is_empty(), "`diagonal` must have at least one axis");
    let (flat, zeros) = (cx.ir.flatten(diagonal)?, cx.ir.zeros(cx.dtype(diagonal), &[count, count])?);
    let matrix = Band::MAIN.set(cx.ir, zeros, flat)?;
    let tensor = cx.ir.reshape(matrix, &dims.repeat(2))?;
    cx.output(tensor)
}

fn diag_part(cx: &mut Lowering) -> Attempt {
    let x = cx.input("input")?;
    let dims = cx.dims(x);
    let (half, other) = dims.split_at(dims.len() / 2);
    ensure!(half == other && !half.is_empty(), "the two halves of the shape {dims:?} must be the same");
    let (flat, count) = (cx.ir.flatten(x)?, half.iter().product::<usize>());
    let diagonal = cx.ir.strided_slice(flat, &[0], &[count + 1], &[count])?;
    let diagonal = cx.ir.reshape(diagonal, half)?;
    cx.output(diagonal)
}

fn matrix_diag(cx: &mut Lowering) -> Attempt {
    let (diagonals, band, fill) = (cx.input("diagonal")?, Band::of(cx)?, padding_value(cx)?);
    let dims = cx.dims(diagonals);
    let length = dims.last().copied().unwrap_or(0);
    let Some(batch) = dims.strip_suffix(&band.packed_dims(length)[..]) else {
        return Err(invalid!("{} does not hold the diagonals {band}", cx.ir.shape(diagonals)).into());
    };
    let least = [length as i64 - band.upper.min(0), length as i64 + band.lower.max(0)];
    let mut asked = |name| match cx.has_input(name) {
        true => {
            cx.input_of_rank(name, 0)?;
            cx.constant_int(name)
        }
        false => Ok(-1),
    };
    let [rows, columns] = match [asked("num_rows")?, asked("num_cols")?] {
        [-1, -1] => [least[0].max(least[1]); 2],
        [-1, columns] => [least[0], columns],
        [rows, -1] => [rows, least[1]],
        both => both,
    };
    let fits = (rows - least[0]).min(columns - least[1]) == 0;
    ensure!(
        fits,
        "in a {rows} by {columns} matrix, the longest of the diagonals {band} does not have {length} entries"
    );
    let background = cx.ir.broadcast_to(fill, &[batch, &[rows as usize, columns as usize]].concat())?;
    let matrices = band.set(cx.ir, background, diagonals)?;
    cx.output(matrices)
}

fn matrix_set_diag(cx: &mut Lowering) -> Attempt {
    let (x, diagonals, band) = (cx.input("input")?, cx.input("diagonal")?, Band::of(cx)?);
    let (batch, size) = matrices(cx.ir, x)?;
    band.check_within(size)?;
    let (expected, given) = ([batch, band.packed_dims(band.longest(size))].concat(), cx.ir.shape(diagonals));
    ensure!(given.dims() == expected, "`diagonal` must have shape {expected:?}, but is {given}");
    let updated = band.set(cx.ir, x, diagonals)?;
    cx.output(updated)
}

fn matrix_diag_part(cx: &mut Lowering) -> Attempt {
    let (x, band, fill) = (cx.input("input")?, Band::of(cx)?, padding_value(cx)?);
    band.check_within(matrices(cx.ir, x)?.1)?;
    let diagonals = band.get(cx.ir, x, fill)?;
    cx.output(diagonals)
}

/// A negative count keeps all the diagonals on its side.
fn matrix_band_part(cx: &mut Lowering) -> Attempt {
    let mut x = cx.input("input")?;
    let (size, zero) = (matrices(cx.ir, x)?.1, cx.ir.zeros(cx.dtype(x), &[])?);
    let [row, column] = coordinates(cx.ir, size)?;
    for (name, limit, [from, to]) in
        [("num_lower", size[0], [column, row]), ("num_upper", size[1], [row, column])]
    {
        let count = cx.ir.wide_indices(cx.input_of_rank(name, 0)?)?;
        let valid = cx.ir.le(count, limit)?;
        check_each(cx.ir, valid, count, ["the count", name], &format!("is more than {limit}"))?;
        let (keeps_all, distance) = (cx.ir.lt(count, 0)?, cx.ir.sub(to, from)?);
        let reach = cx.ir.select(keeps_all, i64::MAX, count)?;
        let near = cx.ir.le(distance, reach)?;
        x = cx.ir.select(near, x, zero)?;
    }
    cx.output(x)
}

fn padding_value(cx: &mut Lowering) -> Result<Value> {
    if cx.has_input("padding_value") {
        cx.input_of_rank("padding_value", 0)
    } else {
        cx.ir.zeros(cx.attr("T")?, &[])
    }
}

/// The batch's dimensions, and the numbers of rows and columns.
fn matrices(ir: &Builder, x: Value) -> Result<(Dims, [usize; 2])> {
    let split = ir.shape(x).dims().split_last_chunk().map(|(batch, size)| (batch.into(), *size));
    split.ok_or_else(|| invalid!("`input` must hold matrices, but is {}", ir.shape(x)))
}

fn coordinates(ir: &mut Builder, size: [usize; 2]) -> Result<[Value; 2]> {
    Ok([ir.iota(DType::I64, &size, 0)?, ir.iota(DType::I64, &size, 1)?])
}

/// Neighbouring diagonals, packed as rows of one length with the uppermost first.
#[derive(Clone, Copy)]
struct Band {
    lower: i64,
    upper: i64,
    /// Whether a short diagonal above the main one ends where its row does, instead of starting where it does.
    right_above: bool,
    right_below: bool,
}

impl fmt::Display for Band {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} to {}", self.lower, self.upper)
    }
}

impl Band {
    const MAIN: Self = Self { lower: 0, upper: 0, right_above: false, right_below: false };

    fn of(cx: &mut Lowering) -> Attempt<Self> {
        if !cx.has_input("k") {
            return Ok(Self::MAIN);
        }
        let (k, align) = (cx.constant("k")?, cx.optional_attr::<&str>("align")?.unwrap_or("LEFT_LEFT"));
        let (lower, upper) = match k.to_i64s()?[..] {
            [only] if k.rank() <= 1 => (only, only),
            [lower, upper] if k.rank() == 1 && lower <= upper => (lower, upper),
            _ => {
                return Err(invalid!(
                    "`k` must be one diagonal, or a lower and an upper one, but is {}",
                    k.summary(4)
                )
                .into());
            }
        };
        Ok(Self {
            lower,
            upper,
            right_above: align.starts_with("RIGHT"),
            right_below: align.ends_with("RIGHT"),
        })
    }

    fn count(self) -> usize {
        (self.upper - self.lower + 1) as usize
    }

    /// A single diagonal has no axis to count it.
    fn packed_dims(self, length: usize) -> Dims {
        Dims::from_slice(&[self.count(), length][usize::from(self.count() == 1)..])
    }

    fn longest(self, [rows, columns]: [usize; 2]) -> usize {
        (rows as i64 + self.upper.min(0)).min(columns as i64 - self.lower.max(0)).max(0) as usize
    }

    fn check_within(self, [rows, columns]: [usize; 2]) -> Result<()> {
        let exists =
            |diagonal: i64| diagonal == 0 || (-(rows as i64) < diagonal && diagonal < columns as i64);
        ensure!(
            exists(self.lower) && exists(self.upper),
            "a {rows} by {columns} matrix has no diagonals {self}"
        );
        Ok(())
    }

    /// The length of each `diagonal`, and how much padding comes before it in its packed row.
    fn extent(self, ir: &mut Builder, diagonal: Value, size: [usize; 2]) -> Result<[Value; 2]> {
        let (below, above) = (ir.min(diagonal, 0)?, ir.max(diagonal, 0)?);
        let (rows, columns) = (ir.add(below, size[0])?, ir.sub(size[1], above)?);
        let length = ir.min(rows, columns)?;
        let (slack, is_above) = (ir.sub(self.longest(size), length)?, ir.gt(diagonal, 0)?);
        let zero = ir.integer(DType::I64, 0)?;
        let [if_above, if_below] =
            [self.right_above, self.right_below].map(|right| if right { slack } else { zero });
        let lead = ir.select(is_above, if_above, if_below)?;
        Ok([length, lead])
    }

    /// `x` with the band's elements replaced.
    fn set(self, ir: &mut Builder, x: Value, diagonals: Value) -> Result<Value> {
        let (batch, size) = matrices(ir, x)?;
        let ([row, column], length) = (coordinates(ir, size)?, self.longest(size));
        let diagonal = ir.sub(column, row)?;
        let elements = if (self.lower, self.upper) == (0, 0) {
            // The main diagonal is as long as the shorter side, so it broadcasts along the other.
            ir.expand_dims(diagonals, batch.len() + usize::from(size[0] == length))?
        } else {
            let packed = ir.reshape(diagonals, &[&batch[..], &[self.count(), length]].concat())?;
            let ([_, lead], along) = (self.extent(ir, diagonal, size)?, ir.min(row, column)?);
            let entries = [ir.sub(self.upper, diagonal)?, ir.add(lead, along)?];
            let sources = ir.stack(&entries, 2)?;
            ir.gather(packed, sources, batch.len(), 0)?
        };
        let nearest = ir.clamp(diagonal, self.lower, self.upper)?;
        let in_band = ir.eq(diagonal, nearest)?;
        ir.select(in_band, elements, x)
    }

    fn get(self, ir: &mut Builder, x: Value, fill: Value) -> Result<Value> {
        let (batch, size) = matrices(ir, x)?;
        let longest = self.longest(size);
        let [number, place] = coordinates(ir, [self.count(), longest])?;
        let diagonal = ir.sub(self.upper, number)?;
        let [length, lead] = self.extent(ir, diagonal, size)?;
        let (along, below, above) = (ir.sub(place, lead)?, ir.min(diagonal, 0)?, ir.max(diagonal, 0)?);
        let entries = [ir.sub(along, below)?, ir.add(along, above)?];
        let sources = ir.stack(&entries, 2)?;
        let elements = ir.gather(x, sources, batch.len(), 0)?;
        let (started, unfinished) = (ir.ge(along, 0)?, ir.lt(along, length)?);
        let exists = ir.and(started, unfinished)?;
        let packed = ir.select(exists, elements, fill)?;
        ir.reshape(packed, &[batch, self.packed_dims(longest)].concat())
    }
}
