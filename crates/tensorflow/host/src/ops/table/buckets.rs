//! A dense table's entries as TensorFlow's `MutableDenseHashTable` lays them out. It saves that array, and restores
//! it without hashing again, so a checkpoint must have each key where its search will look.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicUsize, Ordering};

use itertools::Itertools;
use tensorkiln_error::{Result, ensure};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{ByteString, DType, Shape, Tensor};

use crate::hashes::murmur;
use crate::keys::{keys, number_keys};
use crate::rows::{copy_runs, repeated, tiled};

pub struct Buckets {
    /// What marks an empty bucket, then a deleted one. The first version of the op has no deleted key.
    pub marks: Vec<Tensor>,
    /// Between 0 and 1.
    pub max_load: f32,
    /// How many TensorFlow would have by now: a power of two, from 4.
    count: AtomicUsize,
}

impl Buckets {
    pub fn new(marks: Vec<Tensor>, count: usize, max_load: f32) -> Result<Self> {
        ensure!(is_valid_count(count), "{count} buckets are not a power of two, from 4");
        ensure!(max_load > 0.0 && max_load < 1.0, "the load factor {max_load} is not between 0 and 1");
        let empty = marks.first().filter(|empty| empty.rank() <= 1 && !empty.is_empty());
        let differs = |empty: &Tensor| {
            marks[1..].iter().all(|deleted| empty.dims() == deleted.dims() && empty != deleted)
        };
        ensure!(
            empty.is_some_and(differs),
            "the reserved keys {marks:?} must be different scalars, or vectors of one length"
        );
        Ok(Self { marks, max_load, count: count.into() })
    }

    pub fn count(&self) -> usize {
        self.count.load(Ordering::Relaxed)
    }

    /// Doubles the buckets until so many entries fit.
    pub fn make_room(&self, entries: usize) {
        let needed = (entries as f64 / f64::from(self.max_load)).ceil() as usize;
        self.count.fetch_max(needed.min(usize::MAX / 4).next_power_of_two(), Ordering::Relaxed);
    }

    /// Takes over the size of an imported array. One of another size is just a list of entries, such as version 0.1
    /// saved.
    pub fn adopt(&self, rows: usize) {
        if is_valid_count(rows) {
            self.count.store(rows, Ordering::Relaxed);
        }
    }

    /// Spreads matrices with a row for each entry over the buckets.
    pub fn lay_out(&self, [keys, values]: [Tensor; 2], budget: &Budget) -> Result<[Tensor; 2]> {
        self.make_room(keys.dims()[0]);
        let count = self.count();
        let mut is_taken = repeated(false, &[count], budget)?;
        let take = |hash| search(hash, count).find(|&bucket| !std::mem::replace(&mut is_taken[bucket], true));
        let places = hashes(&keys)?.into_iter().filter_map(take).collect_vec();
        let mut columns = [
            tiled(&self.marks[0], &[count, keys.dims()[1]], budget)?,
            Tensor::zeros_within(Shape::new(values.dtype(), &[count, values.dims()[1]])?, budget)?,
        ];
        for (column, source) in columns.iter_mut().zip([&keys, &values]) {
            let width = source.dims()[1];
            let runs =
                places.iter().zip(0..).map(|(bucket, row)| (bucket * width, row * width..(row + 1) * width));
            copy_runs(column, source, &runs.collect_vec())?;
        }
        Ok(columns)
    }
}

/// TensorFlow may insert a key again, into a deleted bucket that its search meets first. This orders the `used`
/// buckets of an array so that, of equal keys, the one that it finds comes last.
pub fn put_live_keys_last(all: &Tensor, used: &mut [usize], budget: &Budget) -> Result<()> {
    let count = all.dims()[0];
    let all_keys = keys(all, count, budget)?;
    let used_keys = used.iter().map(|&bucket| all_keys[bucket].clone()).collect_vec();
    if number_keys(&used_keys).1.len() < used.len() && is_valid_count(count) {
        let hashes = hashes(all)?;
        used.sort_by_cached_key(|&bucket| Reverse(search(hashes[bucket], count).position(|it| it == bucket)));
    }
    Ok(())
}

fn is_valid_count(count: usize) -> bool {
    count >= 4 && count.is_power_of_two()
}

/// Every bucket once, in steps that grow by one.
fn search(hash: u64, count: usize) -> impl Iterator<Item = usize> {
    (0..count).scan(hash as usize, move |bucket, step| {
        *bucket = bucket.wrapping_add(step) & (count - 1);
        Some(*bucket)
    })
}

/// One for each row. An integer is its own hash.
fn hashes(keys: &Tensor) -> Result<Vec<u64>> {
    let parts = match keys.dtype() {
        DType::String => keys.as_slice::<ByteString>()?.iter().map(|text| murmur(text)).collect_vec(),
        _ => keys.to_i64s()?.into_iter().map(i64::cast_unsigned).collect(),
    };
    let combine = |a: u64, &b: &u64| {
        a ^ [0x9e37_79b9_7f4a_7800, a << 10, a >> 4].into_iter().fold(b, u64::wrapping_add)
    };
    Ok(match keys.dims()[1..].iter().product() {
        1 => parts,
        width => parts.chunks(width).map(|key| key.iter().fold(0, combine)).collect(),
    })
}
