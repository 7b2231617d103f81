//! Matrix products of any type and layout, with any epilogue. Convolutions are read as such products.

use itertools::Itertools;
use tensorkiln_error::Result;
use tensorkiln_tensor::{DType, Shape};

use super::nest::Nest;
use super::scalar::{evaluation, type_name};
use super::tiling::{Problem, Tiling};
use super::{Capacity, Phase, VECTOR, code, digits, walked};
use crate::address::{Address, Dense, Region, Viewed};

/// One operand, as `[batch, outer, term]`, where `outer` is the result's row or column.
pub(crate) struct Factor {
    pub(super) region: Region,
    /// Statements that define the element's offset `at`, and clear `is_inside` for padding.
    pub(super) addressing: String,
    /// Whether neighbouring terms are closer in memory than neighbouring rows.
    pub(super) is_along_terms: bool,
    /// Whether it has aligned vectors in that direction.
    pub(super) has_vectors: bool,
    pub(super) largest_index: usize,
}

impl Factor {
    /// The axes are the batch, the rows or columns, and the terms.
    pub fn of(operand: &Viewed) -> Self {
        let distance = |axis: usize| {
            let stride = operand.axes[axis].loops().next_back().map(|(_, stride)| stride.unsigned_abs());
            stride.filter(|&stride| stride > 0).unwrap_or(usize::MAX)
        };
        let is_along_terms = distance(2) <= distance(1);
        let offsets =
            operand.axes.iter().zip(["batch", "outer", "term"]).map(|(walk, index)| walked(walk, index));
        Self {
            region: operand.region(),
            addressing: format!("const I at = {};", offsets.format(" + ")),
            is_along_terms,
            has_vectors: operand.has_vectors(1 + usize::from(is_along_terms), VECTOR),
            largest_index: 0,
        }
    }
}

/// Where the sums go, as a matrix whose columns are the last axis.
pub(crate) struct Destination {
    pub output: Dense,
    /// Loops over that matrix. Loads that equal its store are the sum.
    pub epilogue: Option<Nest>,
}

impl Destination {
    pub fn columns(&self) -> usize {
        self.output.dims()[self.output.dims().len() - 1]
    }

    /// Defines the function `finish(row, column, sum)`.
    pub(super) fn define_finish(&self, phase: &mut Phase) -> Result<()> {
        let sum = type_name(sum_type(self.output.dtype()));
        code!(phase, "const auto finish = [&](I i0, I i1, {sum} sum) -> {sum} {{");
        let Some(nest) = &self.epilogue else {
            code!(phase, "return sum;\n}};");
            return Ok(());
        };
        let loads = nest.loads.iter().map(|load| match *load == nest.store {
            true => "sum".into(),
            false => load.element(&phase.read(load.region(&nest.extents))),
        });
        let loads = loads.collect_vec();
        code!(phase, "{}return value;\n}};", evaluation(&nest.body, |load| loads[load].clone())?);
        Ok(())
    }
}

/// Integers wrap to the same result in a wider type.
pub(super) fn sum_type(dtype: DType) -> DType {
    match dtype.size() {
        _ if dtype.is_float() || dtype.is_complex() => dtype.accumulator(),
        8 => DType::U64,
        _ => DType::U32,
    }
}

pub(crate) struct Product {
    pub batch: usize,
    pub rows: usize,
    pub columns: usize,
    pub terms: usize,
    pub factors: [Factor; 2],
    /// Whether the products of the batch lie side by side in the output, rather than one below the other.
    pub is_grouped: bool,
}

impl Product {
    /// One phase or, if blocks share the terms, another that adds up their sums.
    pub fn phases(
        &self,
        destination: &Destination,
        capacity: Capacity,
        scratch: &mut dyn FnMut(usize) -> Address,
    ) -> Result<Vec<Phase>> {
        let output = &destination.output;
        let dtype = sum_type(output.dtype());
        let problem = Problem {
            batch: self.batch,
            sizes: [self.rows, self.columns],
            terms: self.terms,
            sum_bytes: dtype.size(),
        };
        // A light product is best done by one block, which can then go on to the next step.
        let is_light = self.work() <= Capacity::LIGHT_WORK;
        let tiling = Tiling::best(problem, if is_light { Capacity { multiprocessors: 1 } } else { capacity });
        if tiling.splits == 1 {
            return Ok(vec![self.tiles(problem, tiling, destination)?]);
        }
        let shape = Shape::new(dtype, &[&[tiling.splits], output.dims()].concat())?;
        let partial =
            Destination { output: Dense { address: scratch(shape.byte_size()), shape }, epilogue: None };

        let (len, columns, sum) = (output.len(), destination.columns(), type_name(dtype));
        let mut joining = Phase::for_each_item("join", len, partial.output.len());
        let (from, to) = (joining.read(partial.output.region()), joining.write(output.region()));
        destination.define_finish(&mut joining)?;
        code!(joining, "{sum} sum = {{}};\n#pragma unroll 16");
        code!(
            joining,
            "for (U split = 0; split < {}; ++split) sum = op_add(sum, {from}[split * {len} + item]);",
            tiling.splits
        );
        let element = type_name(output.dtype());
        code!(
            joining,
            "{to}[item] = convert<{element}>(finish(item / {columns}, item % {columns}, sum));\n}}"
        );
        Ok(vec![self.tiles(problem, tiling, &partial)?, joining])
    }

