use tensorkiln::{DType, Element, Result, Tensor};

use crate::assert_fails;

fn convert<A: Element, B: Element>(value: A) -> Result<B> {
    let dtype = Tensor::scalar(B::default()).dtype();
    Ok(Tensor::scalar(value).convert(dtype)?.as_slice::<B>()?[0].clone())
}

#[test]
fn floats_round_but_do_not_overflow() {
    assert_eq!(convert(0.1f64), Ok(0.1f32));
    assert_eq!(convert(f64::NEG_INFINITY), Ok(f32::NEG_INFINITY));
    assert!(convert::<f64, f32>(f64::NAN).unwrap().is_nan());
    assert_fails(convert::<f64, f32>(1e300), "f64 value 1e300 does not fit");
}

#[test]
fn integers_keep_their_value_or_are_refused() {
    assert_eq!(convert(255i64), Ok(255u8));
    assert_eq!(convert(-3.0f64), Ok(-3i32));
    assert_eq!(convert(1i64 << 40), Ok(2f32.powi(40)));
    assert_eq!(convert(2f64.powi(63)), Ok(1u64 << 63));
    assert_eq!((convert(true), convert(1i64)), (Ok(1i32), Ok(true)));
    assert_fails(convert::<i64, u8>(256), "expected u8 elements, and i64 value 256 does not fit");
    assert_fails(convert::<i8, u64>(-1), "-1 does not fit");
    assert_fails(convert::<u64, i64>(u64::MAX), "does not fit");
    assert_fails(convert::<i32, f32>(16_777_217), "16777217 does not fit");
    assert_fails(convert::<i64, f64>(i64::MAX), "does not fit");
    assert_fails(convert::<f64, i64>(2f64.powi(63)), "does not fit");
    assert_fails(convert::<f64, i32>(1.5), "1.5 does not fit");
    assert_fails(convert::<f32, i32>(f32::NAN), "NaN does not fit");
    assert_fails(convert::<i32, bool>(2), "2 does not fit");
}

#[test]
fn a_long_tensor_is_checked_to_its_end() {
    let counting =
        |count: i32| Tensor::new(&[count as usize], Vec::from_iter(0..count)).unwrap().convert(DType::I16);
    assert_eq!(counting(32_768).unwrap().as_slice::<i16>().unwrap(), Vec::from_iter(0..=i16::MAX));
    assert_fails(counting(32_769), "32768 does not fit");
}

#[test]
fn reals_become_complex_but_not_the_reverse() {
    let complex = Tensor::scalar(2).convert(DType::C128).unwrap().convert(DType::C64).unwrap();
    assert_eq!(complex.as_bytes().unwrap(), [2.0f32.to_ne_bytes(), [0; 4]].concat());
    assert_fails(complex.convert(DType::F32), "expected f32 elements, but got c64[]");
}

#[test]
fn an_empty_tensor_takes_any_type() {
    let strings = Tensor::new::<f64>(&[0, 2], []).unwrap().convert(DType::String).unwrap();
    assert_eq!((strings.dtype(), strings.shape()), (DType::String, &[0, 2][..]));
}
