//! Against a back end that is wrong on purpose.

use std::sync::{Arc, LazyLock};

use tensorkiln_cpu::{CpuDevice, Isa};
use tensorkiln_device::{Device, DeviceName, Executable};
use tensorkiln_error::Result;
use tensorkiln_hlo::{Alias, BinaryOp, Builder, Computation, Context, Op, Program, text};
use tensorkiln_tensor::Tensor;

use super::Verifier;
use super::compare::{Comparison, compare};
use crate::{Model, Options};

/// Adds `error` to the floats that one op gives, in the nodes whose names contain `node`.
struct Wrong {
    op: &'static str,
    node: &'static str,
    error: f64,
}

impl Wrong {
    fn spoil(&self, computation: &Computation) -> Result<Computation> {
        let mut ir = Builder::new();
        let results = ir.translate(computation, |ir, instruction, operands| {
            let mut op = instruction.op.clone();
            for region in op.regions_mut() {
                *region = Arc::new(self.spoil(region)?);
            }
            let mut results = ir.push_many(op, operands)?;
            if instruction.op.name() == self.op && instruction.origin.iter().any(|it| it.contains(self.node))
            {
                let error = ir.full(ir.dtype(results[0]), &ir.dims(results[0]), self.error)?;
                results[0] = ir.push(Op::Binary(BinaryOp::Add), &[results[0], error])?;
            }
            Ok(results)
        })?;
        Ok(ir.finish(&results))
    }
}

impl Device for Wrong {
    fn name(&self) -> &DeviceName {
        static NAME: LazyLock<DeviceName> = LazyLock::new(DeviceName::cpu);
        &NAME
    }

    fn compile(self: Arc<Self>, program: Program, context: &Context) -> Result<Box<dyn Executable>> {
        let spoiled = Program { computation: self.spoil(&program.computation)?, ..program };
        CpuDevice::new(Some(1), Isa::detect()).compile(spoiled, context)
    }
}

fn verify_digits(wrong: Wrong, tolerance: Option<f64>) -> Result<f64> {
    let (verifier, mut options) = (Verifier::new(tolerance), Options::new());
    let device = verifier.checking(Arc::new(wrong));
    options.hooks.wrap_host = Some(Arc::new(move |_| device.clone()));
    let model = Model::load_with("../../examples/digits/model", &options)?;
    let file = std::fs::read("../../examples/digits/images.npy").unwrap();
    let images = crate::Tensor::from_bytes(crate::DType::F32, &[5, 8, 8], &file[file.len() - 5 * 64 * 4..])?;
    model.default_signature()?.call([("images", images)])?;
    assert_eq!(verifier.tally().runs, 1);
    Ok(verifier.tally().largest_error)
}

#[test]
fn the_first_wrong_node_of_a_model_is_named() {
    let blamed = |op, node| verify_digits(Wrong { op, node, error: 3.0 }, None).unwrap_err().to_string();
    assert!(blamed("conv", "").contains("sequential/conv2d/convolution (Conv2D)"));
    assert!(blamed("dot", "").contains("sequential/dense/MatMul (MatMul)"));
    assert!(blamed("exp", "").contains("(Softmax)"));
}

#[test]
fn a_small_error_passes_unless_the_tolerance_is_smaller() {
    let slightly = || Wrong { op: "conv", node: "", error: 1e-5 };
    assert!((1e-6..1e-3).contains(&verify_digits(slightly(), None).unwrap()));
    assert!(verify_digits(slightly(), Some(1e-6)).is_err());
}

fn failure(wrong: Wrong, program: &str, aliases: &[Alias]) -> String {
    let program = Program { computation: text::parse(program, &[]).unwrap(), aliases: aliases.into() };
    let executable =
        Verifier::new(None).checking(Arc::new(wrong)).compile(program, Context::ISOLATED).unwrap();
    let mut arguments = [Tensor::vector(vec![1.0f32, 2.0])].into_iter().collect();
    executable.run(&mut arguments, Context::ISOLATED).err().unwrap().to_string()
}

#[test]
fn each_node_of_a_chain_can_be_the_one() {
    let chain =
        r#"fn(x: f32[2]) { a = neg x @"a"; b = neg a @"b"; c = neg b @"c"; d = neg c @"d"; return d }"#;
    for node in ["a", "b", "c", "d"] {
        for aliases in [&[][..], &[Alias { result: 0, argument: 0 }]] {
            let message = failure(Wrong { op: "neg", node, error: 1.0 }, chain, aliases);
            assert!(message.lines().any(|line| line.split_whitespace().eq(["node:", node])), "{message}");
        }
    }
    let message = failure(Wrong { op: "neg", node: "b", error: f64::NAN }, chain, &[]);
    assert!(
        message.contains("2 of the 2 elements of f32[2] differ; [0] is 1.0 interpreted and NaN"),
        "{message}"
    );
}

#[test]
fn a_node_in_a_loop_is_named_with_its_iteration() {
    // The error is lost in rounding until the values have shrunk.
    let shrinking = r#"fn(x: f32[2]) {
        zero = constant i32[] 0
        i, y = while zero x fn(i: i32[], y: f32[2]) {
            limit = constant i32[] 3; more = lt i limit; return more
        } fn(i: i32[], y: f32[2]) {
            one = constant i32[] 1; next = add i one @"count"
            factor = constant f32[2] [0.001, 0.001]; less = mul y factor @"shrink"
            flipped = neg less @"flip"; return next flipped
        } @"loop"
        return y
    }"#;
    let message = failure(Wrong { op: "mul", node: "shrink", error: 1e-7 }, shrinking, &[]);
    assert!(message.contains("shrink") && message.contains("iteration 1 of loop"), "{message}");
}

#[test]
fn only_finite_floats_may_be_off() {
    let agree = |x: Tensor, y: Tensor| {
        matches!(compare(Ok(vec![x]), Ok(vec![y]), 1e-3), Ok(Comparison::Agrees { .. }))
    };
    let floats = |x: f32, y: f32| agree(Tensor::scalar(x), Tensor::scalar(y));
    assert!(floats(1.0, 1.001) && floats(f32::NAN, -f32::NAN) && floats(1e-40, 0.0) && floats(0.0, -0.0));
    assert!(
        !floats(1.0, 1.01)
            && !floats(f32::INFINITY, f32::MAX)
            && !floats(f32::NAN, 0.0)
            && !floats(0.0, 1e-9)
    );
    assert!(!agree(Tensor::scalar(1i64 << 60), Tensor::scalar((1i64 << 60) + 1)));
    let failed = || Err(tensorkiln_error::invalid!("a check failed"));
    assert!(matches!(compare(failed(), Ok(Vec::new()), 0.0), Ok(Comparison::Differs(_))));
    assert!(matches!(compare(failed(), failed(), 0.0), Ok(Comparison::Agrees { .. })));
}
