//! Reading and writing checkpoints, where the model may.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::{Itertools, izip};
use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_graph::{
    Checkpoint, DataType, Merging, SingleFile, join_slices, merge_checkpoints, write_checkpoint,
};
use tensorkiln_tensor::{ByteString, Tensor};
use tensorkiln_value::Value;

use crate::{Call, Registry};

pub(crate) fn register(ops: &mut Registry) {
    ops.add("RestoreV2", restore);
    ops.add("SaveV2", save);
    ops.add("MergeV2Checkpoints", merge);
    ops.add("Restore", |cx| restore_from_file(cx, &ByteString::new()));
    ops.add("RestoreSlice", |cx| restore_from_file(cx, &one(cx, "shape_and_slice")?));
    ops.add("Save", |cx| save_to_file(cx, None));
    ops.add("SaveSlices", |cx| save_to_file(cx, Some("shapes_and_slices")));
    ops.add("ShardedFilename", |cx| sharded_name(cx, &format!("{:05}", cx.int("shard")?)));
    ops.add("ShardedFilespec", |cx| sharded_name(cx, "?????"));
}

/// A stored variant, such as an iterator's position. Only TensorFlow's own kernels could read it.
struct Unread;

/// An input that holds one string, whatever its rank.
fn one(cx: &Call, name: &str) -> Result<ByteString> {
    cx.input(name)?.to_scalar()
}

fn text(bytes: &ByteString) -> Result<&str> {
    str::from_utf8(bytes).map_err(|_| invalid!("{bytes:?} is not UTF-8"))
}

fn with_type(tensor: Tensor, name: &ByteString, dtype: DataType) -> Result<Value> {
    ensure!(dtype == tensor.dtype().into(), "the checkpoint's {name:?} is {}, not {dtype}", tensor.shape());
    Ok(tensor.into())
}

fn restore(cx: &mut Call) -> Result<()> {
    let (names, slices) = (cx.input_of_rank("tensor_names", 1)?, cx.input_of_rank("shape_and_slices", 1)?);
    let dtypes: Vec<DataType> = cx.attr("dtypes")?;
    ensure!(
        names.len() == dtypes.len() && slices.len() == dtypes.len(),
        "there are {} names and {} slices for {} types",
        names.len(),
        slices.len(),
        dtypes.len()
    );
    let checkpoint = Checkpoint::named(&one(cx, "prefix")?, &cx.host.files, cx.budget)?;
    let (names, slices) = (names.as_slice()?, slices.as_slice()?);
    let readable = izip!(names, slices, &dtypes).filter(|(.., dtype)| **dtype != DataType::Variant);
    let wanted: Vec<_> =
        readable.map(|(name, slice, _)| Ok((text(name)?, text(slice)?))).collect::<Result<_>>()?;
    let mut read = checkpoint.read_slices(&wanted)?.into_iter();
    let value = |(name, dtype)| match dtype {
        DataType::Variant => Ok(Value::Variant(Arc::new(Unread))),
        _ => with_type(read.next().expect("each was read"), name, dtype),
    };
    let tensors: Vec<_> = izip!(names, dtypes).map(value).try_collect()?;
    cx.set_outputs("tensors", tensors)
}

fn restore_from_file(cx: &mut Call, slice: &ByteString) -> Result<()> {
    let (file, name) =
        (SingleFile::named(&one(cx, "file_pattern")?, &cx.host.files)?, one(cx, "tensor_name")?);
    cx.output(with_type(file.read_slice(text(&name)?, text(slice)?, cx.budget)?, &name, cx.attr("dt")?)?)
}

/// What a node saves under each name. `slices` and `tensors` name its inputs.
fn slices_by_name(
    cx: &Call,
    slices: Option<&str>,
    tensors: &str,
) -> Result<BTreeMap<String, Vec<(String, Tensor)>>> {
    let (names, tensors) = (cx.input("tensor_names")?, cx.inputs(tensors)?);
    let slices = slices
        .map_or_else(|| Ok(Tensor::vector(vec![ByteString::new(); tensors.len()])), |it| cx.input(it))?;
    ensure!(
        names.len() == tensors.len() && slices.len() == tensors.len(),
        "there are {} names and {} slices for {} tensors",
        names.len(),
        slices.len(),
        tensors.len()
    );
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for (name, slice, tensor) in izip!(names.as_slice()?, slices.as_slice()?, tensors) {
        by_name.entry(text(name)?.to_owned()).or_default().push((text(slice)?.to_owned(), tensor));
    }
    Ok(by_name)
}

/// Each tensor whole, by its name.
fn whole_tensors(cx: &Call, slices: Option<&str>, tensors: &str) -> Result<BTreeMap<String, Tensor>> {
    let whole = |(name, slices): (String, Vec<_>)| match join_slices(&slices) {
        Ok(tensor) => Ok((name, tensor)),
        Err(error) => Err(error.context(format_args!("cannot save {name:?}"))),
    };
    slices_by_name(cx, slices, tensors)?.into_iter().map(whole).collect()
}

fn save(cx: &mut Call) -> Result<()> {
    let tensors = whole_tensors(cx, Some("shape_and_slices"), "tensors")?;
    write_checkpoint(&cx.host.files.place_to_write(&one(cx, "prefix")?)?, &tensors, cx.budget)
}

fn save_to_file(cx: &mut Call, slices: Option<&str>) -> Result<()> {
    let tensors = whole_tensors(cx, slices, "data")?;
    SingleFile::write(&cx.host.files.place_to_write(&one(cx, "filename")?)?, &tensors)
}

fn merge(cx: &mut Call) -> Result<()> {
    let (parts, whole) =
        (cx.input_of_rank("checkpoint_prefixes", 1)?, cx.scalar::<ByteString>("destination_prefix")?);
    let merging = Merging {
        may_lack_parts: cx.attr("allow_missing_files")?,
        removes_folders: cx.attr("delete_old_dirs")?,
    };
    merge_checkpoints(parts.as_slice()?, &whole, merging, &cx.host.files, cx.budget)
}

fn sharded_name(cx: &mut Call, shard: &str) -> Result<()> {
    let ending = format!("-{shard}-of-{:05}", cx.int("num_shards")?);
    cx.output(Tensor::scalar(ByteString::from(
        [&cx.scalar::<ByteString>("basename")?, ending.as_bytes()].concat(),
    )))
}
