//! Ops whose positions are only known at run time.

use std::iter::zip;

use itertools::{Itertools, izip};
use tensorkiln_error::Result;
use tensorkiln_hlo::Reduction;
use tensorkiln_tensor::{DType, Shape};

use super::nest::{Access, Nest};
use super::scalar::{combined, type_name};
use super::{Capacity, Phase, VECTOR, code};
use crate::address::{Address, Dense, common_alignment, is_aligned};

/// A thread applies so few updates in order sooner than several phases could sort them out.
const FEW_UPDATES: usize = 16;

/// Which way elements go between an array and a block that lies in it at run-time starts.
#[derive(PartialEq)]
pub(crate) enum Move {
    Out,
    In,
}

pub(crate) fn dynamic_block(
    whole: &Dense,
    block: &Dense,
    starts: &[Dense],
    way: Move,
    capacity: Capacity,
) -> Result<Phase> {
    let mut inside = Access::new(whole.address, whole.dtype(), whole.strides());
    let free =
        izip!(starts, whole.dims(), block.dims(), whole.strides()).filter(|(_, size, part, _)| size > part);
    let free =
        free.map(|(start, size, part, stride)| (start, size - part, stride.unsigned_abs())).collect_vec();
    inside.alignment = free
        .iter()
        .map(|(.., stride)| stride * whole.dtype().size())
        .fold(inside.alignment, common_alignment);
    let outside = Access::new(block.address, block.dtype(), block.strides());
    let (from, to, moved) = if way == Move::Out { (inside, outside, 0) } else { (outside, inside, 1) };
    let mut phase = Nest::copy(block.dims(), from, to).phase(capacity.threads_for(block.len()))?;

    phase.label = "dynamic block".into();
    phase.pointers[moved].region = whole.region();
    let copying = std::mem::take(&mut phase.code);
    for (start, highest, stride) in free {
        let start = phase.read(start.region());
        code!(phase, "a{moved} += clamped(*{start}, {highest}) * {stride};");
    }
    phase.line(&copying);
    Ok(phase)
}

pub(crate) fn gather(x: &Dense, indices: &Dense, axis: usize, batch: usize, result: &Dense) -> Phase {
    let rank = indices.dims()[indices.dims().len() - 1];
    let (indexed, entry) = x.dims()[axis..].split_at(rank);
    let [batches, tables, entries, entry] =
        [&x.dims()[..batch], &x.dims()[..axis], indexed, entry].map(|dims| dims.iter().product::<usize>());
    let is_vector = |array: &Dense| is_aligned(array.address.alignment(), array.dtype(), VECTOR, []);
    let width = if entry.is_multiple_of(VECTOR) && is_vector(x) && is_vector(result) { VECTOR } else { 1 };
    let (points, packs) = (indices.len() / rank / batches, entry / width);

    let mut phase = Phase::for_each_item("gather", result.len() / width, result.len());
    let (from, vectors, to) =
        (phase.read(x.region()), phase.read(indices.region()), phase.write(result.region()));
    code!(phase, "const U point = item / {packs} % {points}, table = item / {packs} / {points};");
    code!(
        phase,
        "const auto* index = {vectors} + (table / {} * {points} + point) * {rank};\nU position = 0;",
        tables / batches
    );
    for (axis, size) in indexed.iter().enumerate() {
        code!(phase, "position = position * {size} + (U)clamped(index[{axis}], {});", size - 1);
    }
    let source = format!("((table * {entries} + position) * {packs} + item % {packs}) * {width}");
    code!(phase, "pack_at<{width}>({to} + item * {width}) = pack_at<{width}>({from} + {source});\n}}");
    phase
}

/// Updates `x` in place.
pub(crate) struct Scatter<'a> {
    pub x: &'a Dense,
    pub indices: &'a Dense,
    pub updates: &'a Dense,
    pub combine: Option<Reduction>,
}

