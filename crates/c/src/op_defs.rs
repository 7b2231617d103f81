//! The definitions of ops, as protocol buffers.

use bytes::Bytes;
use itertools::Itertools;
use prost::Message;
use tensorkiln::unstable::graphs::{ArgDef, ArgType, Attr, AttrDef, OpDef, PartialShape, encode_literal};

use crate::abi::Text;
use crate::buffer::Buffer;
use crate::graph::Handle;
use crate::proto::{self, AttrValue, List, TensorShape, Value, decode};
use crate::status::{Outcome, Result, failure, report};

#[unsafe(no_mangle)]
extern "C" fn TF_GetAllOpList() -> Option<Box<Buffer>> {
    report(None, || {
        let op = OpDef::names().filter_map(OpDef::lookup).map(|def| op_def(&def)).try_collect()?;
        Buffer::holding(&proto::OpList { op }.encode_to_vec())
    })
}

#[unsafe(no_mangle)]
extern "C" fn TF_GraphGetOpDef(graph: &Handle, name: Text, encoded: &mut Buffer, status: Outcome) {
    report(status, || {
        let name = name.get();
        for function in &graph.read().def.library.function {
            let (function_name, signature) = signature_of(function)?;
            if function_name == name {
                return encoded.set(&signature);
            }
        }
        let def =
            OpDef::lookup(&name).ok_or_else(|| failure!(NotFound, "Op type not registered '{name}'"))?;
        encoded.set(&op_def(&def)?.encode_to_vec())
    });
}

/// A function's name, and its serialised `OpDef`.
pub fn signature_of(function: &Bytes) -> Result<(String, Bytes)> {
    let signature = decode::<proto::FunctionDef>(function.clone(), "FunctionDef")?.signature;
    // The name is the first field, as it is in a `StringValue`.
    Ok((decode(signature.clone(), "OpDef")?, signature))
}

fn op_def(def: &OpDef) -> Result<proto::OpDef> {
    Ok(proto::OpDef {
        name: def.name.clone(),
        input_arg: def.inputs.iter().map(arg_def).collect(),
        output_arg: def.outputs.iter().map(arg_def).collect(),
        attr: def.attrs.iter().map(attr_def).try_collect()?,
        is_stateful: def.is_stateful,
    })
}

fn arg_def(arg: &ArgDef) -> proto::ArgDef {
    let (name, number_attr) = (arg.name.clone(), arg.number_attr.clone().unwrap_or_default());
    let def = proto::ArgDef { name, number_attr, is_ref: arg.is_ref, ..Default::default() };
    match arg.ty.clone() {
        ArgType::Fixed(dtype) => proto::ArgDef { dtype: dtype.number(), ..def },
        ArgType::Attr(type_attr) => proto::ArgDef { type_attr, ..def },
        ArgType::ListAttr(type_list_attr) => proto::ArgDef { type_list_attr, ..def },
    }
}

fn attr_def(attr: &AttrDef) -> Result<proto::AttrDef> {
    let kind = format!("{:?}", attr.kind).to_lowercase();
    let allowed = (!attr.allowed.is_empty()).then(|| Attr::List(attr.allowed[..].into()));
    Ok(proto::AttrDef {
        name: attr.name.clone(),
        kind: if attr.is_list { format!("list({kind})") } else { kind },
        default_value: attr.default.as_ref().map(attr_value).transpose()?,
        has_minimum: attr.minimum.is_some(),
        minimum: attr.minimum.unwrap_or(0),
        allowed_values: allowed.as_ref().map(attr_value).transpose()?,
    })
}

/// For a value in an op's definition, where a function has no attrs of its own.
pub fn attr_value(attr: &Attr) -> Result<AttrValue> {
    let value = match attr {
        Attr::Int(x) => Value::Int(*x),
        Attr::Float(x) => Value::Float(*x),
        Attr::Bool(x) => Value::Bool(*x),
        Attr::String(x) => Value::String(x.clone()),
        Attr::Type(x) => Value::Type(x.number()),
        Attr::Shape(x) => Value::Shape(tensor_shape(x)),
        Attr::Tensor(x) => Value::Tensor(encode_literal(x)?.into()),
        Attr::Func(x) => Value::Func(x.name.encode_to_vec().into()),
        Attr::List(items) => {
            let mut list = Box::<List>::default();
            for item in items.iter() {
                match attr_value(item)?.value {
                    Some(Value::Int(x)) => list.ints.push(x),
                    Some(Value::Float(x)) => list.floats.push(x),
                    Some(Value::Bool(x)) => list.bools.push(x),
                    Some(Value::String(x)) => list.strings.push(x),
                    Some(Value::Type(x)) => list.types.push(x),
                    Some(Value::Shape(x)) => list.shapes.push(x),
                    Some(Value::Tensor(x)) => list.tensors.push(x),
                    Some(Value::Func(x)) => list.funcs.push(x),
                    _ => return Err(failure!(Internal, "a list of attrs holds {item}")),
                }
            }
            Value::List(list)
        }
    };
    Ok(AttrValue { value: Some(value) })
}

pub fn tensor_shape(shape: &PartialShape) -> TensorShape {
    let dims = shape.dims().unwrap_or_default().iter().map(|size| size.map_or(-1, |size| size as i64));
    TensorShape { dims: dims.collect(), unknown_rank: shape.dims().is_none() }
}
