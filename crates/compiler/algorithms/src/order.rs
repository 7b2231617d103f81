//! The ops that compare elements: arg-reduce, sort, top-k and search.

use std::iter::zip;

use tensorkiln_error::{Result, internal};
use tensorkiln_tensor::{Element, Tensor, bf16, f16, match_dtype, with_element};

use crate::{Direction, Poll};

trait Ordered: Element + Copy + PartialOrd {
    const LOWEST: Self;
    const HIGHEST: Self;

    /// An integer that ascends in the order of [`Algorithm::Sort`](crate::Algorithm::Sort).
    fn rank(self) -> u64;
}

macro_rules! ordered {
    ($($T:ty),*: $lowest:expr, $highest:expr, |$x:ident| $rank:expr) => {$(
        impl Ordered for $T {
            const LOWEST: Self = $lowest;
            const HIGHEST: Self = $highest;

            #[inline]
            #[allow(clippy::useless_conversion, reason = "it is expanded for every width")]
            fn rank(self) -> u64 {
                let $x = self;
                $rank
            }
        }
    )*};
}

const MIDDLE_RANK: u64 = 1 << 63;

ordered!(bool: false, true, |x| x.into());
ordered!(u8, u16, u32, u64: Self::MIN, Self::MAX, |x| x.into());
ordered!(i8, i16, i32, i64: Self::MIN, Self::MAX, |x| MIDDLE_RANK.wrapping_add_signed(x.into()));
ordered!(f16, bf16, f32, f64: Self::MIN, Self::MAX, |x| {
    let magnitude = u64::from((x.to_bits() << 1 >> 1).min(Self::INFINITY.to_bits() + 1));
    if x.is_sign_negative() { MIDDLE_RANK - magnitude } else { MIDDLE_RANK + magnitude }
});

macro_rules! with_ordered {
    ($dtype:expr, $T:ident => $body:expr) => {
        match_dtype!($dtype, $T, Bool | Signed | Unsigned | Float => $body;
            else return Err(internal!("{} has no order", $dtype)))
    };
}

impl Direction {
    /// What to exclusive-or with a rank so that it ascends in this direction.
    fn mask(self) -> u64 {
        if self == Self::Ascending { 0 } else { u64::MAX }
    }
}

/// A rank above an index: no two are equal, so an unstable sort of them is a stable sort of the elements.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry(u128);

impl Entry {
    fn new(rank: u64, index: usize) -> Self {
        Self(u128::from(rank) << 64 | index as u128)
    }

    fn rank(self) -> u64 {
        (self.0 >> 64) as u64
    }

    fn index(self) -> usize {
        self.0 as usize
    }
}

fn row_size(x: &Tensor) -> usize {
    x.dims()[x.rank() - 1]
}

pub fn arg_reduce(x: &Tensor, direction: Direction, axis: usize, result: &mut Tensor) -> Result<()> {
    if x.is_empty() {
        return Ok(());
    }
    let (size, lanes) = (x.dims()[axis], x.dims()[axis + 1..].iter().product());
    let indices = result.as_mut_slice()?;
    with_ordered!(x.dtype(), T => match direction {
        Direction::Ascending => first_best(x.as_slice::<T>()?, size, lanes, T::HIGHEST, T::lt, indices),
        Direction::Descending => first_best(x.as_slice::<T>()?, size, lanes, T::LOWEST, T::gt, indices),
    });
    Ok(())
}

/// `x` is `[.., size, lanes]`.
fn first_best<T: Copy>(
    x: &[T],
    size: usize,
    lanes: usize,
    worst: T,
    beats: impl Fn(&T, &T) -> bool,
    indices: &mut [i64],
) {
    let consider = |position: usize, element: &T, best: &mut T, index: &mut i64| {
        if beats(element, best) {
            (*best, *index) = (*element, position as i64);
        }
    };
    let mut bests = vec![worst; lanes];
    for (block, indices) in zip(x.chunks(size * lanes), indices.chunks_mut(lanes)) {
        if let [index] = indices {
            let mut best = worst;
            block.iter().enumerate().for_each(|(i, element)| consider(i, element, &mut best, index));
            continue;
        }
        bests.fill(worst);
        for (i, row) in block.chunks(lanes).enumerate() {
            zip(row, zip(&mut bests, &mut *indices))
                .for_each(|(x, (best, index))| consider(i, x, best, index));
        }
    }
}

pub fn sort(operands: &[Tensor], keys: &[Direction], results: &mut [Tensor], poll: Poll) -> Result<()> {
    let size = row_size(&operands[0]);
    let (mut entries, mut order, mut next_order) = (Vec::new(), Vec::new(), Vec::new());
    for start in (0..operands[0].len()).step_by(size) {
        order.clear();
        order.extend(start..start + size);
        // Stable passes, from the least significant key.
        for (key, direction) in zip(operands, keys).rev() {
            let mask = direction.mask();
            entries.clear();
            with_ordered!(key.dtype(), T => {
                let key = key.as_slice::<T>()?;
                entries.extend(order.iter().enumerate().map(|(i, &at)| Entry::new(key[at].rank() ^ mask, i)));
            });
            sort_entries(&mut entries, poll)?;
            next_order.clear();
            next_order.extend(entries.iter().map(|entry| order[entry.index()]));
            std::mem::swap(&mut order, &mut next_order);
        }
        for (operand, result) in zip(operands, &mut *results) {
            with_element!(operand.dtype(), T => {
                pick(operand.as_slice::<T>()?, &order, &mut result.as_mut_slice()?[start..]);
            });
        }
    }
    Ok(())
}

