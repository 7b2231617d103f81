//! A model's Python objects, as `tf.saved_model.load` gives them.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::path::PathBuf;
use std::sync::Arc;

use tensorkiln_error::{Result, invalid};
use tensorkiln_graph::{self as graph, ObjectId, Objects};
use tensorkiln_limits::Budget;

use crate::limits::applied;
use crate::session::Session;
use crate::{Function, Model, Tensor, TensorSpec};

/// The module that was saved, or something that its attributes lead to. Clones share the model, and keep it alive.
#[derive(Clone)]
pub struct Object {
    pub(crate) session: Arc<Session>,
    pub(crate) objects: Arc<Objects>,
    pub(crate) id: ObjectId,
    path: String,
}

/// What an [`Object`] is.
#[non_exhaustive]
pub enum ObjectKind {
    /// A module, a layer, a table or anything else that has only attributes. [`Object::function`] gives its `__call__`.
    Module,
    /// Its attributes are its items, named by their positions.
    List,
    /// Likewise.
    Tuple,
    /// Its attributes are its items.
    Dict,
    /// A `tf.function`, which [`Object::function`] gives.
    Function,
    /// A `tf.Variable`.
    Variable(Variable),
    /// The path of a `tf.saved_model.Asset`.
    Asset(PathBuf),
}

impl Model {
    /// The object at a path of attributes, such as `encoder.layers.0`. The empty path gives the module that was saved.
    pub fn object(&self, path: &str) -> Result<Object> {
        let objects = self.session.objects.clone().ok_or_else(no_objects)?;
        Ok(Object { id: objects.find(path)?, objects, session: self.session.clone(), path: path.to_owned() })
    }

    /// The function at a path, such as `serve` or `encoder.__call__`. For an object that can be called, `__call__` may
    /// be left out.
    pub fn function(&self, path: &str) -> Result<Function> {
        self.object(path)?.function()
    }

    /// The paths of the functions that can be called, the shortest first. TensorFlow's own are left out.
    pub fn function_names(&self) -> Result<Vec<String>> {
        let found = self.session.objects.as_deref().map(Objects::public_functions).transpose()?;
        Ok(found.into_iter().flatten().map(|(path, _)| path).collect())
    }

    /// The variable at a path, such as `dense.kernel`.
    pub fn variable(&self, path: &str) -> Result<Variable> {
        match self.object(path)?.kind()? {
            ObjectKind::Variable(variable) => Ok(variable),
            _ => Err(invalid!("{path:?} is no variable")),
        }
    }
}

pub(crate) fn no_objects() -> crate::Error {
    invalid!("the model has no functions or attributes, which only a SavedModel of TensorFlow 2 records")
}

impl Object {
    /// The attributes by which it was reached, joined by dots.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// What it is.
    pub fn kind(&self) -> Result<ObjectKind> {
        Ok(match self.objects.kind(self.id)? {
            graph::ObjectKind::Plain => ObjectKind::Module,
            graph::ObjectKind::List => ObjectKind::List,
            graph::ObjectKind::Tuple => ObjectKind::Tuple,
            graph::ObjectKind::Dict => ObjectKind::Dict,
            graph::ObjectKind::Function => ObjectKind::Function,
            graph::ObjectKind::Asset(path) => ObjectKind::Asset(path),
            graph::ObjectKind::Variable { info, is_trainable } => {
                ObjectKind::Variable(Variable { object: self.clone(), spec: TensorSpec(info), is_trainable })
            }
        })
    }

    /// Each attribute with its name, in the order in which they were saved.
    pub fn attributes(&self) -> Result<Vec<(&str, Self)>> {
        Ok(self.objects.children(self.id)?.map(|(name, id)| (name, self.below(name, id))).collect())
    }

    /// The attribute of this name.
    pub fn attribute(&self, name: &str) -> Result<Self> {
        let found = self.objects.child(self.id, name)?.map(|id| self.below(name, id));
        found.ok_or_else(|| self.objects.no_attribute(self.id, &self.path, name))
    }

    fn below(&self, name: &str, id: ObjectId) -> Self {
        let path = if self.path.is_empty() { name.to_owned() } else { format!("{}.{name}", self.path) };
        Self { id, path, ..self.clone() }
    }

    /// What calling it runs: the function that it is, or else its `__call__`.
    pub fn function(&self) -> Result<Function> {
        match self.objects.callee(self.id)? {
            Some(id) if id == self.id => Function::new(self.clone()),
            Some(id) => Function::new(self.below("__call__", id)),
            None => Err(not_callable(&self.objects, &self.path)),
        }
    }
}

pub(crate) fn not_callable(objects: &Objects, path: &str) -> crate::Error {
    let names = objects.public_functions().into_iter().flatten().map(|(path, _)| path);
    let hint = crate::model::listing("; the model's functions are", names);
    if path.is_empty() {
        invalid!("the model itself cannot be called{hint}")
    } else {
        invalid!("{path:?} cannot be called{hint}")
    }
}

/// Whether the two are one object of one loaded model, by whichever paths.
impl PartialEq for Object {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id && Arc::ptr_eq(&self.session, &other.session)
    }
}

impl Eq for Object {}

impl Hash for Object {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Object").field(&self.path).finish()
    }
}

/// One of a model's variables. Its functions and its signatures see what is assigned to it.
#[derive(Clone, Debug)]
pub struct Variable {
    object: Object,
    spec: TensorSpec,
    is_trainable: bool,
}

impl Variable {
    /// TensorFlow's name for it, its type and its declared shape.
    pub fn spec(&self) -> &TensorSpec {
        &self.spec
    }

    /// As it was declared.
    pub fn is_trainable(&self) -> bool {
        self.is_trainable
    }

    /// Its present value.
    pub fn read(&self) -> Result<Tensor> {
        self.read_within(applied())
    }

    /// Gives it a value of its declared shape, which is converted as by [`Tensor::convert`].
    pub fn assign(&self, value: Tensor) -> Result<()> {
        self.assign_within(value, applied())
    }

    pub(crate) fn read_within(&self, outer: Budget) -> Result<Tensor> {
        let Object { session, objects, id, .. } = &self.object;
        session
            .call(outer, |context| session.runtime.read_variable(objects.variable_node(*id)?, context.budget))
            .map(Tensor)
    }

    pub(crate) fn assign_within(&self, value: Tensor, outer: Budget) -> Result<()> {
        let (Object { session, objects, id, .. }, value) = (&self.object, self.spec.accept(value)?);
        session.call(outer, |context| {
            session.runtime.assign_variable(objects.variable_node(*id)?, value, context.budget)
        })
    }
}
