//! Reads an operation's attrs.

use std::ffi::c_int;

use itertools::Itertools;
use prost::Message;
use tensorkiln::unstable::errors::ensure;
use tensorkiln::unstable::graphs::AttrKind;

use crate::abi::{Text, fill};
use crate::buffer::Buffer;
use crate::operation::Operation;
use crate::proto::{AttrValue, List, Value};
use crate::status::{Code, Failure, Outcome, Result, failure, report};
use crate::tensor::Tensor;

#[derive(Clone, Copy, Default)]
#[repr(C)]
enum AttrType {
    #[default]
    String,
    Int,
    Float,
    Bool,
    Type,
    Shape,
    Tensor,
    Placeholder,
    Func,
}

#[derive(Default)]
#[repr(C)]
struct Metadata {
    is_list: bool,
    list_size: i64,
    kind: AttrType,
    /// The bytes of strings or the axes of shapes, or else -1.
    total_size: i64,
}

impl Operation {
    /// TensorFlow's functions differ in the code that they give if the attr is `missing`.
    fn attr(&self, name: Text, missing: Code) -> Result<&AttrValue> {
        let name = name.get();
        let absent =
            || Failure { code: missing, message: format!("{} has no attr named '{name}'", self.node) };
        self.def.attr.get(&*name).ok_or_else(absent)
    }

    fn list(&self, name: Text, missing: Code) -> Result<&List> {
        Ok(typed!(self, name, missing, List))
    }
}

/// The value of an attr, which must be of this variant.
macro_rules! typed {
    ($operation:expr, $name:expr, $missing:expr, $variant:ident) => {
        match &$operation.attr($name, $missing)?.value {
            Some(Value::$variant(value)) => value,
            _ => {
                let (name, node, kind) = ($name.get(), &$operation.node, stringify!($variant).to_lowercase());
                return Err(failure!(InvalidArgument, "attr '{name}' of {node} is no {kind}"));
            }
        }
    };
}
use typed;

#[unsafe(no_mangle)]
extern "C" fn TF_OperationGetNumAttrs(operation: &Operation) -> c_int {
    operation.def.attr.len() as c_int
}

fn name_at(operation: &Operation, index: c_int) -> Option<&String> {
    operation.def.attr.keys().nth(index.try_into().ok()?)
}

