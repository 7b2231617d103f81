//! Reading checkpoints.

use std::iter::zip;

use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_graph::Checkpoint;
use tensorkiln_tensor::{ByteString, DType};

use crate::{Call, Registry};

pub(crate) fn register(ops: &mut Registry) {
    ops.add("RestoreV2", restore);
}

fn restore(cx: &mut Call) -> Result<()> {
    let prefix = cx.input("prefix")?.to_scalar::<ByteString>()?;
    let (names, slices) = (cx.input_of_rank("tensor_names", 1)?, cx.input_of_rank("shape_and_slices", 1)?);
    let dtypes: Vec<DType> = cx.attr("dtypes")?;
    ensure!(
        names.len() == dtypes.len() && slices.len() == dtypes.len(),
        "there are {} names and {} slices for {} types",
        names.len(),
        slices.len(),
        dtypes.len()
    );
    let checkpoint = Checkpoint::named(&prefix, &cx.host.files, cx.budget)?;
    let read = |((name, slice), dtype): ((&ByteString, &ByteString), DType)| {
        let text = |bytes| str::from_utf8(bytes).map_err(|_| invalid!("{bytes:?} is not UTF-8"));
        let tensor = checkpoint.read_slice(text(name)?, text(slice)?)?;
        ensure!(tensor.dtype() == dtype, "the checkpoint's {name:?} is {}, not {dtype}", tensor.shape());
        Ok(tensor)
    };
    let tensors =
        zip(zip(names.as_slice()?, slices.as_slice()?), dtypes).map(read).collect::<Result<Vec<_>>>()?;
    cx.set_outputs("tensors", tensors)
}
