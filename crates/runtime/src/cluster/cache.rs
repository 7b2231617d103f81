use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use parking_lot::RwLock;

use super::specialization::Specialization;

/// A cluster's specialisations; the least recently used makes room. Each assumes other things of the inputs, so
/// they are tried in turn, starting with the last one used.
#[derive(Default)]
pub(super) struct Cache {
    entries: RwLock<Vec<Entry>>,
    recent: AtomicUsize,
    clock: AtomicU64,
}

struct Entry {
    specialization: Arc<Specialization>,
    last_used: AtomicU64,
}

impl Cache {
    #[inline]
    pub fn find(&self, fits: impl Fn(&Specialization) -> bool) -> Option<Arc<Specialization>> {
        let entries = self.entries.read();
        let recent = self.recent.load(Relaxed).min(entries.len());
        let position = (recent..entries.len())
            .chain(0..recent)
            .find(|&position| fits(&entries[position].specialization))?;
        if position != recent {
            self.recent.store(position, Relaxed);
            entries[position].last_used.store(self.clock.fetch_add(1, Relaxed), Relaxed);
        }
        Some(entries[position].specialization.clone())
    }

    pub fn insert(&self, specialization: Arc<Specialization>, capacity: usize) {
        let mut entries = self.entries.write();
        entries.retain(|entry| entry.specialization.is_current());
        if entries.len() >= capacity
            && let Some(oldest) =
                (0..entries.len()).min_by_key(|&position| entries[position].last_used.load(Relaxed))
        {
            entries.remove(oldest);
        }
        self.recent.store(entries.len(), Relaxed);
        entries.push(Entry { specialization, last_used: self.clock.fetch_add(1, Relaxed).into() });
    }

    pub fn all(&self) -> Vec<Arc<Specialization>> {
        self.entries.read().iter().map(|entry| entry.specialization.clone()).collect()
    }

    pub fn clear(&self) {
        self.entries.write().clear();
    }
}
