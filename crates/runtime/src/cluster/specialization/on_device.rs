//! Running code whose arrays are in a device's own memory. Variables stay on the host, and travel for each run.

use std::iter::zip;

use rustc_hash::FxHashMap;
use tk_bridge::{Argument, Array, Write};
use tk_device::{DeviceExecutable, DeviceTensor};
use tk_error::{Result, internal};
use tk_value::List;

use super::{Held, Sources, Specialization};
use crate::cluster::Cluster;
use crate::devices::{as_resident, moved_to};
use crate::frame::Frame;
use crate::plan::Run;

impl Specialization {
    pub(super) fn execute_on_device(
        &self,
        executable: &dyn DeviceExecutable,
        updated: &[usize],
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
            Argument::Variable(position) => DeviceTensor::upload(run.device, variables[*position].before()),
        };
        let arguments = self.lowered.arguments.iter().map(argument).collect::<Result<_>>()?;
        let mut results = executable.run(arguments, run.environment)?;
        // All arrive before any is stored, so a failed copy changes no variable.
        let values = results.release(&[1])?.into_arrays();
        let downloads = zip(updated, &values).map(|(&argument, value)| Ok((argument, value.download()?)));
        let mut updates: FxHashMap<_, _> = downloads.collect::<Result<_>>()?;
        for (used, held) in zip(&self.lowered.variables, variables) {
            if let Some(Write::InPlace(argument)) = used.write {
                let value =
                    updates.remove(&argument).ok_or_else(|| internal!("{results} lacks an update"))?;
                *held.writable() = Some(value);
            }
        }
        Ok(results.release(&[0])?.into_arrays())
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
            Array::Variable(_) | Array::Constant(_) => None,
        })
    }
}
