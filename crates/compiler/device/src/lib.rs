//! The interfaces between the runtime and the back ends. Internal to Tensorkiln.
//!
//! A [`Device`] compiles programs into [`Executable`]s, and works in the host's memory or in a [`Memory`] of its own.
//! A [`DeviceTensor`] is an array in either, and every executable takes and gives a [`ShapedBuffer`] of them.
//! [`Channels`] carry tensors between running computations.
#![forbid(unsafe_code)]

mod channel;
mod device;
mod executable;
mod interpreter;
mod memory;
mod name;
mod shaped_buffer;
mod tensor;
mod virtual_device;

pub use channel::{ChannelEnd, Channels, Side};
pub use device::Device;
pub use executable::{Executable, Interface};
pub use interpreter::{Interpreted, Interpreter, has_strings};
pub use memory::{Buffer, Download, Event, Memory};
pub use name::DeviceName;
pub use shaped_buffer::ShapedBuffer;
pub use tensor::DeviceTensor;
pub use virtual_device::VirtualDevice;
