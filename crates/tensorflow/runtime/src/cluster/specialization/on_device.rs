//! Running code whose arrays are in a device's own memory.

use tensorkiln_bridge::{Argument, Array};
use tensorkiln_device::{DeviceExecutable, DeviceTensor, ShapedBuffer};
use tensorkiln_error::Result;
use tensorkiln_value::List;

use super::{Held, Sources, Specialization};
use crate::cluster::Cluster;
use crate::devices::{as_resident, moved_to, resident};
use crate::frame::Frame;
use crate::plan::Run;

impl Specialization {
    pub(super) fn execute_on_device(
        &self,
        executable: &dyn DeviceExecutable,
        cluster: &Cluster,
        frame: &Frame,
        variables: &mut [Held],
        run: Run,
    ) -> Result<Vec<DeviceTensor>> {
        let input = |position: usize| &frame.get(cluster.inputs[position].1).value;
        let argument = |argument: &Argument| match argument {
            Argument::Input(position) => moved_to(run.device, input(*position)),
            Argument::Stacked(position, shape) => DeviceTensor::upload(
                run.device,
                &List::stack(&input(*position).as_list()?.items, shape.clone())?,
            ),
            Argument::Variable(position) => moved_to(run.device, variables[*position].before()),
        };
        let mut arguments: ShapedBuffer =
            self.lowered.arguments.iter().map(argument).collect::<Result<_>>()?;
        for (position, _, is_forwarded) in self.donated() {
            *variables[position].writable() = None;
            variables[position].value.take_if(|_| !is_forwarded);
        }
        let results = executable.run(&mut arguments, run.environment);
        let arguments = arguments.into_arrays();
        for (position, argument, _) in self.donated() {
            *variables[position].writable() = Some(resident(arguments[argument].clone()));
        }
        Ok(results?.into_arrays())
    }

    /// Moves the variables that the code takes to its device, where they then stay. All must be locked.
    pub(super) fn move_variables(&self, variables: &mut [Held], run: Run) -> Result<()> {
        for argument in &self.lowered.arguments {
            let &Argument::Variable(position) = argument else { continue };
            let held = &mut variables[position];
            if !as_resident(held.before()).is_some_and(|tensor| tensor.is_on(run.device)) {
                let copy = moved_to(run.device, held.before())?;
                // The variable keeps its old copy until the new one is known to be whole.
                copy.wait()?;
                let copy = held.value.insert(resident(copy));
                held.lock.iter_mut().for_each(|lock| lock.relocate(copy.clone()));
            }
        }
        Ok(())
    }
}

impl Sources<'_> {
    /// The array where it is, if that is on a device.
    pub(super) fn on_device(&self, array: &Array, frame: &Frame) -> Result<Option<DeviceTensor>> {
        Ok(match array {
            Array::Result(number) => self.device_results.get(*number).cloned(),
            Array::Input(position) => {
                as_resident(&frame.get(self.cluster.inputs[*position].1).value).cloned()
            }
            Array::Reshaped(source, shape) => {
                self.on_device(source, frame)?.map(|tensor| tensor.reshaped(shape.dims())).transpose()?
            }
            Array::Variable(position) => as_resident(self.variables[*position].before()).cloned(),
            Array::Constant(_) => None,
        })
    }
}