impl Scatter<'_> {
    pub fn phases(&self, scratch: &mut dyn FnMut(usize) -> Address) -> Result<Vec<Phase>> {
        let dtype = self.x.dtype();
        // Narrower types have no atomic updates, and 16-bit floats would show the order.
        let is_atomic = matches!(dtype.size(), 4 | 8);
        Ok(match self.combine {
            _ if self.points() <= FEW_UPDATES => vec![self.in_order(1)],
            None => self.by_last_update(scratch)?,
            Some(reduction) if is_atomic => vec![self.atomically(reduction)],
            Some(_) => {
                vec![self.in_order((self.x.len() / self.entry()).min((1 << 14) / self.entry()).max(1))]
            }
        })
    }

    fn indexed(&self) -> &[usize] {
        &self.x.dims()[..self.indices.dims()[self.indices.dims().len() - 1]]
    }

    fn points(&self) -> usize {
        self.indices.len() / self.indexed().len()
    }

    fn entry(&self) -> usize {
        self.updates.len() / self.points()
    }

    /// Opens a block in which `position` is the entry that update `point` names, unless it is out of range.
    fn locate(&self, phase: &mut Phase, point: &str) {
        let (indices, sizes) = (phase.read(self.indices.region()), self.indexed());
        code!(phase, "const U point = {point};\nconst auto* index = {indices} + point * {};", sizes.len());
        let inside = zip(0.., sizes).map(|(axis, size)| format!("(u64)index[{axis}] < {size}")).join(" && ");
        code!(phase, "if ({inside}) {{\nU position = 0;");
        zip(0.., sizes)
            .for_each(|(axis, size)| code!(phase, "position = position * {size} + (U)index[{axis}];"));
    }

    /// The old element and its update, within [`Self::locate`].
    fn elements(&self, phase: &mut Phase) -> [String; 2] {
        let (to, from, entry) =
            (phase.write(self.x.region()), phase.read(self.updates.region()), self.entry());
        [
            format!("{to}[position * {entry} + item % {entry}]"),
            format!("{from}[point * {entry} + item % {entry}]"),
        ]
    }

    /// Every thread goes through all the updates, and applies those to the entries that it owns.
    fn in_order(&self, owners: usize) -> Phase {
        let (points, entry) = (self.points(), self.entry());
        let mut phase = Phase::for_each_item(
            "scatter in order",
            owners * entry,
            self.updates.len().saturating_mul(owners),
        );
        code!(phase, "for (U turn = 0; turn < {points}; ++turn) {{");
        self.locate(&mut phase, "turn");
        let [old, update] = self.elements(&mut phase);
        let new = self
            .combine
            .map_or(update.clone(), |reduction| combined(reduction, &old, &update, self.x.dtype()));
        code!(phase, "if (position % {owners} == item / {entry}) {old} = {new};\n}}\n}}\n}}");
        phase
    }

    fn atomically(&self, reduction: Reduction) -> Phase {
        let (dtype, len) = (self.x.dtype(), self.updates.len());
        let mut phase = Phase::for_each_item("atomic scatter", len, len);
        self.locate(&mut phase, &format!("item / {}", self.entry()));
        let ([old, update], element, word) =
            (self.elements(&mut phase), type_name(dtype), format!("u{}", 8 * dtype.size()));
        match reduction {
            Reduction::Sum if dtype.is_float() => code!(phase, "atomicAdd(&{old}, {update});"),
            Reduction::Sum if dtype.is_integer() => {
                code!(phase, "atomicAdd(({word}*)&{old}, ({word}){update});")
            }
            _ => {
                let both = combined(reduction, "x", "y", dtype);
                code!(
                    phase,
                    "combine_atomically<{word}>(&{old}, {update}, []({element} x, {element} y) {{ return {both}; }});"
                );
            }
        }
        code!(phase, "}}\n}}");
        phase
    }

    /// Finds the last update of each entry, and applies only that.
    fn by_last_update(&self, scratch: &mut dyn FnMut(usize) -> Address) -> Result<Vec<Phase>> {
        let shape = Shape::new(DType::U64, self.indexed())?;
        let lasts = Dense { address: scratch(shape.byte_size()), shape };
        let for_each_point = |label, statement: &dyn Fn(&str) -> String| {
            let mut phase = Phase::for_each_item(label, self.points(), self.points());
            self.locate(&mut phase, "item");
            let last = format!("{}[position]", phase.write(lasts.region()));
            code!(phase, "{};\n}}\n}}", statement(&last));
            phase
        };
        let clearing = for_each_point("clear", &|last| format!("{last} = 0"));
        let finding = for_each_point("find last", &|last| format!("atomicMax(&{last}, (u64)point)"));
        let mut applying = Phase::for_each_item("scatter", self.updates.len(), self.updates.len());
        self.locate(&mut applying, &format!("item / {}", self.entry()));
        let ([old, update], lasts) = (self.elements(&mut applying), applying.read(lasts.region()));
        code!(applying, "if ({lasts}[position] == point) {old} = {update};\n}}\n}}");
        Ok(vec![clearing, finding, applying])
    }
}
