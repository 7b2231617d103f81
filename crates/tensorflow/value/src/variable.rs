use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tensorkiln_error::{Error, Result, invalid};
use tensorkiln_graph::{DataType, Node, PartialShape};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{Shape, Tensor};

use crate::{ResourceName, Resources, Value};

/// A resource variable or a TF1 reference variable.
///
/// Compiled code holds its value as a constant, until a write would make such code stale. From then on it is a
/// parameter. Writes before the first read, such as restoring a checkpoint, are therefore free.
pub struct Variable {
    pub name: String,
    pub dtype: DataType,
    /// As its node declares it. Most assignments may ignore it.
    pub declared_shape: PartialShape,
    state: Mutex<State>,
}

struct State {
    /// A tensor, on the host or on the device that last used it.
    value: Option<Value>,
    role: Role,
    /// Whether it may have been written since the model was restored.
    has_changed: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Unread,
    Constant,
    Parameter,
}

/// How compiled code gets a variable's value.
pub enum Reading {
    Constant(Tensor),
    Parameter(Shape),
}

static EPOCH: AtomicU64 = AtomicU64::new(0);

impl Variable {
    pub fn new(name: String, dtype: DataType, declared_shape: PartialShape) -> Self {
        Self {
            name,
            dtype,
            declared_shape,
            state: Mutex::new(State { value: None, role: Role::Unread, has_changed: false }),
        }
    }

    /// The variable that a `VarHandleOp` or `VariableV2` node names.
    pub fn of(node: &Node, resources: &Resources) -> Result<Arc<Self>> {
        resources.get_or_create(ResourceName::of(node, true)?, || {
            Ok(Self::new(node.name.clone(), node.attr("dtype")?, node.attr("shape")?))
        })
    }

    /// Changes whenever any variable stops being a constant, so that one comparison tells that code is current.
    pub fn epoch() -> u64 {
        EPOCH.load(Ordering::Acquire)
    }

    /// Whoever takes several locks takes them in the order of the variables' addresses.
    pub fn lock(&self) -> VariableLock<'_> {
        VariableLock(self.state.lock())
    }

    pub fn try_lock(&self) -> Option<VariableLock<'_>> {
        self.state.try_lock().map(VariableLock)
    }

    /// As [`Self::lock`], but the wait for another call's update ends when this call's time is up.
    #[inline]
    pub fn lock_within(&self, budget: &Budget) -> Result<VariableLock<'_>> {
        const POLL_INTERVAL: Duration = Duration::from_millis(20);
        loop {
            match self.state.try_lock_for(POLL_INTERVAL) {
                Some(state) => return Ok(VariableLock(state)),
                None => budget.check()?,
            }
        }
    }

    pub fn read(&self) -> Result<Tensor> {
        self.lock().value().ok_or_else(|| self.uninitialized())?.to_host()
    }

    /// For code that is being compiled. A constant holds for as long as [`Self::is_constant`].
    pub fn reading(&self) -> Result<Reading> {
        let state = &mut *self.state.lock();
        let value = state.value.as_ref().ok_or_else(|| self.uninitialized())?;
        if let (Role::Parameter, Some(shape)) = (state.role, value.shape()) {
            return Ok(Reading::Parameter(shape.clone()));
        }
        let tensor = value.to_host()?;
        // Code holds constants by their host tensors, so all readers must get the same one.
        (state.value, state.role) = (Some(tensor.clone().into()), Role::Constant);
        Ok(Reading::Constant(tensor))
    }

    pub fn is_constant(&self) -> bool {
        self.state.lock().role == Role::Constant
    }

    pub fn uninitialized(&self) -> Error {
        invalid!("variable {:?} is not initialised", self.name)
    }
}

pub struct VariableLock<'a>(MutexGuard<'a, State>);

impl VariableLock<'_> {
    pub fn value(&self) -> Option<&Value> {
        self.0.value.as_ref()
    }

    pub fn shape(&self) -> Option<&Shape> {
        self.value()?.shape()
    }

    /// Keeps a copy of the value, made elsewhere, in its place. That is no write.
    pub fn relocate(&mut self, copy: Value) {
        self.0.value = Some(copy);
    }

    /// For writing. What is stored must not be borrowed from a caller.
    pub fn value_mut(&mut self) -> &mut Option<Value> {
        if self.0.role == Role::Constant {
            self.make_parameter();
        }
        self.0.has_changed = true;
        &mut self.0.value
    }

    pub fn has_changed(&self) -> bool {
        self.0.has_changed
    }

    pub fn mark_loaded(&mut self) {
        self.0.has_changed = false;
    }

    pub fn make_parameter(&mut self) {
        if std::mem::replace(&mut self.0.role, Role::Parameter) == Role::Constant {
            EPOCH.fetch_add(1, Ordering::AcqRel);
        }
    }
}
