//! The interfaces between the runtime and the back ends. Internal to Tensorkiln.
//!
//! A [`Device`] owns memory and compiles [`Program`]s. A [`DeviceTensor`] is an array in that memory, and a
//! [`ShapedBuffer`] a nested tuple of them. [`Channels`] carry tensors between running computations.
#![forbid(unsafe_code)]

mod backend;
mod channel;
mod device;
mod host;
mod interpreter;
mod name;
mod shaped_buffer;
mod tensor;

pub use backend::{Backend, Executable, Program, has_strings};
pub use channel::{ChannelEnd, Channels, Side};
pub use device::{Buffer, Compiled, Device, DeviceExecutable, Download, Event};
pub use host::HostDevice;
pub use interpreter::Interpreter;
pub use name::DeviceName;
pub use shaped_buffer::{ShapeIndex, ShapedBuffer};
pub use tensor::DeviceTensor;
