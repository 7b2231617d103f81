//! What the front ends rely on.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tensorkiln::unstable::calls::{Prepared, Scope};
use tensorkiln::unstable::reports::{Dump, Launch, Observer, Unit, observed, overview};
use tensorkiln::{Limits, Model, Options, Tensor};

use crate::{assert_fails, fixture, load, pair};

fn unlimited() -> Scope {
    Scope::new(&Limits::new())
}

#[test]
fn a_prepared_call_gives_only_its_outputs() {
    let model = load("tf2");
    let (rows, indices) = (Prepared::new(model.signature("rows").unwrap()), Tensor::new(&[1], [2]).unwrap());
    let both = rows.call(vec![indices.clone()], unlimited()).unwrap();
    assert_eq!(Vec::from_iter(both.iter().map(Tensor::shape)), [[1, 2], [3, 2]]);
    let weights = rows.clone().only(vec![1]).unwrap();
    assert_eq!(Vec::from_iter(weights.outputs().map(|output| output.name())), ["weights"]);
    assert_eq!(weights.call(vec![indices], unlimited()).unwrap(), both[1..]);
    assert_fails(rows.clone().only(vec![1, 0, 1]), "duplicate output tensor alias: weights");
    assert_fails(rows.only(vec![2]), "lacks some of the outputs");
}

#[test]
fn binding_fills_in_defaults_and_converts_nothing() {
    let model = load("tf2");
    let scale = model.signature("scale").unwrap();
    let prepared = Prepared::new(scale);
    let inputs = prepared.bind(vec![None, Some(pair(1.0, 2.0))]).unwrap();
    let expected = scale.call([("x", pair(1.0, 2.0))]).unwrap().into_vec();
    assert_eq!(prepared.call(inputs, unlimited()).unwrap(), expected);
    assert_fails(prepared.bind(vec![None, None]), "Missing named input: x");
    assert_fails(prepared.bind(vec![None, Some(Tensor::scalar(1.0f64))]), "cannot take f64[]");
    assert_fails(prepared.bind(vec![None]), "cannot take 1 inputs");
}

#[test]
fn only_a_call_that_writes_holds_state() {
    let model = load("tf2");
    let holds_state = |name| Prepared::new(model.signature(name).unwrap()).holds_state(unlimited()).unwrap();
    assert_eq!(["increment", "rows", "serving_default"].map(holds_state), [true, false, false]);
}

#[test]
fn a_scope_bounds_its_calls_together() {
    let model = load("../graphs/greedy.pbtxt");
    let all_calls = Scope::new(&Limits::new().max_memory(11 << 20));
    let ramp = |scope: Scope| scope.run(&model, &["ramp"], &[("size", Tensor::scalar(1 << 20))], &[]);
    // Each call holds 8 MiB at its peak, and 4 MiB in its result.
    let held = ramp(all_calls.clone()).unwrap();
    assert_fails(ramp(all_calls.clone().within(&Limits::new().max_memory(1 << 30))), "limited to 11.0 MiB");
    drop(held);
    ramp(all_calls.clone()).unwrap();

    let brief = all_calls.within(&Limits::new().timeout(Duration::from_millis(20)));
    assert_fails(brief.run(&model, &["total"], &[("step", Tensor::scalar(0))], &[]), "timeout of 20ms");
}

#[derive(Default)]
struct Seen {
    dumps: Mutex<Vec<(usize, &'static str, String)>>,
    launches: Mutex<Vec<Launch>>,
}

impl Observer for Seen {
    fn compiled_stage(&self, dump: Dump) {
        self.dumps.lock().unwrap().push((dump.program, dump.stage, dump.to_string()));
    }

    fn times_steps(&self) -> bool {
        true
    }

    fn ran(&self, launch: Launch) {
        self.launches.lock().unwrap().push(launch);
    }
}

#[test]
fn each_observer_sees_the_stages_and_the_steps_of_the_overview() {
    let observers = [Arc::<Seen>::default(), Arc::default()];
    let options = observers.iter().fold(Options::new(), |options, seen| observed(options, seen.clone()));
    let model = Model::load_with(fixture("../graphs/cuts.pbtxt"), &options).unwrap();
    model.run(&["text"], &[("x", pair(0.0, 3.0))], &[]).unwrap();

    let mut steps = Vec::new();
    for unit in overview(&model).unwrap() {
        match unit {
            Unit::Cluster { versions, .. } => {
                steps.extend(versions[0].listing.as_ref().unwrap().rows.iter().map(|row| row.step.clone()));
            }
            Unit::OnHost(_, report) => steps.push(report.unwrap()),
            Unit::Control(..) | Unit::Placed(_) => panic!("the call has no control flow and one device"),
        }
    }
    assert_eq!(steps.last().unwrap().to_string(), "host AsString");
    for seen in observers {
        let launches = seen.launches.lock().unwrap();
        assert!(launches.iter().map(|launch| Arc::as_ptr(&launch.step)).eq(steps.iter().map(Arc::as_ptr)));
        let dumps = seen.dumps.lock().unwrap();
        let lowered = dumps.iter().filter(|(_, stage, _)| *stage == "lowered");
        assert_eq!(Vec::from_iter(lowered.map(|(program, ..)| *program)), [1, 2]);
        dumps.iter().for_each(|(.., text)| _ = tensorkiln_hlo::text::parse(text, &[]).unwrap());
    }
}
