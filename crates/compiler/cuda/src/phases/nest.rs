//! Fused loops: elementwise work, views, and reductions along rows or columns.

use std::cmp::Reverse;
use std::iter::zip;

use itertools::Itertools;
use tensorkiln_codegen::{Body, Buffer, Expr, Node};
use tensorkiln_error::Result;
use tensorkiln_hlo::Reduction;
use tensorkiln_tensor::{DType, Tensor};

use super::scalar::{combined, evaluation, literal, type_name};
use super::{Lanes, Phase, THREADS, VECTOR, code, digits, offset, transposing};
use crate::address::{Address, Region, is_aligned};

/// A [`tensorkiln_codegen::LoopKernel`] with its buffers located.
#[derive(Clone)]
pub(crate) struct Nest {
    pub extents: Vec<usize>,
    pub loads: Vec<Access>,
    pub body: Body,
    pub store: Access,
    pub reduction: Option<Reduction>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Access {
    /// Of the element in the first iteration.
    pub address: Address,
    pub dtype: DType,
    pub strides: Vec<isize>,
    /// Lower than the address's if the pointer moves before the loops start.
    pub alignment: usize,
    pub buffer: Option<Buffer>,
}

impl Access {
    pub fn new(address: Address, dtype: DType, strides: Vec<isize>) -> Self {
        Self { address, dtype, strides, alignment: address.alignment(), buffer: None }
    }

    pub fn region(&self, extents: &[usize]) -> Region {
        Region::visited(self.address, self.dtype, zip(extents.iter().copied(), self.strides.iter().copied()))
    }

    fn footprint(&self, extents: &[usize]) -> usize {
        zip(extents, &self.strides).filter(|(_, stride)| **stride != 0).map(|(extent, _)| extent).product()
    }

    fn has_vectors(&self, extents: &[usize], level: usize) -> bool {
        let others = (0..extents.len()).filter(|&other| other != level && extents[other] > 1);
        self.strides[level] == 1
            && extents[level].is_multiple_of(VECTOR)
            && is_aligned(self.alignment, self.dtype, VECTOR, others.map(|other| self.strides[other]))
    }

    /// The element at the loops' present indices.
    pub(super) fn element(&self, pointer: &str) -> String {
        let indices = (0..self.strides.len()).map(|level| format!("i{level}")).collect_vec();
        format!("{pointer}[{}]", offset(&indices, self.strides.iter().copied()))
    }
}

impl Nest {
    pub fn copy(extents: &[usize], from: Access, to: Access) -> Self {
        let body = vec![Node { expr: Expr::Load(0), dtype: from.dtype }];
        Self { extents: extents.into(), loads: vec![from], body, store: to, reduction: None }
    }

    pub fn fill(extents: &[usize], value: Tensor, to: Access) -> Self {
        let body = vec![Node { expr: Expr::Constant(value), dtype: to.dtype }];
        Self { extents: extents.into(), loads: Vec::new(), body, store: to, reduction: None }
    }

    pub fn iterations(&self) -> usize {
        self.extents.iter().fold(1, |count, &extent| count.saturating_mul(extent))
    }

    pub fn accesses(&self) -> impl Iterator<Item = &Access> {
        self.loads.iter().chain([&self.store])
    }

    pub fn accesses_mut(&mut self) -> impl Iterator<Item = &mut Access> {
        self.loads.iter_mut().chain([&mut self.store])
    }

    /// A phase with no code yet. Its pointers are the loads, and then the store.
    pub(super) fn empty_phase(&self, label: &str, units: usize) -> Phase {
        let mut phase = Phase::new(label, units, self.iterations());
        self.loads.iter().for_each(|load| _ = phase.read(load.region(&self.extents)));
        let region = self.store.region(&self.extents);
        let has_gaps = self.store.footprint(&self.extents) * self.store.dtype.size() < region.bytes.len();
        phase.write(Region { part_of: self.store.buffer.filter(|_| has_gaps), ..region });
        phase
    }

