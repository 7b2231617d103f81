//! Parsing `tf.Example`.

use tensorkiln_error::Result;
use tensorkiln_tensor::ByteString;

use super::features::{Batch, Request, input_keys, paired};
use crate::{Call, Registry};

pub(super) fn register(ops: &mut Registry) {
    ops.add("ParseExample", |cx| {
        let batch = Batch::new(cx.input_of_rank("serialized", 1)?, Some(cx.input("names")?))?;
        cx.set_all(request(cx, |name| input_keys(cx, name))?.parse(&batch, false, cx.budget)?)
    });
    ops.add("ParseExampleV2", |cx| {
        let batch = Batch::new(cx.input("serialized")?, Some(cx.input("names")?))?;
        let types = paired(cx.attr("ragged_value_types")?, cx.attr("ragged_split_types")?)?;
        let ragged = paired(input_keys(cx, "ragged_keys")?, types)?;
        cx.set_all(
            Request { ragged, ..request(cx, |name| input_keys(cx, name))? }
                .parse(&batch, false, cx.budget)?,
        )
    });
    ops.add("ParseSingleExample", |cx| {
        let batch = Batch::new(cx.input_of_rank("serialized", 0)?, None)?;
        cx.set_all(request(cx, |name| cx.attr(name))?.parse(&batch, false, cx.budget)?)
    });
}

fn request(cx: &Call, keys: impl Fn(&str) -> Result<Vec<ByteString>>) -> Result<Request> {
    Ok(Request {
        sparse: paired(keys("sparse_keys")?, cx.attr("sparse_types")?)?,
        dense: paired(keys("dense_keys")?, paired(cx.attr("dense_shapes")?, cx.inputs("dense_defaults")?)?)?,
        ragged: Vec::new(),
    })
}
