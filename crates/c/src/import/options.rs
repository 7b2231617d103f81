//! `TF_ImportGraphDefOptions` and `TF_ImportGraphDefResults`.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char, c_int};

use crate::abi::Text;
use crate::operation::{Endpoint, Operation};

/// The index that stands for a control edge.
pub const CONTROL: c_int = -1;

#[derive(Default)]
pub struct Options {
    pub prefix: String,
    pub default_device: String,
    pub uniquifies_names: bool,
    pub uniquifies_prefix: bool,
    /// Outputs in the `GraphDef`, with those of the graph that take their place.
    pub mappings: BTreeMap<(String, c_int), Endpoint>,
    pub dependencies: Vec<Endpoint>,
    pub returned_outputs: Vec<(String, c_int)>,
    pub returned_operations: Vec<String>,
}

#[derive(Default)]
pub struct Results {
    pub outputs: Vec<Endpoint>,
    pub operations: Vec<*const Operation>,
    missing_names: Vec<CString>,
    missing_addresses: Vec<*const c_char>,
    missing_indices: Vec<c_int>,
}

impl Results {
    /// Notes a mapping from something that the `GraphDef` does not have.
    pub fn add_missing(&mut self, name: CString, index: c_int) {
        self.missing_addresses.push(self.missing_names.push_mut(name).as_ptr());
        self.missing_indices.push(index);
    }
}

#[unsafe(no_mangle)]
extern "C" fn TF_NewImportGraphDefOptions() -> Box<Options> {
    Box::default()
}

#[unsafe(no_mangle)]
extern "C" fn TF_DeleteImportGraphDefOptions(_: Option<Box<Options>>) {}

#[unsafe(no_mangle)]
extern "C" fn TF_ImportGraphDefOptionsSetPrefix(options: &mut Options, prefix: Text) {
    options.prefix = prefix.get().into();
}

#[unsafe(no_mangle)]
extern "C" fn TF_ImportGraphDefOptionsSetDefaultDevice(options: &mut Options, device: Text) {
    options.default_device = device.get().into();
}

#[unsafe(no_mangle)]
extern "C" fn TF_ImportGraphDefOptionsSetUniquifyNames(options: &mut Options, is_on: u8) {
    options.uniquifies_names = is_on != 0;
}

#[unsafe(no_mangle)]
extern "C" fn TF_ImportGraphDefOptionsSetUniquifyPrefix(options: &mut Options, is_on: u8) {
    options.uniquifies_prefix = is_on != 0;
}

#[unsafe(no_mangle)]
extern "C" fn TF_ImportGraphDefOptionsAddInputMapping(
    options: &mut Options,
    name: Text,
    index: c_int,
    to: Endpoint,
) {
    options.mappings.insert((name.get().into(), index), to);
}

#[unsafe(no_mangle)]
extern "C" fn TF_ImportGraphDefOptionsRemapControlDependency(
    options: &mut Options,
    name: Text,
    to: Option<&Operation>,
) {
    options.mappings.insert((name.get().into(), CONTROL), Endpoint::new(to, CONTROL));
}

#[unsafe(no_mangle)]
extern "C" fn TF_ImportGraphDefOptionsAddControlDependency(options: &mut Options, on: Option<&Operation>) {
    options.dependencies.push(Endpoint::new(on, CONTROL));
}

#[unsafe(no_mangle)]
extern "C" fn TF_ImportGraphDefOptionsAddReturnOutput(options: &mut Options, name: Text, index: c_int) {
    options.returned_outputs.push((name.get().into(), index));
}

#[unsafe(no_mangle)]
extern "C" fn TF_ImportGraphDefOptionsNumReturnOutputs(options: &Options) -> c_int {
    options.returned_outputs.len() as c_int
}

#[unsafe(no_mangle)]
extern "C" fn TF_ImportGraphDefOptionsAddReturnOperation(options: &mut Options, name: Text) {
    options.returned_operations.push(name.get().into());
}

#[unsafe(no_mangle)]
extern "C" fn TF_ImportGraphDefOptionsNumReturnOperations(options: &Options) -> c_int {
    options.returned_operations.len() as c_int
}

#[unsafe(no_mangle)]
extern "C" fn TF_DeleteImportGraphDefResults(_: Option<Box<Results>>) {}

/// A result that is written through a pointer.
type Out<'a, T> = &'a mut std::mem::MaybeUninit<T>;

#[unsafe(no_mangle)]
extern "C" fn TF_ImportGraphDefResultsReturnOutputs(
    results: &mut Results,
    count: Out<c_int>,
    outputs: Out<*mut Endpoint>,
) {
    count.write(results.outputs.len() as c_int);
    outputs.write(results.outputs.as_mut_ptr());
}

#[unsafe(no_mangle)]
extern "C" fn TF_ImportGraphDefResultsReturnOperations(
    results: &mut Results,
    count: Out<c_int>,
    operations: Out<*mut *const Operation>,
) {
    count.write(results.operations.len() as c_int);
    operations.write(results.operations.as_mut_ptr());
}

#[unsafe(no_mangle)]
extern "C" fn TF_ImportGraphDefResultsMissingUnusedInputMappings(
    results: &mut Results,
    count: Out<c_int>,
    names: Out<*mut *const c_char>,
    indices: Out<*mut c_int>,
) {
    count.write(results.missing_names.len() as c_int);
    names.write(results.missing_addresses.as_mut_ptr());
    indices.write(results.missing_indices.as_mut_ptr());
}
