//! Constants on the card. All the code that holds one tensor shares one copy of it.

use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;
use tensorkiln_error::Result;
use tensorkiln_tensor::Tensor;

use super::Gpu;
use super::memory::DeviceBlock;

pub(crate) struct Weight {
    pub block: DeviceBlock,
    /// Held so that its address is not used for other bytes.
    _source: Tensor,
}

/// By the address and the size of the source.
pub(super) type Known = FxHashMap<(usize, usize), Weak<Weight>>;

impl Gpu {
    pub(crate) fn weight(&'static self, tensor: &Tensor) -> Result<Arc<Weight>> {
        let key = (tensor.as_ptr().addr(), tensor.shape().byte_size());
        if let Some(weight) = self.weights.lock().get(&key).and_then(Weak::upgrade) {
            return Ok(weight);
        }
        let block = self.upload(tensor.loaded_briefly()?.as_bytes()?)?;
        let weight = Arc::new(Weight { block, _source: tensor.clone() });
        super::remember(&mut self.weights.lock(), key, &weight);
        Ok(weight)
    }
}
