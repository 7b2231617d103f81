//! What rounding may not do to an answer.

use tensorkiln::{Model, Options, Tensor};

/// A graph of `f32` placeholders with these names, and then the `rest`.
fn graph(inputs: &[&str], rest: &str) -> Model {
    let placeholder = |name| format!("node {{ name: '{name}' op: 'Placeholder' {} }}", of_floats("dtype"));
    Model::from_graph_def(inputs.iter().map(placeholder).collect::<String>() + rest, &Options::new()).unwrap()
}

fn of_floats(attr: &str) -> String {
    format!("attr {{ key: '{attr}' value {{ type: DT_FLOAT }} }}")
}

fn vector(elements: &[f32]) -> Tensor {
    Tensor::new(&[elements.len()], elements).unwrap()
}

#[test]
fn the_same_input_gives_the_same_bits_whatever_came_before() {
    let nodes = format!(
        "node {{ name: 'axis' op: 'Const' attr {{ key: 'dtype' value {{ type: DT_INT32 }} }}
                 attr {{ key: 'value' value {{ tensor {{ dtype: DT_INT32 int_val: 0 }} }} }} }}
         node {{ name: 'y' op: 'Sum' input: ['x', 'axis'] {} }}",
        of_floats("T")
    );
    let sum = |model: &Model, x: &[f32]| model.run(&["y"], &[("x", vector(x))], &[]).unwrap();
    let (used, x) = (graph(&["x"], &nodes), [1e8, 1.0, -1e8, 1e-20]);
    sum(&used, &[1.0]);
    let fresh = sum(&graph(&["x"], &nodes), &x);
    (0..5).for_each(|_| assert_eq!(sum(&used, &x), fresh));
}

#[test]
fn a_batch_norm_stays_accurate_when_its_mean_is_far_from_zero() {
    let nodes = format!(
        "node {{ name: 'y' op: 'FusedBatchNorm' input: ['x', 'scale', 'offset', 'mean', 'variance'] {}
                 attr {{ key: 'is_training' value {{ b: false }} }} attr {{ key: 'epsilon' value {{ f: 0 }} }} }}",
        of_floats("T")
    );
    let model = graph(&["x", "scale", "offset", "mean", "variance"], &nodes);
    let x = Tensor::new(&[1, 1, 3, 1], [6e6f32, 6e6 + 3.0, 6e6 - 1.5]).unwrap();
    let statistics = [("scale", 1.0), ("offset", 0.25), ("mean", 6e6), ("variance", 9.0)];
    let feeds: Vec<_> =
        statistics.map(|(name, x)| (name, vector(&[x]))).into_iter().chain([("x", x)]).collect();
    let y = model.run(&["y"], &feeds, &[]).unwrap().remove(0);
    for (actual, expected) in y.as_slice::<f32>().unwrap().iter().zip([0.25, 1.25, -0.25]) {
        assert!((actual - expected).abs() < 1e-6, "{actual} is not {expected}");
    }
}
