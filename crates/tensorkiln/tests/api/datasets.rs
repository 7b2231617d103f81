//! What datasets may not do, and TensorFlow 1's iterators.

use std::fs;
use std::time::Duration;

use tensorkiln::unstable::calls::{Prepared, Scope};
use tensorkiln::{ErrorKind, Limits, Model, Options, Tensor};

use crate::{assert_fails, call, recorded};

const OF_NUMBERS: &str = "attr { key: 'output_types' value { list { type: DT_INT64 } } }
                          attr { key: 'output_shapes' value { list { shape { unknown_rank: true } } } }";

fn placeholder(name: &str, dtype: &str) -> String {
    format!("node {{ name: '{name}' op: 'Placeholder' attr {{ key: 'dtype' value {{ type: {dtype} }} }} }}")
}

/// `rest` comes after the dataset `numbers`, which has those from `start` up to `stop`.
fn counting(rest: &str, options: &Options) -> Model {
    let inputs = ["start", "stop", "step"].map(|name| placeholder(name, "DT_INT64")).concat();
    let numbers = format!(
        "node {{ name: 'numbers' op: 'RangeDataset' input: ['start', 'stop', 'step'] {OF_NUMBERS} }}"
    );
    Model::from_graph_def(inputs + &numbers + rest, options).unwrap()
}

fn up_to(stop: i64) -> [(&'static str, Tensor); 3] {
    [("start", 0), ("stop", stop), ("step", 1)].map(|(name, value)| (name, Tensor::scalar(value)))
}

#[test]
fn an_iterator_keeps_its_place_between_calls() {
    let names = "attr { key: 'shared_name' value { s: '' } } attr { key: 'container' value { s: '' } }";
    let model = counting(
        &format!(
            "node {{ name: 'iterator' op: 'IteratorV2' {names} {OF_NUMBERS} }}
             node {{ name: 'begin' op: 'MakeIterator' input: ['numbers', 'iterator'] }}
             node {{ name: 'next' op: 'IteratorGetNext' input: 'iterator' {OF_NUMBERS} }}"
        ),
        &Options::new(),
    );
    let next = || model.run(&["next"], &[], &[]);
    assert_fails(next(), "not initialised");
    model.run(&[], &up_to(2), &["begin"]).unwrap();
    assert_eq!([next(), next()], [0i64, 1].map(|number| Ok(vec![Tensor::scalar(number)])));
    assert_fails(next(), "come to its end");
}

#[test]
fn a_dataset_without_end_obeys_the_limits() {
    let batch = format!(
        "node {{ name: 'all' op: 'BatchDataset' input: ['numbers', 'stop'] {OF_NUMBERS} }}
         node {{ name: 'batch' op: 'DatasetToSingleElement' input: 'all' {OF_NUMBERS} }}"
    );
    let (brief, small) =
        (Limits::new().timeout(Duration::from_millis(20)), Limits::new().max_memory(1 << 20));
    for (limits, kind) in [(brief, ErrorKind::Timeout), (small, ErrorKind::ResourceExhausted)] {
        let model = counting(&batch, &Options::new());
        let outcome = Scope::new(&limits).run(&model, &["batch"], &up_to(i64::MAX), &[]);
        assert_eq!(outcome.unwrap_err().kind(), kind);
    }
}

#[test]
fn a_dataset_whose_function_gives_another_like_it_is_refused() {
    let flat_map = format!(
        "op: 'FlatMapDataset' attr {{ key: 'f' value {{ func {{ name: 'again' }} }} }}
         attr {{ key: 'Targuments' value {{ list {{}} }} }} {OF_NUMBERS}"
    );
    let rest = format!(
        "node {{ name: 'deep' input: 'numbers' {flat_map} }}
         node {{ name: 'first' op: 'DatasetToSingleElement' input: 'deep' {OF_NUMBERS} }}
         library {{ function {{
             signature {{ name: 'again' input_arg {{ name: 'x' type: DT_INT64 }} output_arg {{ name: 'y' type: DT_VARIANT }} }}
             node_def {{ name: 'one' op: 'TensorDataset' input: 'x' {} }}
             node_def {{ name: 'more' input: 'one:handle:0' {flat_map} }}
             ret {{ key: 'y' value: 'more:handle:0' }}
         }} }}",
        OF_NUMBERS.replace("output_types", "Toutput_types")
    );
    assert_fails(
        counting(&rest, &Options::new()).run(&["first"], &up_to(1), &[]),
        "nested more than 100 deep",
    );
}

#[test]
fn records_are_read_only_from_allowed_folders() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("lines");
    fs::write(&path, "kiln\n").unwrap();
    let graph = format!(
        "{} {} {} node {{ name: 'lines' op: 'TextLineDataset' input: ['path', 'compression', 'buffer'] }}
         node {{ name: 'line' op: 'DatasetToSingleElement' input: 'lines' {} }}",
        placeholder("path", "DT_STRING"),
        placeholder("compression", "DT_STRING"),
        placeholder("buffer", "DT_INT64"),
        OF_NUMBERS.replace("INT64", "STRING")
    );
    let text = |text: &str| Tensor::from_strings(&[], [text]).unwrap();
    let feeds =
        [("path", text(path.to_str().unwrap())), ("compression", text("")), ("buffer", Tensor::scalar(0i64))];
    let line = |options| Model::from_graph_def(graph.clone(), &options).unwrap().run(&["line"], &feeds, &[]);
    assert_fails(line(Options::new()), "outside the model's folder");
    assert_eq!(line(Options::new().allow_folder(folder.path())), Ok(vec![text("kiln")]));
}

#[test]
fn a_dataset_inside_a_call_holds_no_state() {
    let trace =
        Model::load(recorded("datasets")).unwrap().function("mapped").unwrap().traces().unwrap().remove(0);
    assert_eq!(Prepared::new(&trace).holds_state(Scope::new(&Limits::new())), Ok(false));
}

#[test]
fn a_saved_iterator_stops_only_the_calls_that_use_it() {
    let model = Model::load(recorded("iterator")).unwrap();
    assert_eq!(call(&model, "serving_default", &[("x", Tensor::scalar(4.0f32))]), Ok(Tensor::scalar(8.0f32)));
    assert_fails(model.run(&["next"], &[], &[]), "saved place cannot be restored");

    let folder = tempfile::tempdir().unwrap();
    fs::copy(recorded("iterator/saved_model.pb"), folder.path().join("saved_model.pb")).unwrap();
    let unrestored = Model::load(folder.path()).unwrap();
    for number in [1i64, 2] {
        assert_eq!(unrestored.run(&["next"], &[], &[]), Ok(vec![Tensor::scalar(number)]));
    }
}
