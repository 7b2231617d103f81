//! A signature, and what the server may do with it beyond what clients ask.

use std::ops::Deref;

use tensorkiln::unstable::calls::{Prepared, Scope};
use tensorkiln::{Error, TensorSpec};

use crate::batch::Trust;

pub struct Signature {
    signature: tensorkiln::Signature,
    /// Whether a call may change what later calls give. It then runs exactly once for each request.
    pub has_effects: bool,
    pub can_batch: bool,
    pub trust: Trust,
    /// Why no call can give every output.
    pub(super) fault: Option<Error>,
}

impl Signature {
    pub(super) fn new(signature: &tensorkiln::Signature, scope: Scope) -> Self {
        let holds_state = Prepared::new(signature).holds_state(scope);
        // Some of its outputs may still be asked for, and nothing is known of those.
        let has_effects = holds_state != Ok(false);
        let has_rows = |tensor: &TensorSpec| matches!(tensor.shape(), None | Some([None, ..]));
        Self {
            signature: signature.clone(),
            has_effects,
            can_batch: !has_effects && signature.inputs().iter().chain(signature.outputs()).all(has_rows),
            trust: Trust::new(signature.outputs().len()),
            fault: holds_state.err(),
        }
    }
}

impl Deref for Signature {
    type Target = tensorkiln::Signature;

    fn deref(&self) -> &Self::Target {
        &self.signature
    }
}
