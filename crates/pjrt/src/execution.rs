//! Runs a compiled module.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::iter::zip;

use tensorkiln_device::ShapedBuffer;
use tensorkiln_error::{ErrorKind, Result, ensure, invalid};
use tensorkiln_hlo::Context;
use tensorkiln_limits::Budget;
use tensorkiln_stablehlo::Port;
use tensorkiln_tensor::Tensor;

use crate::abi::{Elements, Handle, List, Opaque, Out, Versioned};
use crate::buffer::Buffer;
use crate::element::ElementType;
use crate::executable::Compiled;
use crate::status::Event;

#[repr(C)]
struct Options {
    send_and_receive_callbacks: [usize; 4],
    launch: c_int,
    not_to_donate: List<i64>,
}

/// Each reference is to the first entry of a list that has one for each device.
#[repr(C)]
pub(crate) struct Execute<'a> {
    compiled: Handle<Compiled>,
    options: &'a Versioned<Options>,
    arguments: Option<&'a Elements<Handle<Buffer>>>,
    devices: usize,
    argument_count: usize,
    results: Option<&'a mut Elements<Handle<Buffer>>>,
    done: Option<&'a mut Out<Handle<Event>>>,
    device: Opaque,
}

pub(crate) fn execute(request: &mut Execute) -> Result<()> {
    let (1, Some(arguments), Some(results)) = (request.devices, request.arguments, &mut request.results)
    else {
        return Err(invalid!("Tensorkiln has one device, so it cannot run on {}", request.devices));
    };
    let compiled = request.compiled.get()?;
    // SAFETY: the caller gave that many arguments, and has room for as many results as we told it there are.
    let (arguments, slots) =
        unsafe { (arguments.get(request.argument_count), results.room(compiled.results.len())) };
    let mut arguments = compiled.bind(arguments, request.options.fields().not_to_donate.get())?;
    let mut outcome = match compiled.run(&mut arguments) {
        // The host raises its own exception once the call has returned, which an error from here would get ahead of.
        Err(error) if error.kind() == ErrorKind::Interrupted => Err(error),
        outcome => Ok(outcome?),
    };
    let mut positions = 0..;
    for (slot, array_type) in zip(slots, &compiled.results) {
        let contents = match &mut outcome {
            Ok(_) if array_type.element == ElementType::TOKEN => {
                ElementType::TOKEN.stored(&[]).and_then(Tensor::zeros)
            }
            Ok(arrays) => {
                arrays.release(positions.next().expect("it has no end")).and_then(|it| it.download())
            }
            Err(error) => Err(error.clone()),
        };
        slot.write(Buffer::handle(array_type.clone(), contents));
    }
    // An interrupted run is reported once. JAX keeps this event, and would report it again at exit.
    request.done.iter_mut().for_each(|done| _ = done.write(Event::success()));
    Ok(())
}

impl Compiled {
    /// Donated buffers are deleted, so that their memory is the run's alone unless something else holds it too.
    fn bind(&self, buffers: &[Handle<Buffer>], not_to_donate: &[i64]) -> Result<ShapedBuffer> {
        let (expected, given) = (self.parameters.len(), buffers.len());
        ensure!(expected == given, "the executable takes {expected} arguments, not {given}");
        let mut arguments = ShapedBuffer::default();
        for (position, (buffer, port)) in zip(buffers, &self.parameters).enumerate() {
            if let Port::Array(shape, _) = port {
                let tensor = buffer.get()?.tensor()?;
                ensure!(
                    tensor.shape() == shape,
                    "argument {position} must be {shape}, not {}",
                    tensor.shape()
                );
                arguments.push(tensor.into());
            }
        }
        for &position in self.donated.iter().filter(|&&position| !not_to_donate.contains(&(position as i64)))
        {
            buffers[position].get()?.delete();
        }
        Ok(arguments)
    }

    fn run(&self, arguments: &mut ShapedBuffer) -> Result<ShapedBuffer> {
        let (budget, exchange) = (Budget::default().within(&self.limits), self.callbacks.exchange());
        let context = Context {
            connection: Some(&exchange),
            observer: self.profile.as_ref().map(|profile| profile as _),
            ..Context::new(&budget)
        };
        let results = self.executable.run(arguments, &context)?;
        if let (Some(profile), Some(listing)) = (&self.profile, self.executable.listing()) {
            profile.write(listing)?;
        }
        Ok(results)
    }
}
