use tensorkiln_error::ErrorKind;
use tensorkiln_graph::{Literal, encode_tensor};
use tensorkiln_tensor::{ByteString, C64, DType, Tensor, f16};

use crate::{assert_fails, parse};

fn literal(dtype: &str, size: i64, values: &str) -> Literal {
    let tensor = format!("dtype: {dtype} tensor_shape {{ dim {{ size: {size} }} }} {values}");
    let graph = parse(&format!(
        "node {{ name: 'c' op: 'Const' attr {{ key: 'value' value {{ tensor {{ {tensor} }} }} }} }}"
    ));
    graph.unwrap().body[0].attr::<&Literal>("value").unwrap().clone()
}

#[test]
fn missing_values_repeat_the_last_and_surplus_ones_are_dropped() {
    let read = |values| literal("DT_INT8", 3, values).tensor().unwrap();
    assert_eq!(read(""), Tensor::vector(vec![0i8, 0, 0]));
    assert_eq!(read("int_val: [1, -2]"), Tensor::vector(vec![1i8, -2, -2]));
    assert_eq!(read("int_val: [1, 2, 3, 4]"), Tensor::vector(vec![1i8, 2, 3]));
    assert_eq!(read("int_val: 9 tensor_content: '\\001\\002\\377'"), Tensor::vector(vec![1i8, 2, -1]));
}

#[test]
fn each_type_reads_its_own_field() {
    let read = |dtype, values| literal(dtype, 2, values).tensor().unwrap();
    assert_eq!(read("DT_HALF", "half_val: 15360"), Tensor::vector(vec![f16::ONE; 2]));
    assert_eq!(read("DT_FLOAT", "float_val: [-inf, 1e-3]"), Tensor::vector(vec![f32::NEG_INFINITY, 1e-3]));
    assert_eq!(read("DT_COMPLEX64", "scomplex_val: [1, 2]"), Tensor::vector(vec![C64::new(1.0, 2.0); 2]));
    assert_eq!(read("DT_UINT64", "uint64_val: 18446744073709551615"), Tensor::vector(vec![u64::MAX; 2]));
    let strings = Tensor::vector(vec![ByteString::from("a"), ByteString::from("bc")]);
    assert_eq!(read("DT_STRING", "tensor_content: '\\001\\002abc'"), strings);
    assert_eq!(read("DT_STRING", "string_val: ['a', 'bc']"), strings);
}

#[test]
fn a_huge_constant_of_one_value_is_not_expanded() {
    let huge = literal("DT_FLOAT", 1 << 46, "float_val: 7");
    assert_eq!(huge.shape().unwrap().dims(), [1 << 46]);
    assert_eq!(huge.splat(), Ok(Some(Tensor::scalar(7.0f32))));
    assert_eq!(huge.tensor().unwrap_err().kind(), ErrorKind::ResourceExhausted);
    assert_eq!(literal("DT_FLOAT", 3, "float_val: [7, 8]").splat(), Ok(None));
}

#[test]
fn bad_tensors_are_refused() {
    assert_fails(literal("DT_INT32", 2, "tensor_content: 'abc'").tensor(), "i32[2] takes 8 bytes, not 3");
    assert_fails(literal("DT_STRING", 1 << 40, "tensor_content: 'abc'").tensor(), "3 bytes cannot hold");
    assert_fails(literal("DT_INT32", -1, "").tensor(), "unknown shape [?]");
    assert_eq!(Literal::from_proto("\x7f".into()).tensor().unwrap_err().kind(), ErrorKind::InvalidArgument);
}

#[test]
fn every_type_survives_encoding() {
    for &dtype in DType::ALL {
        let tensor =
            Tensor::from_i64s(dtype, &[2, 1], &[0, 1]).unwrap_or(Tensor::scalar(ByteString::from("a\0")));
        assert_eq!(Literal::from_proto(encode_tensor(&tensor).unwrap().into()).tensor(), Ok(tensor));
    }
}