    /// As the elements of a loop that takes as long. Either the multiply-adds or the loads set the pace.
    fn work(&self) -> usize {
        let of_term = (self.rows * self.columns / VECTOR).max(self.rows + self.columns);
        (self.batch * of_term).saturating_mul(self.terms)
    }

    fn tiles(&self, problem: Problem, tiling: Tiling, destination: &Destination) -> Result<Phase> {
        let (&Self { batch, rows, columns, terms, .. }, output) = (self, &destination.output);
        let ([down, across], sizes) = (tiling.tiles(problem), tiling.sizes());
        let grid = [tiling.splits, batch, down, across];
        let mut phase = Phase::new("product", grid.iter().product(), output.len());
        phase.counts_to(terms);
        phase.work = self.work();
        phase.need_shared(tiling.shared_bytes(problem));
        let [split, batch_index, y, x] =
            <[_; 4]>::try_from(digits("(U)unit", &grid)).expect("one for each axis");
        code!(phase, "typedef {} Sum;", type_name(sum_type(output.dtype())));
        code!(
            phase,
            "const U split = {split}, batch = {batch_index}, first0 = {y} * {}, first1 = {x} * {};",
            sizes[0],
            sizes[1]
        );
        code!(phase, "const U begin = split * {0}, end = op_min<U>(begin + {0}, {terms});", tiling.terms);

        let mut tiles = Vec::new();
        for (side, factor) in self.factors.iter().enumerate() {
            let Factor { is_along_terms, addressing, .. } = factor;
            let is_vector = factor.has_vectors && (*is_along_terms || sizes[side] >= VECTOR);
            let (width, pointer) = (if is_vector { VECTOR } else { 1 }, phase.read(factor.region.clone()));
            phase.counts_to(factor.largest_index);
            let (spread, each) = (tiling.spread[side], tiling.each[side]);
            tiles.push(format!("Tile<Sum, {spread}, {each}, {}, {is_along_terms}, {width}>", tiling.depth));
            code!(
                phase,
                "const auto load{side} = [&](u32 within, U term) {{\nconst U outer = first{side} + within;"
            );
            code!(phase, "bool is_inside = outer < {} && term < end;\n{addressing}", problem.sizes[side]);
            code!(phase, "Pack<Sum, {width}> pack = {{}};");
            code!(
                phase,
                "if (is_inside) pack = convert_pack<Sum>(pack_at<{width}>({pointer} + at));\nreturn pack;\n}};"
            );
        }
        destination.define_finish(&mut phase)?;
        let (top, left) = match self.is_grouped {
            true => (format!("split * {rows}"), format!("batch * {columns}")),
            false => (format!("(split * {batch} + batch) * {rows}"), "0".into()),
        };
        let (to, pitch, element) =
            (phase.write(output.region()), destination.columns(), type_name(output.dtype()));
        code!(phase, "const U top = {top}, left = {left};");
        code!(phase, "multiply<{}, {}>(shared, begin, end, load0, load1,", tiles[0], tiles[1]);
        code!(phase, "[&](u32 y, u32 x, Sum sum) {{");
        code!(
            phase,
            "return finish(top + op_min<U>(first0 + y, {}), left + op_min<U>(first1 + x, {}), sum);\n}},",
            rows - 1,
            columns - 1
        );
        code!(phase, "[&](u32 y, u32 x, Sum value) {{\nif (first0 + y < {rows} && first1 + x < {columns})");
        code!(
            phase,
            "{to}[(top + first0 + y) * {pitch} + left + first1 + x] = convert<{element}>(value);\n}});"
        );
        Ok(phase)
    }
}