#[unsafe(no_mangle)]
extern "C" fn TF_OperationGetAttrNameLength(operation: &Operation, index: c_int) -> c_int {
    name_at(operation, index).map_or(-1, |name| name.len() as c_int)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TF_OperationGetAttrName(
    operation: &Operation,
    index: c_int,
    name: *mut u8,
    status: Outcome,
) {
    let absent = || failure!(OutOfRange, "{} has no attr at index {index}", operation.node);
    if let Some(found) = report(status, || name_at(operation, index).ok_or_else(absent)) {
        // SAFETY: the header asks for room for the whole name.
        unsafe { fill(name, found.len(), found.bytes()) };
    }
}

#[unsafe(no_mangle)]
extern "C" fn TF_OperationGetAttrMetadata(operation: &Operation, name: Text, status: Outcome) -> Metadata {
    let describe = || {
        let (kind, size) = match &operation.attr(name, Code::InvalidArgument)?.value {
            Some(Value::List(list)) => return describe_list(operation, &name.get(), list),
            Some(Value::String(text)) => (AttrType::String, Some(text.len())),
            Some(Value::Int(_)) => (AttrType::Int, None),
            Some(Value::Float(_)) => (AttrType::Float, None),
            Some(Value::Bool(_)) => (AttrType::Bool, None),
            Some(Value::Type(_)) => (AttrType::Type, None),
            Some(Value::Shape(shape)) => (AttrType::Shape, shape.known().map(<[_]>::len)),
            Some(Value::Tensor(_)) => (AttrType::Tensor, None),
            Some(Value::Placeholder(_)) => (AttrType::Placeholder, None),
            Some(Value::Func(_)) => (AttrType::Func, None),
            None => return Err(failure!(InvalidArgument, "attr '{}' has no value", name.get())),
        };
        Ok(Metadata { is_list: false, list_size: -1, kind, total_size: size.map_or(-1, |size| size as i64) })
    };
    report(status, describe).unwrap_or_default()
}

fn describe_list(operation: &Operation, name: &str, list: &List) -> Result<Metadata> {
    let text_bytes: usize = list.strings.iter().map(|text| text.len()).sum();
    let axes: usize = list.shapes.iter().map(|shape| shape.dims.len()).sum();
    let kinds = [
        (AttrKind::String, AttrType::String, list.strings.len(), text_bytes as i64),
        (AttrKind::Int, AttrType::Int, list.ints.len(), -1),
        (AttrKind::Float, AttrType::Float, list.floats.len(), -1),
        (AttrKind::Bool, AttrType::Bool, list.bools.len(), -1),
        (AttrKind::Type, AttrType::Type, list.types.len(), -1),
        (AttrKind::Shape, AttrType::Shape, list.shapes.len(), axes as i64),
        (AttrKind::Tensor, AttrType::Tensor, list.tensors.len(), -1),
        (AttrKind::Func, AttrType::Func, list.funcs.len(), -1),
    ];
    if let Some(&(_, kind, count, total_size)) = kinds.iter().find(|(_, _, count, _)| *count > 0) {
        return Ok(Metadata { is_list: true, list_size: count as i64, kind, total_size });
    }
    // Only the op's definition knows what an empty list is a list of.
    let declared = operation.node.def().ok().and_then(|def| def.attr(name)).map(|attr| attr.kind);
    let kind = kinds.iter().find(|(kind, ..)| Some(*kind) == declared).map(|&(_, kind, ..)| kind);
    Ok(Metadata { is_list: true, list_size: 0, kind: kind.unwrap_or_default(), total_size: -1 })
}

#[unsafe(no_mangle)]
extern "C" fn TF_OperationGetAttrValueProto(
    operation: &Operation,
    name: Text,
    to: &mut Buffer,
    status: Outcome,
) {
    report(status, || to.set(&operation.attr(name, Code::InvalidArgument)?.encode_to_vec()));
}

/// The functions for a type that C has too: one for a value, and one for a list.
macro_rules! plain {
    ($($one:ident, $many:ident, $variant:ident, $field:ident, $type:ty;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $one(operation: &Operation, name: Text, to: *mut $type, status: Outcome) {
            let value = report(status, || Ok(*typed!(operation, name, Code::NotFound, $variant)));
            // SAFETY: the header's promise.
            unsafe { fill(to, 1, value) };
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $many(operation: &Operation, name: Text, to: *mut $type, room: c_int, status: Outcome) {
            if let Some(list) = report(status, || operation.list(name, Code::InvalidArgument)) {
                // SAFETY: the header's promise.
                unsafe { fill(to, room, list.$field.iter().copied()) };
            }
        }
    )*};
}

plain! {
    TF_OperationGetAttrInt, TF_OperationGetAttrIntList, Int, ints, i64;
    TF_OperationGetAttrFloat, TF_OperationGetAttrFloatList, Float, floats, f32;
    TF_OperationGetAttrBool, TF_OperationGetAttrBoolList, Bool, bools, bool;
    TF_OperationGetAttrType, TF_OperationGetAttrTypeList, Type, types, c_int;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TF_OperationGetAttrString(
    operation: &Operation,
    name: Text,
    to: *mut u8,
    room: usize,
    status: Outcome,
) {
    if let Some(text) = report(status, || Ok(typed!(operation, name, Code::InvalidArgument, String))) {
        // SAFETY: the header's promise.
        unsafe { fill(to, room, text.iter().copied()) };
    }
}

/// Copies the parts one after another into `storage`, and says in `starts` where each lies.
///
/// # Safety
/// `storage` has room for `room` values, and `starts` for an address for each part.
unsafe fn pack<T: Copy>(parts: &[&[T]], starts: *mut *mut T, storage: *mut T, room: usize) -> Result<()> {
    let needed: usize = parts.iter().map(|part| part.len()).sum();
    ensure!(needed <= room, "the list needs storage for {needed} items, but there is room for {room}");
    let places =
        parts.iter().scan(storage, |next, part| Some(std::mem::replace(next, next.wrapping_add(part.len()))));
    // SAFETY: the caller's promise.
    unsafe {
        fill(starts, parts.len(), places);
        fill(storage, room, parts.concat());
    }
    Ok(())
}

fn first<T>(items: &[T], room: c_int) -> &[T] {
    &items[..items.len().min(room.max(0) as usize)]
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TF_OperationGetAttrStringList(
    operation: &Operation,
    name: Text,
    starts: *mut *mut u8,
    lengths: *mut usize,
    room: c_int,
    storage: *mut u8,
    storage_size: usize,
    status: Outcome,
) {
    report(status, || {
        let strings = first(&operation.list(name, Code::InvalidArgument)?.strings, room);
        // SAFETY: the header's promise.
        unsafe {
            fill(lengths, room, strings.iter().map(|text| text.len()));
            pack(&strings.iter().map(|text| &text[..]).collect_vec(), starts, storage, storage_size)
        }
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TF_OperationGetAttrShape(
    operation: &Operation,
    name: Text,
    dims: *mut i64,
    room: c_int,
    status: Outcome,
) {
    if let Some(shape) = report(status, || Ok(typed!(operation, name, Code::NotFound, Shape))) {
        // SAFETY: the header's promise.
        unsafe { fill(dims, room, shape.dims.iter().copied()) };
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TF_OperationGetAttrShapeList(
    operation: &Operation,
    name: Text,
    starts: *mut *mut i64,
    ranks: *mut c_int,
    room: c_int,
    storage: *mut i64,
    storage_size: c_int,
    status: Outcome,
) {
    report(status, || {
        let shapes = first(&operation.list(name, Code::NotFound)?.shapes, room);
        let dims = shapes.iter().map(|shape| &shape.dims[..]).collect_vec();
        // SAFETY: the header's promise.
        unsafe {
            fill(
                ranks,
                room,
                shapes.iter().map(|shape| shape.known().map_or(-1, |dims| dims.len() as c_int)),
            );
            pack(&dims, starts, storage, storage_size.max(0) as usize)
        }
    });
}

#[unsafe(no_mangle)]
extern "C" fn TF_OperationGetAttrTensorShapeProto(
    operation: &Operation,
    name: Text,
    to: &mut Buffer,
    status: Outcome,
) {
    report(status, || to.set(&typed!(operation, name, Code::InvalidArgument, Shape).encode_to_vec()));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TF_OperationGetAttrTensorShapeProtoList(
    operation: &Operation,
    name: Text,
    to: *mut Box<Buffer>,
    room: c_int,
    status: Outcome,
) {
    let buffers = report(status, || {
        let shapes = first(&operation.list(name, Code::InvalidArgument)?.shapes, room);
        shapes.iter().map(|shape| Buffer::holding(&shape.encode_to_vec())).collect::<Result<Vec<_>>>()
    });
    // SAFETY: the header's promise.
    unsafe { fill(to, room, buffers.unwrap_or_default()) };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TF_OperationGetAttrTensor(
    operation: &Operation,
    name: Text,
    to: *mut Option<Box<Tensor>>,
    status: Outcome,
) {
    let tensor =
        report(status, || Tensor::from_proto(typed!(operation, name, Code::NotFound, Tensor).clone()));
    // SAFETY: the header's promise.
    unsafe { fill(to, 1, [tensor]) };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TF_OperationGetAttrTensorList(
    operation: &Operation,
    name: Text,
    to: *mut Box<Tensor>,
    room: c_int,
    status: Outcome,
) {
    let tensors = report(status, || {
        let protos = first(&operation.list(name, Code::NotFound)?.tensors, room);
        protos.iter().cloned().map(Tensor::from_proto).collect::<Result<Vec<_>>>()
    });
    // SAFETY: the header's promise.
    unsafe { fill(to, room, tensors.unwrap_or_default()) };
}
