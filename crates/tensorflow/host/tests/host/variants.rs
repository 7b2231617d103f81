use tensorkiln_graph::{Attrs, DataType};
use tensorkiln_host::Host;
use tensorkiln_tensor::{DType, Tensor};
use tensorkiln_value::Value;

use crate::run;

/// The way of `tf.map_fn` over a sparse tensor.
#[test]
fn a_tensor_of_variants_has_a_shape_and_passes_through_a_list() {
    let call = |op, attrs, inputs| run(&Host::default(), op, attrs, inputs).unwrap();
    let tensors = |values: Vec<Value>| Vec::from_iter(values.into_iter().map(|x| x.into_tensor().unwrap()));
    let indices = Tensor::from_vec(&[2, 2], vec![0i64, 1, 3, 0]).unwrap();
    let sparse = [indices, Tensor::vector(vec![7, 8]), Tensor::vector(vec![4i64, 2])];

    let attrs = Attrs::new().with("T", DType::I32).with("out_type", DataType::Variant);
    let packed = call("SerializeManySparse", attrs, sparse.clone().map(Value::from).into());
    let shape = call("Shape", Attrs::new().with("T", DataType::Variant), packed.clone());
    assert_eq!(tensors(shape), [Tensor::vector(vec![4, 3])]);

    let attrs = Attrs::new().with("element_dtype", DataType::Variant).with("shape_type", DType::I32);
    let any_shape = vec![Value::from(Tensor::scalar(-1))];
    let list = call("TensorListFromTensor", attrs.clone(), [packed, any_shape.clone()].concat());
    let stacked = call("TensorListStack", attrs, [list, any_shape].concat());
    let attrs = Attrs::new().with("dtype", DType::I32).with("Tserialized", DataType::Variant);
    assert_eq!(tensors(call("DeserializeSparse", attrs, stacked)), sparse);
}
