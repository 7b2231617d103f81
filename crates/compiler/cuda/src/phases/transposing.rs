//! Fused loops that read along one axis and write along another, through square tiles in shared memory.

use std::iter::zip;

use itertools::Itertools;
use tensorkiln_error::Result;

use super::nest::Nest;
use super::scalar::{evaluation, type_name};
use super::{Capacity, Phase, THREADS, code, digits};

const SIDE: usize = 32;
/// Spreads a column over all the banks.
const PITCH: usize = SIDE + 1;
const MAX_SHARED_BYTES: usize = 3 * SIDE * PITCH * size_of::<f32>();

/// Nothing if the loops gain nothing from tiles.
pub(super) fn phase(nest: &Nest) -> Result<Option<Phase>> {
    let Nest { extents, loads, store, .. } = nest;
    let along = |strides: &[isize]| {
        (0..extents.len()).find(|&level| strides[level] == 1 && extents[level] >= SIDE / 2)
    };
    let Some(written) = along(&store.strides) else { return Ok(None) };
    let crossing =
        |number: usize| along(&loads[number].strides).filter(|_| loads[number].strides[written].abs() > 1);
    let read = (0..loads.len()).find_map(crossing);
    let Some(read) = read.filter(|_| nest.reduction.is_none() && nest.iterations() > Capacity::LIGHT_WORK)
    else {
        return Ok(None);
    };

    let step = |level: usize| if level == read || level == written { SIDE } else { 1 };
    let tiles = (0..extents.len()).map(|level| extents[level].div_ceil(step(level))).collect_vec();
    let mut phase = nest.empty_phase("transpose", tiles.iter().product());
    for (level, digit) in zip(0.., digits("(U)unit", &tiles)) {
        let name = if step(level) == 1 { "i" } else { "first" };
        code!(phase, "const I {name}{level} = {digit} * {};", step(level));
    }
    let mut loaded = zip(0.., loads).map(|(number, load)| load.element(&format!("a{number}"))).collect_vec();
    let mut stashing = String::new();
    for number in (0..loads.len()).filter(|&number| crossing(number) == Some(read)) {
        let (dtype, start) = (loads[number].dtype, phase.shared_bytes);
        let end = start + SIDE * PITCH * dtype.size();
        if end <= MAX_SHARED_BYTES {
            phase.need_shared(end);
            let tile = format!("(({}*)(shared + {start}))", type_name(dtype));
            stashing += &format!("{tile}[y * {PITCH} + x] = {};\n", loaded[number]);
            loaded[number] = format!("{tile}[x * {PITCH} + y]");
        }
    }
    let value = evaluation(&nest.body, |number| loaded[number].clone())?;
    let storing = format!("{value}{} = value;\n", store.element(&format!("a{}", loads.len())));
    let rows = THREADS / SIDE;
    for (along_x, along_y, statements) in [(read, written, stashing), (written, read, storing)] {
        code!(phase, "#pragma unroll\nfor (int turn = 0; turn < {}; ++turn) {{", SIDE / rows);
        code!(phase, "const int x = threadIdx.x % {SIDE}, y = turn * {rows} + threadIdx.x / {SIDE};");
        code!(phase, "const I i{along_x} = first{along_x} + x, i{along_y} = first{along_y} + y;");
        code!(phase, "if (i{read} < {} && i{written} < {}) {{", extents[read], extents[written]);
        code!(phase, "{statements}}}\n}}\n__syncthreads();");
    }
    Ok(Some(phase))
}
