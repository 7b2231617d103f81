//! Calls that are given their limits, where the stable API takes them from [`Limits::apply`].
//!
//! ```
//! use tensorkiln::unstable::calls::{Prepared, Scope};
//! use tensorkiln::{Limits, Model, Tensor};
//!
//! # std::env::set_current_dir("../..").unwrap();
//! let model = Model::load("examples/digits/model")?;
//! let all_calls = Scope::new(&Limits::new().max_memory(1 << 30));
//!
//! // Only the first output, which is "digit".
//! let prepared = Prepared::new(model.default_signature()?).only(vec![0])?;
//! let inputs = prepared.bind(vec![Some(Tensor::new(&[1, 8, 8], vec![0.0f32; 64])?)])?;
//! let one_call = all_calls.clone().within(&Limits::new().max_memory(1 << 28));
//! assert_eq!(prepared.call(inputs, one_call)?.len(), 1);
//! # Ok::<(), tensorkiln::Error>(())
//! ```

mod prepared;

use std::path::Path;
use std::sync::Arc;

pub use prepared::Prepared;
use tensorkiln_error::Result;
use tensorkiln_limits::Budget;
pub use tensorkiln_limits::Supervisor;

use super::stored::StoredModel;
use crate::{
    Channel, DeviceTensor, Function, Limits, Model, Nest, Options, Outputs, Signature, Tensor, Variable,
};

/// Limits under which a supervisor may end a call, or hold it up.
pub fn supervised_by(supervisor: Arc<dyn Supervisor>) -> Limits {
    Limits(tensorkiln_limits::Limits { supervisor: Some(supervisor), ..Default::default() })
}

/// Limits whose clock has started. They bound all the work that is done in the scope and in its clones together, and
/// a model's own limits hold as well.
///
/// Threads may share a scope that bounds only memory. One with a timeout or a supervisor is for one thread at a time.
#[derive(Clone)]
#[must_use]
pub struct Scope(pub(super) Budget);

impl Scope {
    /// Starts the clock.
    #[inline]
    pub fn new(limits: &Limits) -> Self {
        Self(Budget::default()).within(limits)
    }

    /// Starts the clock on more limits, inside these.
    #[inline]
    pub fn within(self, limits: &Limits) -> Self {
        Self(self.0.within(&limits.0))
    }

    /// As [`Model::load_with`]. The tags were chosen when the model was read.
    pub fn load(self, stored: StoredModel, options: &Options) -> Result<Model> {
        Model::start(stored.0, options, self.0)
    }

    /// As [`Signature::call`].
    #[inline]
    pub fn call(
        self,
        signature: &Signature,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, Tensor)>,
    ) -> Result<Outputs> {
        signature.call_within(inputs, self.0)
    }

    /// As [`Signature::call_on_device`].
    pub fn call_on_device(
        self,
        signature: &Signature,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, DeviceTensor)>,
    ) -> Result<Outputs<DeviceTensor>> {
        signature.call_on_device_within(inputs, self.0)
    }

    /// As [`Function::call_with`].
    pub fn call_function(
        self,
        function: &Function,
        positional: impl IntoIterator<Item = Nest>,
        named: impl IntoIterator<Item = (impl Into<String>, Nest)>,
    ) -> Result<Nest> {
        function.call_within(positional, named, self.0)
    }

    /// As [`Variable::read`].
    pub fn read(self, variable: &Variable) -> Result<Tensor> {
        variable.read_within(self.0)
    }

    /// As [`Variable::assign`].
    pub fn assign(self, variable: &Variable, value: Tensor) -> Result<()> {
        variable.assign_within(value, self.0)
    }

    /// As [`Model::run`].
    pub fn run(
        self,
        model: &Model,
        fetches: &[&str],
        feeds: &[(&str, Tensor)],
        targets: &[&str],
    ) -> Result<Vec<Tensor>> {
        model.run_within(fetches, feeds, targets, self.0)
    }

    /// As [`Model::run_on_device`].
    pub fn run_on_device(
        self,
        model: &Model,
        fetches: &[&str],
        feeds: &[(&str, DeviceTensor)],
        targets: &[&str],
    ) -> Result<Vec<DeviceTensor>> {
        model.run_on_device_within(fetches, feeds, targets, self.0)
    }

    /// As [`Model::save_checkpoint`].
    pub fn save_checkpoint(self, model: &Model, prefix: &Path) -> Result<()> {
        model.session.save_checkpoint(prefix, self.0)
    }

    /// As [`Model::restore_checkpoint`].
    pub fn restore_checkpoint(self, model: &Model, prefix: &Path) -> Result<()> {
        model.session.restore_checkpoint(prefix, self.0)
    }

    /// As [`Model::snapshot`].
    pub fn snapshot(self, model: &Model) -> Result<Vec<u8>> {
        model.session.snapshot(self.0)
    }

    /// As [`Model::resume`].
    pub fn resume(self, model: Model, snapshot: &[u8]) -> Result<Model> {
        model.session.resume(snapshot, self.0).map(|()| model)
    }

    /// As [`Channel::send`].
    pub fn send(self, channel: &Channel, value: Tensor) -> Result<()> {
        channel.send_within(value, &self.0)
    }

    /// As [`Channel::recv`].
    pub fn recv(self, channel: &Channel) -> Result<Tensor> {
        channel.recv_within(&self.0)
    }
}
