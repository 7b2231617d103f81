use std::any::{Any, TypeId};
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tensorkiln_error::Result;
use tensorkiln_graph::Node;

/// A handle to something mutable, such as a variable or a table. Handles to one object are equal.
#[derive(Clone)]
pub struct Resource(Arc<dyn Any + Send + Sync>);

impl Resource {
    pub fn new<T: Any + Send + Sync>(object: Arc<T>) -> Self {
        Self(object)
    }

    pub fn downcast<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.0.clone().downcast().ok()
    }

    pub fn is<T>(&self, object: &Arc<T>) -> bool {
        std::ptr::addr_eq(Arc::as_ptr(&self.0), Arc::as_ptr(object))
    }
}

impl PartialEq for Resource {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ResourceName {
    Shared {
        container: Vec<u8>,
        name: Vec<u8>,
    },
    /// Belongs to the node at this address. A graph keeps its nodes in place for as long as it lives.
    Private(usize),
    /// A new object each time.
    Anonymous,
}

impl ResourceName {
    /// The name that a node's `container` and `shared_name` give. With no shared name the resource goes by the
    /// node's name if `use_node_name`, and is private to the node otherwise.
    pub fn of(node: &Node, use_node_name: bool) -> Result<Self> {
        const ANONYMOUS: &[u8] = b"cd2c89b7-88b7-44c8-ad83-06c2a9158347";
        let text =
            |attr| Ok::<_, tensorkiln_error::Error>(node.attrs.optional::<&[u8]>(attr)?.unwrap_or_default());
        let container = text("container")?.to_vec();
        Ok(match text("shared_name")? {
            ANONYMOUS => Self::Anonymous,
            [] if use_node_name => Self::Shared { container, name: node.name.clone().into_bytes() },
            [] => Self::private(node),
            name => Self::Shared { container, name: name.to_vec() },
        })
    }

    pub fn private(node: &Node) -> Self {
        Self::Private(std::ptr::from_ref(node).addr())
    }
}

/// The resources of one loaded model. As in TensorFlow, each type has its own names.
#[derive(Default)]
pub struct Resources {
    by_name: Mutex<FxHashMap<(TypeId, ResourceName), Resource>>,
}

impl Resources {
    /// Those of one type, in no particular order.
    pub fn all<T: Any + Send + Sync>(&self) -> Vec<(ResourceName, Arc<T>)> {
        let by_name = self.by_name.lock();
        by_name
            .iter()
            .filter_map(|((_, name), resource)| Some((name.clone(), resource.downcast()?)))
            .collect()
    }

    pub fn get_or_create<T: Any + Send + Sync>(
        &self,
        name: ResourceName,
        create: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        if name == ResourceName::Anonymous {
            return create().map(Arc::new);
        }
        let key = (TypeId::of::<T>(), name);
        let mut by_name = self.by_name.lock();
        if let Some(object) = by_name.get(&key).and_then(Resource::downcast) {
            return Ok(object);
        }
        let object = Arc::new(create()?);
        by_name.insert(key, Resource::new(object.clone()));
        Ok(object)
    }
}
