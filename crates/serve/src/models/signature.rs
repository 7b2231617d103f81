//! A signature, and what the server may do with it beyond what clients ask.

use std::ops::Deref;

use itertools::Itertools;
use tensorkiln::unstable::calls::{Prepared, Scope};
use tensorkiln::{Error, TensorSpec};

use crate::batch::Trust;
use crate::config::Batching;

pub struct Signature {
    signature: tensorkiln::Signature,
    /// Whether a call may change what later calls give. It then runs exactly once for each request.
    pub has_effects: bool,
    /// Absent if its calls always run alone.
    pub batching: Option<Batching>,
    pub trust: Trust,
    /// Why no call can give every output.
    pub(super) fault: Option<Error>,
}

impl Signature {
    pub(super) fn new(signature: &tensorkiln::Signature, batching: Option<&Batching>, scope: Scope) -> Self {
        let holds_state = Prepared::new(signature).holds_state(scope);
        // Some of its outputs may still be asked for, and nothing is known of those.
        let has_effects = holds_state != Ok(false);
        Self {
            signature: signature.clone(),
            has_effects,
            batching: batching.filter(|_| !has_effects).and_then(|batching| fitted(batching, signature)),
            trust: Trust::new(signature.outputs().len()),
            fault: holds_state.err(),
        }
    }
}

/// The parameters as they apply to a signature, if its shapes allow batching at all.
fn fitted(batching: &Batching, signature: &tensorkiln::Signature) -> Option<Batching> {
    let is_open = |tensor: &TensorSpec| matches!(tensor.shape(), None | Some([None, ..]));
    let fixed_rows = |tensor: &TensorSpec| *tensor.shape()?.first()?;
    if signature.inputs().iter().chain(signature.outputs()).all(is_open) {
        return Some(batching.clone());
    }
    let rows = signature.inputs().iter().map(fixed_rows).all_equal_value().ok()??;
    let has_rows = |output| is_open(output) || fixed_rows(output) == Some(rows);
    batching.rigid(rows).filter(|_| signature.outputs().iter().all(has_rows))
}

impl Deref for Signature {
    type Target = tensorkiln::Signature;

    fn deref(&self) -> &Self::Target {
        &self.signature
    }
}