    /// Aims to keep so many threads busy. The phase's pointers are the loads, and then the store.
    pub fn phase(&self, threads: usize) -> Result<Phase> {
        if let Some(phase) = transposing::phase(self)? {
            return Ok(phase);
        }
        let order = Order::of(self);
        let [results, items] =
            [&order.kept, &order.reduced].map(|levels| order.extents(self, levels).iter().product());
        let lanes = Lanes::new(results, items, order.reduces_along_memory, threads);
        let label = if self.reduction.is_some() { "reduce" } else { "map" };
        let mut phase = self.empty_phase(label, lanes.units(results));
        let (element, width) = (type_name(self.store.dtype), order.width());
        // How many results a thread has.
        let each = if order.reduces_along_memory { 1 } else { width };

        code!(phase, "{}\ntypedef Pack<{element}, {each}> Total;\nTotal total;", lanes.definitions());
        if let Some(reduction) = self.reduction {
            let identity = literal(&reduction.identity(self.store.dtype)?)?;
            code!(phase, "#pragma unroll\nfor (int v = 0; v < {each}; ++v) total.at[v] = {identity};");
        }
        (0..self.extents.len()).for_each(|level| code!(phase, "I i{level} = 0;"));
        code!(phase, "if (result < {results}) {{");
        order.set_indices(&mut phase, self, &order.kept, "result");
        if items > 1 {
            let (count, unrolled) = (lanes.count, if self.body.len() > 16 { 1 } else { 4 });
            code!(phase, "#pragma unroll {unrolled}\nfor (U item = lane; item < {items}; item += {count})");
        }
        code!(phase, "{{");
        order.set_indices(&mut phase, self, &order.reduced, "item");
        let loaded = self.load(&mut phase, order.vector);
        let total = format!("total.at[v % {each}]");
        let next =
            self.reduction.map_or("value".into(), |it| combined(it, &total, "value", self.store.dtype));
        code!(phase, "#pragma unroll\nfor (int v = 0; v < {width}; ++v) {{");
        code!(phase, "{}{total} = {next};\n}}\n}}\n}}", evaluation(&self.body, |load| loaded[load].clone())?);

        if let Some(reduction) = self.reduction.filter(|_| lanes.count > 1) {
            phase.need_shared(THREADS * each * self.store.dtype.size());
            let both = combined(reduction, "x.at[v]", "y.at[v]", self.store.dtype);
            code!(phase, "total = across<{lanes}>(total, shared, [](Total x, Total y) {{");
            code!(
                phase,
                "#pragma unroll\nfor (int v = 0; v < {each}; ++v) x.at[v] = {both};\nreturn x;\n}});"
            );
        }
        let first = self.store.element(&format!("a{}", self.loads.len()));
        code!(phase, "if (result < {results} && lane == 0) {{");
        match order.vector.filter(|_| each > 1) {
            Some(level) if !self.store.has_vectors(&self.extents, level) => {
                let stride = self.store.strides[level];
                code!(
                    phase,
                    "#pragma unroll\nfor (I v = 0; v < {each}; ++v) (&{first})[v * {stride}] = total.at[v];\n}}"
                );
            }
            _ => code!(phase, "pack_at<{each}>(&{first}) = total;\n}}"),
        }
        Ok(phase)
    }

    /// Loads whole vectors where it can, and gives an expression for element `v` of each load.
    fn load(&self, phase: &mut Phase, vector: Option<usize>) -> Vec<String> {
        let load = |(number, access): (usize, &Access)| {
            let first = access.element(&format!("a{number}"));
            match vector {
                Some(level) if access.has_vectors(&self.extents, level) => {
                    code!(phase, "const auto l{number} = pack_at<{VECTOR}>(&{first});");
                    format!("l{number}.at[v]")
                }
                Some(level) if access.strides[level] != 0 => {
                    format!("(&{first})[(I)v * {}]", access.strides[level])
                }
                _ => first,
            }
        };
        self.loads.iter().enumerate().map(load).collect()
    }
}

/// The loops of more than one iteration, outermost first, such that neighbouring threads touch neighbouring memory.
struct Order {
    kept: Vec<usize>,
    reduced: Vec<usize>,
    reduces_along_memory: bool,
    /// The loop along which a thread takes a vector.
    vector: Option<usize>,
}

impl Order {
    fn of(nest: &Nest) -> Self {
        let largest_load = nest.loads.iter().max_by_key(|load| load.footprint(&nest.extents));
        let guide = largest_load.filter(|_| nest.reduction.is_some()).unwrap_or(&nest.store);
        let distance = |level: &usize| {
            Some(guide.strides[*level].unsigned_abs()).filter(|&it| it > 0).unwrap_or(usize::MAX)
        };
        let levels = (0..nest.extents.len()).filter(|&level| nest.extents[level] > 1);
        let levels = levels.sorted_by_key(|level| Reverse(distance(level))).collect_vec();
        let is_reduced = |level: &usize| nest.reduction.is_some() && nest.store.strides[*level] == 0;
        let (reduced, kept) = levels.iter().copied().partition(is_reduced);
        // With less work, more threads serve better than wider ones.
        let vector = levels
            .last()
            .copied()
            .filter(|&level| nest.iterations() > THREADS && guide.has_vectors(&nest.extents, level));
        Self { kept, reduced, reduces_along_memory: levels.last().is_some_and(is_reduced), vector }
    }

    fn width(&self) -> usize {
        if self.vector.is_some() { VECTOR } else { 1 }
    }

    /// In vectors.
    fn extents(&self, nest: &Nest, levels: &[usize]) -> Vec<usize> {
        levels.iter().map(|&level| nest.extents[level] / self.step(level)).collect()
    }

    fn step(&self, level: usize) -> usize {
        if self.vector == Some(level) { VECTOR } else { 1 }
    }

    fn set_indices(&self, phase: &mut Phase, nest: &Nest, levels: &[usize], position: &str) {
        for (&level, digit) in zip(levels, digits(position, &self.extents(nest, levels))) {
            code!(phase, "i{level} = {digit} * {};", self.step(level));
        }
    }
}
