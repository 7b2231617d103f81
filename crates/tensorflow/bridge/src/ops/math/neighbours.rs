//! The nearest centres to some points, as k-means finds them.

use tensorkiln_error::ensure;
use tensorkiln_hlo::{Direction, Reduction};

use crate::formula::formula;
use crate::{Attempt, Lowering, Registry};

pub(super) fn register(ops: &mut Registry) {
    ops.add("NearestNeighbors", nearest_neighbours);
}

/// Gives squared distances. As in TensorFlow they come from one product, and so may be slightly negative.
fn nearest_neighbours(cx: &mut Lowering) -> Attempt {
    let ((points, [count, size]), (centres, [choices, other_size])) =
        (cx.shaped("points")?, cx.shaped("centers")?);
    ensure!(count > 0, "there must be a point, but `points` is {}", cx.ir.shape(points));
    ensure!(size == other_size, "the points have {size} coordinates, but the centres have {other_size}");
    cx.input_of_rank("k", 0)?;
    let k = cx.constant_size("k")?.min(choices);
    let distances = formula(cx.ir, [points, centres], |[points, centres]| {
        let [own, theirs] = [points, centres].map(|x| x.square().reduce_keeping(Reduction::Sum, &[1]));
        own + (theirs.transposed() - 2.0 * points.dot(centres.transposed()))
    })?;
    let [distances, indices] = cx.ir.top_k(distances, 1, k, Direction::Ascending)?;
    cx.set_all_outputs([indices, distances])
}
