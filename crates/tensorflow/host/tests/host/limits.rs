//! Ops whose small inputs can ask for much memory.

use tensorkiln_error::ErrorKind;
use tensorkiln_graph::{Attrs, DataType, PartialShape};
use tensorkiln_host::Host;
use tensorkiln_limits::{Budget, Limits};
use tensorkiln_tensor::{ByteString, DType, Tensor};
use tensorkiln_value::{List, Value};

use crate::{run, run_within};

/// The op must work without a limit, and not in a megabyte.
#[track_caller]
fn assert_needs_memory(op: &str, attrs: Attrs, inputs: Vec<Value>) {
    let budget = Budget::default().within(&Limits { max_memory: Some(1 << 20), ..Limits::default() });
    let error = run_within(&budget, &Host::default(), op, attrs.clone(), inputs.clone()).err().expect(op);
    assert_eq!(error.kind(), ErrorKind::ResourceExhausted, "{error}");
    run(&Host::default(), op, attrs, inputs).unwrap();
}

/// A `TensorProto` of `2^(14 + shift)` zeros of `f32`, none of them stored.
fn packed_zeros(shift: u8) -> ByteString {
    ByteString::from(&[0x08, 1, 0x12, 6, 0x12, 4, 0x08, 0x80, 0x80, 1 << shift][..])
}

#[test]
fn a_serialised_tensor_is_counted_as_it_unpacks() {
    let attrs = Attrs::new().with("out_type", DType::F32);
    assert_needs_memory("ParseTensor", attrs, vec![Tensor::scalar(packed_zeros(6)).into()]);
}

#[test]
fn the_items_of_a_list_count_together() {
    let item = Value::from(Tensor::vector(vec![1f32; 1 << 14]));
    let items = vec![Some(item); 32];
    let list = Value::from(List {
        dtype: DType::F32.into(),
        element_shape: PartialShape::UNKNOWN,
        items,
        max_len: None,
    });
    let attrs = || Attrs::new().with("T", DataType::Variant);
    assert_needs_memory("AddN", attrs().with("N", 2i64), vec![list.clone(), list.clone()]);
    assert_needs_memory("ZerosLike", attrs(), vec![list]);
}

#[test]
fn what_is_packed_into_strings_and_variants_counts() {
    let large = || Value::from(Tensor::vector(vec![1f32; 1 << 19]));
    assert_needs_memory("SerializeTensor", Attrs::new().with("T", DType::F32), vec![large()]);
    let splits = Tensor::vector((0..=8i64).map(|row| row << 16).collect());
    let attrs =
        Attrs::new().with("RAGGED_RANK", 1i64).with("Tvalues", DType::F32).with("batched_input", true);
    assert_needs_memory("RaggedTensorToVariant", attrs, vec![splits.into(), large()]);
}
