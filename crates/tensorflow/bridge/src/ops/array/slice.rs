//! Blocks of a tensor whose size is known, though their place may not be.

use itertools::Itertools;
use tensorkiln_error::{Result, ensure};
use tensorkiln_hlo::{Builder, Piece, Value};
use tensorkiln_tensor::Dims;

use super::indices::{Offset, constant_entry, in_range};
use crate::{Attempt, Lowering, Registry};

pub(super) fn register(ops: &mut Registry) {
    ops.add("Slice", slice);
}

/// The block of `dims` at `starts`, which are in range. It is a plain slice if they are all known.
pub fn block_at(ir: &mut Builder, x: Value, starts: &[Offset], dims: &[usize]) -> Result<Value> {
    let known = |start: &Offset| if let Offset::Known(start) = *start { Some(start as usize) } else { None };
    if let Some(starts) = starts.iter().map(known).collect::<Option<Dims>>() {
        return ir.slice(x, &starts, dims);
    }
    let starts: Vec<_> = starts.iter().map(|start| start.value(ir)).try_collect()?;
    ir.dynamic_slice(x, &starts, dims)
}

fn slice(cx: &mut Lowering) -> Attempt {
    let (x, begin, size) = (cx.input("input")?, cx.input("begin")?, cx.input("size")?);
    let dims = cx.dims(x);
    let fits = cx.dims(begin)[..] == [dims.len()] && cx.dims(size)[..] == [dims.len()];
    ensure!(fits, "`begin` and `size` must each have {} entries, one for each axis", dims.len());
    let (mut starts, mut sizes) = (Vec::new(), Dims::new());
    for (axis, (asked, &whole)) in cx.constant_ints("size")?.into_iter().zip(&dims).enumerate() {
        let (start, size) = if asked == -1 {
            let start = constant_entry(cx, begin, axis)?;
            (Offset::Known(start), (whole as i64).saturating_sub(start))
        } else {
            (Offset::at(cx, begin, axis)?, asked)
        };
        let complaint = format!(" does not fit in axis {axis}, of size {whole}");
        let places = usize::try_from(size).ok().and_then(|size| (whole + 1).checked_sub(size)).unwrap_or(0);
        match start {
            Offset::Known(start) => {
                ensure!(
                    (0..places as i64).contains(&start),
                    "a slice of size {asked} from {start}{complaint}"
                );
            }
            Offset::Computed(start) => {
                ensure!(places > 0, "a slice of size {asked}{complaint}");
                let valid = in_range(cx.ir, start, places)?;
                let message =
                    [format!("a slice of size {asked} from ").into(), Piece::Element(0), complaint.into()];
                cx.ir.check(valid, message, &[start])?;
            }
        }
        starts.push(if places == 1 { Offset::Known(0) } else { start });
        sizes.push(size as usize);
    }
    let block = block_at(cx.ir, x, &starts, &sizes)?;
    cx.output(block)
}
