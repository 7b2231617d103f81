//! The columns that do not fill a vector, which are done one at a time or under a mask.

use itertools::{Itertools, iproduct};
use tensorkiln_error::Result;
use tensorkiln_hlo::{BinaryOp, Builder, Context, Reduction, UnaryOp, Value, interpret};
use tensorkiln_tensor::guard::{Edge, with_guards};
use tensorkiln_tensor::{DType, Tensor};

use crate::support::{compile, generating_devices, run};

/// Applies `build` to rows of each length, which are a column apart and end at a guard page. Their elements are 1, 2
/// and `largest`, so a lane that is wrongly counted as zero shows in a minimum.
fn check(dtype: DType, largest: f64, build: impl Fn(&mut Builder, Value) -> Result<Vec<Value>>) {
    for (columns, device) in iproduct!((65..=80).chain([9, 31]), generating_devices()) {
        let elements = (0..2 * (columns + 1)).map(|at| [1.0, 2.0, largest][at % 3]).collect_vec();
        with_guards(Edge::End, || {
            let (arguments, mut ir) =
                ([Tensor::from_f64s(dtype, &[2, columns + 1], &elements).unwrap()], Builder::new());
            let whole = ir.parameter(arguments[0].shape().clone());
            let rows = ir.slice_axis(whole, 1, 1..columns + 1).unwrap();
            let results = build(&mut ir, rows).unwrap();
            let computation = ir.finish(&results);
            let expected = interpret(&computation, &arguments, Context::ISOLATED).unwrap();
            let actual = run(&*compile(&device, computation), &arguments).unwrap();
            assert_eq!(actual, expected, "{columns} columns of {dtype} on {}", device.isa());
        });
    }
}

#[test]
fn every_width_is_loaded_stored_and_reduced() {
    for dtype in [DType::I8, DType::U16, DType::F16, DType::F32, DType::I64] {
        check(dtype, 3.0, |ir, x| {
            let wide = ir.convert(x, DType::F64)?;
            let thrice = ir.mul(wide, 3.0)?;
            let narrow = ir.convert(thrice, dtype)?;
            let sums = ir.add(x, 1.0)?;
            Ok(vec![narrow, ir.reduce(Reduction::Sum, sums, &[1])?, ir.reduce(Reduction::Min, x, &[1])?])
        });
    }
}

#[test]
fn a_tail_survives_a_call_of_the_library() {
    check(DType::F32, 1e6, |ir, x| {
        let (sine, angle) = (ir.unary(UnaryOp::Sin, x)?, ir.binary(BinaryOp::Atan2, x, 2.0)?);
        Ok(vec![angle, ir.reduce(Reduction::Min, sine, &[1])?])
    });
}
