//! `tensorkiln._native`, the extension module of the Python package. Its types are in `python/tensorkiln/_native.pyi`.
#![cfg(feature = "extension")]

mod channel;
mod command;
mod device;
mod dlpack;
mod errors;
mod fork;
mod from_python;
mod interrupt;
mod jax;
mod model;
mod nest;
mod numpy_api;
mod object;
mod origin;
mod signature;
mod to_python;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::channel::Channel;
    #[pymodule_export]
    use crate::command::_run_command;
    #[pymodule_export]
    use crate::device::{DeviceTensor, devices, registered_ops};
    #[pymodule_export]
    use crate::jax::_pjrt_api;
    #[pymodule_export]
    use crate::model::{Model, load};
    #[pymodule_export]
    use crate::object::Node;
    #[pymodule_export]
    use crate::origin::_resume;
    #[pymodule_export]
    use crate::signature::{Signature, TensorSpec};

    #[pymodule_export]
    #[expect(non_upper_case_globals, reason = "Python's name for it")]
    const __version__: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init(module: &pyo3::Bound<pyo3::types::PyModule>) -> pyo3::PyResult<()> {
        crate::fork::register(module.py())
    }
}
