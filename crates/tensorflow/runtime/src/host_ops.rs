use std::sync::{Arc, LazyLock};

use tensorkiln_host::Registry;

/// Every op that runs on the host: TensorFlow's own, and those of the libraries that are known here.
pub fn host_ops() -> &'static Arc<Registry> {
    static ALL: LazyLock<Arc<Registry>> = LazyLock::new(|| {
        let mut ops = Registry::clone(Registry::standard());
        tensorkiln_forest::register(&mut ops);
        tensorkiln_text::register(&mut ops);
        Arc::new(ops)
    });
    &ALL
}
