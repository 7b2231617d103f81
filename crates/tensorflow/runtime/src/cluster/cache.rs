use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use parking_lot::RwLock;
use tensorkiln_tensor::Shape;
use tensorkiln_value::Variable;

use super::Cluster;
use super::specialization::Specialization;
use crate::frame::Frame;

/// A cluster's specialisations; the least recently used makes room. Each assumes other things of the inputs, so
/// they are tried in turn, starting with the last one used.
#[derive(Default)]
pub(super) struct Cache {
    entries: RwLock<Vec<Entry>>,
    recent: AtomicUsize,
    clock: AtomicU64,
    /// The last [`Variable::epoch`] in which outdated entries were removed.
    swept_in: AtomicU64,
}

struct Entry {
    specialization: Arc<Specialization>,
    /// Rules most entries out without a look at their guards, which are far apart in memory.
    sizes: Sizes,
    last_used: AtomicU64,
}

/// A digest of the lengths of those inputs, among the first 64, whose shapes are assumed.
#[derive(Clone, Copy, PartialEq)]
struct Sizes {
    inputs: u64,
    digest: usize,
}

impl Sizes {
    fn of(inputs: u64, cluster: &Cluster, frame: &Frame) -> Self {
        let places = cluster.inputs.iter().zip(0..u64::BITS).filter(|(_, bit)| inputs >> bit & 1 == 1);
        let lengths = places.map(|(&(_, place), _)| frame.get(place).value.shape().map_or(0, Shape::len));
        Self { inputs, digest: lengths.fold(0, |digest, len| digest.wrapping_mul(31).wrapping_add(len)) }
    }
}

impl Cache {
    #[inline]
    pub fn find(&self, cluster: &Cluster, frame: &Frame) -> Option<Arc<Specialization>> {
        let entries = self.entries.read();
        match entries.get(self.recent.load(Relaxed)) {
            Some(entry) if entry.specialization.fits(cluster, frame) => Some(entry.specialization.clone()),
            _ => self.search(&entries, cluster, frame),
        }
    }

    fn search(&self, entries: &[Entry], cluster: &Cluster, frame: &Frame) -> Option<Arc<Specialization>> {
        let mut given = Sizes { inputs: 0, digest: 0 };
        let position = entries.iter().position(|entry| {
            if given.inputs != entry.sizes.inputs {
                given = Sizes::of(entry.sizes.inputs, cluster, frame);
            }
            given == entry.sizes && entry.specialization.fits(cluster, frame)
        })?;
        self.recent.store(position, Relaxed);
        entries[position].last_used.store(self.clock.fetch_add(1, Relaxed), Relaxed);
        Some(entries[position].specialization.clone())
    }

    /// Adds the specialisation for the inputs in the frame.
    pub fn insert(
        &self,
        specialization: Arc<Specialization>,
        cluster: &Cluster,
        frame: &Frame,
        capacity: usize,
    ) {
        let mut entries = self.entries.write();
        let epoch = Variable::epoch();
        if self.swept_in.swap(epoch, Relaxed) != epoch {
            entries.retain(|entry| entry.specialization.is_current());
        }
        if entries.len() >= capacity
            && let Some(oldest) =
                (0..entries.len()).min_by_key(|&position| entries[position].last_used.load(Relaxed))
        {
            entries.swap_remove(oldest);
        }
        self.recent.store(entries.len(), Relaxed);
        let shaped = specialization.assumes_shapes().zip(0..u64::BITS);
        let sizes =
            Sizes::of(shaped.map(|(is_assumed, bit)| u64::from(is_assumed) << bit).sum(), cluster, frame);
        entries.push(Entry { specialization, sizes, last_used: self.clock.fetch_add(1, Relaxed).into() });
    }

    pub fn last_used(&self) -> Option<Arc<Specialization>> {
        self.entries.read().get(self.recent.load(Relaxed)).map(|entry| entry.specialization.clone())
    }

    pub fn all(&self) -> Vec<Arc<Specialization>> {
        self.entries.read().iter().map(|entry| entry.specialization.clone()).collect()
    }
}
