//! What a table cannot say of random ops: how their samples are distributed, and how they change between calls.

use tensorkiln_graph::MetaGraph;
use tensorkiln_hlo::Context;
use tensorkiln_limits::Budget;
use tensorkiln_runtime::{Session, SessionOptions};
use tensorkiln_tensor::Tensor;

use crate::graph::{Device, Inputs, build};
use crate::notation::Case;

const COUNT: usize = 20_000;

/// A call whose `N` is the number of samples, and its distribution's mean and variance.
const MOMENTS: &[(&str, f64, f64)] = &[
    ("RandomUniform dtype=f32 seed=1 [N]", 0.5, 1.0 / 12.0),
    ("RandomStandardNormal dtype=f32 seed=1 [N]", 0.0, 1.0),
    ("TruncatedNormal dtype=f64 seed=1 [N]", 0.0, 0.773741),
    ("RandomUniformInt seed=1 [N] -3 7", 1.5, 8.25),
    ("RandomGamma seed=1 [N] 0.75", 0.75, 0.75),
    ("RandomGamma seed=1 [N] 9.0", 9.0, 9.0),
    ("RandomPoissonV2 seed=1 [N] 2.5", 2.5, 2.5),
    ("RandomPoissonV2 seed=1 [N] 250.0", 250.0, 250.0),
    ("StatelessRandomBinomial [N] [1,2] 20.0 0.25", 5.0, 3.75),
    ("StatelessRandomBinomial [N] [1,2] 400.0 0.75", 300.0, 75.0),
    ("Multinomial seed=1 [[0.0,-inf,1.0986123]] N", 1.5, 0.75),
    ("ParameterizedTruncatedNormal seed=1 [N] 0.0 1.0 0.0 inf", 0.797885, 0.363380),
    ("ParameterizedTruncatedNormal seed=1 [N] 0.0 1.0 -inf -3.0", -3.283099, 0.070559),
    ("ParameterizedTruncatedNormal seed=1 [N] 0.0 1.0 -1.0 1.0", 0.0, 0.291125),
    ("StochasticCastToInt Tout=i32 (Fill [N] -2.25) u64:[7] u64:[1,2] 1", -2.25, 0.1875),
    ("StatelessRandomUniformV2 dtype=f16 [N] u64:[7] u64:[1] 2", 0.5, 1.0 / 12.0),
    ("StatelessRandomNormalV2 [N] u64:[7] u64:[1] 2", 0.0, 1.0),
    ("StatelessTruncatedNormalV2 [N] u64:[7] u64:[1] 2", 0.0, 0.773741),
];

#[test]
fn samples_have_the_moments_of_their_distributions() {
    for &(call, mean, variance) in MOMENTS {
        let line = format!("{call} -> error")
            .replace("[N]", &format!("[{COUNT}]"))
            .replace(" N ", &format!(" {COUNT} "));
        let graph = build(&Case::parse(&line).unwrap().call, Inputs::Fed).unwrap();
        let results = graph.run(&graph.session(Device::Cpu).unwrap()).unwrap();
        let samples = results[0].to_f64s().unwrap();
        let average =
            |term: &dyn Fn(f64) -> f64| samples.iter().map(|&x| term(x)).sum::<f64>() / COUNT as f64;
        let assert_averages = |term: &dyn Fn(f64) -> f64, expected: f64| {
            let standard_error = (average(&|x| (term(x) - expected).powi(2)) / COUNT as f64).sqrt();
            assert!(
                (average(term) - expected).abs() < 4.0 * standard_error,
                "{call}: {} is not {expected}",
                average(term)
            );
        };
        assert_averages(&|x| x, mean);
        assert_averages(&|x| (x - mean).powi(2), variance);
    }
}

/// The first two calls of a newly loaded `RandomUniformInt`.
fn two_calls(seed: i64) -> [Vec<i64>; 2] {
    let text = format!(
        r#"node {{ name: "shape" op: "Placeholder" attr {{ key: "dtype" value {{ type: DT_INT32 }} }} }}
        node {{ name: "low" op: "Placeholder" attr {{ key: "dtype" value {{ type: DT_INT32 }} }} }}
        node {{ name: "high" op: "Placeholder" attr {{ key: "dtype" value {{ type: DT_INT32 }} }} }}
        node {{
          name: "samples" op: "RandomUniformInt" input: ["shape", "low", "high"]
          attr {{ key: "T" value {{ type: DT_INT32 }} }}
          attr {{ key: "Tout" value {{ type: DT_INT32 }} }}
          attr {{ key: "seed" value {{ i: {seed} }} }}
        }}"#
    );
    let session =
        Session::new(MetaGraph::from_graph_def(text.into()).unwrap().graph, SessionOptions::default());
    let function = session.prepare(&["shape", "low", "high"], &["samples"], &[], Budget::UNLIMITED).unwrap();
    let arguments = vec![Tensor::vector(vec![3]), Tensor::scalar(0), Tensor::scalar(1_000_000)];
    [(); 2].map(|()| function.call(arguments.clone(), Context::ISOLATED).unwrap()[0].to_i64s().unwrap())
}

#[test]
fn a_seeded_op_advances_as_tensorflow_s_does() {
    assert_eq!(two_calls(5), [[868317, 389332, 117243], [196149, 993840, 975507]]);
}

#[test]
fn an_unseeded_op_differs_with_every_call_and_load() {
    let ([first, second], [other, _]) = (two_calls(0), two_calls(0));
    assert!(first != second && first != other);
}
