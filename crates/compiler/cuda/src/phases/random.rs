//! The words of counter-based generators, from which lowerings make uniform and normal numbers.

use tensorkiln_hlo::Distribution;

use super::{Phase, code};
use crate::address::Dense;

/// Nothing for a distribution that draws in sequence.
pub(crate) fn words(distribution: Distribution, state: &Dense, result: &Dense) -> Option<Phase> {
    let (generator, each) = match distribution {
        Distribution::PhiloxWords => ("philox", 4),
        Distribution::ThreeFryWords => ("threefry", 2),
        _ => return None,
    };
    let len = result.len();
    let mut phase = Phase::for_each_item(generator, len.div_ceil(each), len);
    let (state, to) = (phase.read(state.region()), phase.write(result.region()));
    code!(phase, "const auto words = {generator}({state}, item);\n#pragma unroll");
    code!(
        phase,
        "for (int v = 0; v < {each}; ++v) if (item * {each} + v < {len}) {to}[item * {each} + v] = words.at[v];\n}}"
    );
    Some(phase)
}
