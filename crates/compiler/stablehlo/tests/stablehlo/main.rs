//! Modules that JAX exported, with the results that it gave. `generate.py` writes them.

use std::iter::zip;

use tensorkiln_error::{ErrorKind, Result, internal};
use tensorkiln_hlo::testing::Tolerance;
use tensorkiln_hlo::{Computation, Context, interpret, optimize, text};
use tensorkiln_stablehlo::{Call, Module};
use tensorkiln_tensor::{DType, Shape, Tensor};

struct Fixture {
    module: Vec<u8>,
    arguments: Vec<Tensor>,
    results: Vec<Tensor>,
}

fn fixture(name: &str) -> Fixture {
    let path = format!("{}/tests/stablehlo/fixtures/{name}", env!("CARGO_MANIFEST_DIR"));
    let constants = std::fs::read_to_string(format!("{path}.txt")).unwrap();
    let tensors = |listing| interpret(&text::parse(listing, &[]).unwrap(), &[], Context::ISOLATED).unwrap();
    let (arguments, results) = constants.split_once("\n\n").unwrap();
    Fixture {
        module: std::fs::read(format!("{path}.mlirbc")).unwrap(),
        arguments: tensors(arguments),
        results: tensors(results),
    }
}

fn lower(module: &[u8], arguments: &[Shape], platform: Option<usize>) -> Result<Computation> {
    let foreign_functions = &mut |_, _: &[Shape]| Err(internal!("no fixture calls out"));
    Module::read(module)?.specialize(Call { arguments, platform, checks_shapes: true, foreign_functions })
}

fn shapes(tensors: &[Tensor]) -> Vec<Shape> {
    tensors.iter().map(|tensor| tensor.shape().clone()).collect()
}

fn check(name: &str, platform: Option<usize>) {
    let Fixture { module, arguments, results } = fixture(name);
    let lowered = lower(&module, &shapes(&arguments), platform).unwrap();
    for computation in [optimize(lowered.clone(), Context::ISOLATED).unwrap(), lowered] {
        let actual = interpret(&computation, &arguments, Context::ISOLATED).unwrap();
        assert_eq!(actual.len(), results.len());
        let tolerance = Tolerance { absolute: 1e-5, relative: 1e-5, any_zero: name != "floats" };
        let difference =
            |(i, (x, y))| tolerance.difference(x, y).map(|difference| format!("result {i} {difference}"));
        let differences: Vec<_> = zip(&results, &actual).enumerate().filter_map(difference).collect();
        assert!(differences.is_empty(), "{differences:#?}");
    }
}

macro_rules! fixtures {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            check(stringify!($name), None);
        }
    )*};
}

fixtures!(
    floats integers complex_numbers structure reductions products control_flow random_numbers linear_algebra polymorphic
    general_matrices narrow_types sparse_and_boolean_products
    sharded oldest_format
);

#[test]
fn only_the_chosen_platform_s_code_is_lowered() {
    check("platforms", Some(1));
    let Fixture { module, arguments, .. } = fixture("platforms");
    let error = lower(&module, &shapes(&arguments), Some(0)).unwrap_err();
    assert_eq!(
        (error.kind(), error.message()),
        (ErrorKind::Unsupported, r#"the custom call "LuDecomposition" is not supported"#)
    );
}

#[test]
fn arguments_must_fit_the_module() {
    let module = fixture("polymorphic").module;
    let lowered = |dims: &[usize]| {
        lower(&module, &[dims, &dims[..1]].map(|dims| Shape::new(DType::F32, dims).unwrap()), None)
    };
    let larger = lowered(&[7, 10]).unwrap();
    assert_eq!(larger.shape(larger.results()[0]).dims(), [14, 5]);
    let odd = lowered(&[4, 7]).unwrap_err();
    assert!(odd.kind() == ErrorKind::InvalidArgument && odd.message().contains("remainder 1"), "{odd}");
    assert_eq!(
        lowered(&[4]).unwrap_err().message(),
        "an argument does not fit: expected f32[?, ?], but got f32[4]"
    );
}

#[test]
fn damaged_modules_never_panic() {
    // `TENSORKILN_STRIDE=1` damages every byte in turn.
    let stride = std::env::var("TENSORKILN_STRIDE").map_or(127, |stride| stride.parse().unwrap());
    for name in ["structure", "reductions", "products", "control_flow", "linear_algebra", "polymorphic"] {
        let Fixture { module, arguments, .. } = fixture(name);
        for position in (0..module.len()).step_by(stride) {
            assert!(Module::read(&module[..position]).is_err());
            for flipped in [0x02, 0x04, 0x81] {
                let mut damaged = module.clone();
                damaged[position] ^= flipped;
                let _ = lower(&damaged, &shapes(&arguments), None);
            }
        }
    }
}
