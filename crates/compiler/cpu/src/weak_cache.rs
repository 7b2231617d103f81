use std::hash::Hash;
use std::sync::{Arc, LazyLock, Weak};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tensorkiln_error::Result;

/// Shares values between their users, and keeps none alive by itself.
pub(crate) struct WeakCache<K, V>(LazyLock<Mutex<FxHashMap<K, Weak<V>>>>);

impl<K: Hash + Eq, V> WeakCache<K, V> {
    pub const fn new() -> Self {
        Self(LazyLock::new(Mutex::default))
    }

    /// `make` runs without the lock. If two threads race, both get the value of the one that finishes first.
    pub fn get_or_make(&self, key: K, make: impl FnOnce(&K) -> Result<V>) -> Result<Arc<V>> {
        if let Some(known) = self.0.lock().get(&key).and_then(Weak::upgrade) {
            return Ok(known);
        }
        let made = Arc::new(make(&key)?);
        let mut entries = self.0.lock();
        if entries.len() == entries.capacity() {
            entries.retain(|_, value| value.strong_count() > 0);
        }
        let entry = entries.entry(key).or_default();
        Ok(entry.upgrade().unwrap_or_else(|| {
            *entry = Arc::downgrade(&made);
            made
        }))
    }
}