/// A long row is first split at its median, and so on, so that the sort can end between the parts.
fn sort_entries(entries: &mut [Entry], poll: Poll) -> Result<()> {
    const MAX_PART: usize = 1 << 21;
    poll()?;
    if entries.len() <= MAX_PART {
        entries.sort_unstable();
        return Ok(());
    }
    let (lower, _, upper) = entries.select_nth_unstable(entries.len() / 2);
    sort_entries(lower, poll)?;
    sort_entries(upper, poll)
}

fn pick<T: Clone>(source: &[T], order: &[usize], target: &mut [T]) {
    zip(target, order).for_each(|(slot, &at)| slot.clone_from(&source[at]));
}

pub fn top_k(x: &Tensor, direction: Direction, results: &mut [Tensor], poll: Poll) -> Result<()> {
    let [values, indices] = results else { return Err(internal!("top-k has two results")) };
    let (size, k, indices) = (row_size(x), row_size(values), indices.as_mut_slice::<i64>()?);
    let mut entries = Vec::new();
    with_ordered!(x.dtype(), T => {
        let rows = zip(values.as_mut_slice::<T>()?.chunks_mut(k), indices.chunks_mut(k));
        for (row, (values, indices)) in zip(x.as_slice::<T>()?.chunks(size), rows) {
            select_first(row, k, direction.mask(), &mut entries);
            sort_entries(&mut entries, poll)?;
            for (entry, (value, index)) in zip(&entries, zip(values, indices)) {
                (*value, *index) = (row[entry.index()], entry.index() as i64);
            }
        }
    });
    Ok(())
}

/// Leaves the first `k` of `row` in `entries`, in any order. Candidates pile up and are thinned now and then, which
/// takes linear time in all, and raises the bar that later elements must pass.
fn select_first<T: Ordered>(row: &[T], k: usize, mask: u64, entries: &mut Vec<Entry>) {
    const BLOCK: usize = 16;
    let (head, tail) = row.split_at(k);
    entries.clear();
    entries.extend(head.iter().enumerate().map(|(i, x)| Entry::new(x.rank() ^ mask, i)));
    let mut last = thin(entries, k);
    for (start, block) in zip((k..).step_by(BLOCK), tail.chunks(BLOCK)) {
        // Most blocks fail this test, which vectorises; NaN passes it and is settled by its rank.
        let bar = row[last.index()];
        let behind = if mask == 0 {
            block.iter().fold(true, |all, &x| all & (x >= bar))
        } else {
            block.iter().fold(true, |all, &x| all & (x <= bar))
        };
        if !behind {
            let candidates = zip(start.., block).map(|(i, x)| Entry::new(x.rank() ^ mask, i));
            entries.extend(candidates.filter(|entry| entry.rank() < last.rank()));
            if entries.len() >= 2 * k {
                last = thin(entries, k);
            }
        }
    }
    thin(entries, k);
}

/// Keeps the first `k` entries in any order, and returns the last of them.
fn thin(entries: &mut Vec<Entry>, k: usize) -> Entry {
    let last = *entries.select_nth_unstable(k - 1).1;
    entries.truncate(k);
    last
}

pub fn search(sorted: &Tensor, values: &Tensor, after_equal: bool, result: &mut Tensor) -> Result<()> {
    if sorted.is_empty() {
        return Ok(());
    }
    let (size, count) = (row_size(sorted), row_size(values));
    let positions = result.as_mut_slice::<i64>()?.chunks_mut(count);
    with_ordered!(sorted.dtype(), T => {
        let rows = zip(sorted.as_slice::<T>()?.chunks(size), values.as_slice::<T>()?.chunks(count));
        for ((sorted, values), positions) in zip(rows, positions) {
            zip(positions, values).for_each(|(position, &value)| *position = bisect(sorted, value, after_equal));
        }
    });
    Ok(())
}

/// Probes the same elements as C++'s `lower_bound` and `upper_bound`, which shows when a row holds NaN.
fn bisect<T: Ordered>(sorted: &[T], value: T, after_equal: bool) -> i64 {
    let (mut first, mut count) = (0, sorted.len());
    while count > 0 {
        let half = count / 2;
        let middle = sorted[first + half];
        let go_left = value < middle;
        let go_right = if after_equal { !go_left } else { middle < value };
        (first, count) = if go_right { (first + half + 1, count - half - 1) } else { (first, half) };
    }
    first as i64
}
