use std::thread;
use std::time::Duration;

use tensorkiln::{Device, ErrorKind, Model, Options, Placement, Tensor};

use crate::{assert_fails, call, fixture, load, pair};

/// A send of the placeholder `x`, and a receive, on one channel.
fn two_ends(send: &str, recv: &str, options: &Options) -> Model {
    let name = "attr { key: 'tensor_name' value { s: 'wire' } }";
    let of_type = |attr| format!("attr {{ key: '{attr}' value {{ type: DT_FLOAT }} }}");
    let shape = "attr { key: 'shape' value { shape { dim { size: 2 } } } }";
    let devices =
        "attr { key: 'send_device' value { s: '/cpu:0' } } attr { key: 'recv_device' value { s: '/cpu:0' } }
        attr { key: 'send_device_incarnation' value { i: 1 } }";
    let (send_attrs, recv_attrs) = match recv {
        "XlaRecv" => ("", format!("{} {shape}", of_type("dtype"))),
        "_XLARecv" => ("", format!("{} {shape}", of_type("T"))),
        _ => (devices, format!("{} {devices}", of_type("tensor_type"))),
    };
    let graph = format!(
        "node {{ name: 'x' op: 'Placeholder' {} }}
         node {{ name: 'recv' op: '{recv}' device: '/device:TPU:1' {name} {recv_attrs} }}
         node {{ name: 'send' op: '{send}' device: '/device:TPU:0' input: 'x' {name} {} {send_attrs} }}",
        of_type("dtype"),
        of_type("T"),
    );
    Model::from_graph_def(graph, options).unwrap()
}

const OPS: [(&str, &str); 5] = [
    ("_HostSend", "_HostRecv"),
    ("Send", "Recv"),
    ("XlaSend", "XlaRecv"),
    ("_XLASend", "_XLARecv"),
    ("_Send", "_Recv"),
];

#[test]
fn two_threads_exchange_values_in_order() {
    for ((send, recv), device) in itertools::iproduct!(OPS, [Device::Cpu, Device::Interpreter]) {
        let model = two_ends(send, recv, &Options::new().device(device));
        let values = || (0..50).map(|step| pair(step as f32, 0.5));
        thread::scope(|scope| {
            scope.spawn(|| values().for_each(|x| drop(model.run(&[], &[("x", x)], &["send"]).unwrap())));
            values().for_each(|x| assert_eq!(model.run(&["recv"], &[], &[]).unwrap(), [x]));
        });
    }
}

#[test]
fn one_call_may_hold_both_ends() {
    for (send, recv) in OPS {
        for placement in [Placement::Ignore, Placement::Graph] {
            let model = two_ends(send, recv, &Options::new().placement(placement));
            assert_eq!(model.run(&["recv"], &[("x", pair(1.0, 2.0))], &["send"]).unwrap(), [pair(1.0, 2.0)]);
        }
    }
}

#[test]
fn signatures_share_a_channel() {
    let model = load("devices");
    call(&model, "produce", &[("x", pair(1.0, 2.0))]).unwrap();
    assert_eq!(call(&model, "consume", &[]).unwrap(), pair(2.0, 4.0));
}

/// Strict mode shows that the loop is one compiled computation.
#[test]
fn the_host_streams_through_a_compiled_loop() {
    let model = Model::load_with(fixture("devices"), &Options::new().strict(true)).unwrap();
    let (input, output) = (model.channel("in").unwrap(), model.channel("out").unwrap());
    thread::scope(|scope| {
        let running = scope.spawn(|| call(&model, "stream", &[("count", Tensor::scalar(40))]));
        for step in 1..=40 {
            input.send(Tensor::new(&[2], [1i64, 2]).unwrap()).unwrap();
            assert_eq!(output.recv().unwrap(), pair(step as f32, 2.0 * step as f32));
        }
        assert_eq!(running.join().unwrap().unwrap(), pair(40.0, 80.0));
    });
}

#[test]
fn a_loop_that_waits_holds_no_variable() {
    let model = load("devices");
    let (input, output) = (model.channel("in").unwrap(), model.channel("out").unwrap());
    thread::scope(|scope| {
        scope.spawn(|| call(&model, "accumulate", &[("count", Tensor::scalar(2))]).unwrap());
        input.send(pair(1.0, 1.0)).unwrap();
        assert_eq!(output.recv().unwrap(), pair(1.0, 1.0));
        assert_eq!(call(&model, "add", &[("x", pair(10.0, 20.0))]).unwrap(), pair(11.0, 21.0));
        input.send(pair(1.0, 1.0)).unwrap();
        assert_eq!(output.recv().unwrap(), pair(12.0, 22.0));
    });
}

/// The first loop sends more than a channel holds, so it can end only if the second runs meanwhile.
#[test]
fn partitions_run_at_the_same_time() {
    let options = Options::new().placement(Placement::Graph);
    let model = Model::load_with(fixture("../../examples/pipeline/model"), &options).unwrap();
    let (samples, energies) = (model.channel("samples").unwrap(), model.channel("energies").unwrap());
    thread::scope(|scope| {
        let running = scope.spawn(|| model.default_signature()?.call([("count", Tensor::scalar(50))]));
        let exchange = |_| samples.send(Tensor::new(&[4], [2f32; 4])?).and_then(|()| energies.recv());
        let received = (0..50).map(exchange).collect::<Result<Vec<_>, _>>().unwrap();
        assert_eq!(received[..3], [4f32, 9.0, 12.25].map(Tensor::scalar));
        assert_eq!(running.join().unwrap().unwrap()["last_average"], Tensor::new(&[4], [2f32; 4]).unwrap());
    });
}

#[test]
fn a_wrong_shape_type_or_name_is_an_error() {
    let model = two_ends("XlaSend", "XlaRecv", &Options::new());
    let wire = model.channel("wire").unwrap();
    assert_fails(wire.send(Tensor::scalar(1f32)), "channel \"wire\" takes f32[2], but was sent f32[]");
    assert_fails(
        wire.send(Tensor::from_strings(&[2], ["a", "b"]).unwrap()),
        "channel \"wire\": expected f32",
    );
    model.run(&[], &[("x", Tensor::scalar(1f32))], &["send"]).unwrap();
    assert_fails(model.run(&["recv"], &[], &[]), "channel \"wire\" takes f32[2], but was sent f32[]");
    assert_fails(model.channel("wier"), "its channels are: wire");
}

#[test]
fn a_failed_peer_wakes_the_other_side() {
    let model = load("devices");
    thread::scope(|scope| {
        let waiting = scope.spawn(|| call(&model, "consume", &[]));
        assert_fails(call(&model, "produce", &[("x", pair(-1.0, 0.0))]), "negative");
        assert_fails(waiting.join().unwrap(), "the sender on channel \"pairs\" failed: assertion failed");
    });
    call(&model, "produce", &[("x", pair(1.0, 0.0))]).unwrap();
    assert_eq!(model.channel("pairs").unwrap().recv().unwrap(), pair(1.0, 0.0));
}

#[test]
fn an_unmatched_end_times_out() {
    let model = two_ends("XlaSend", "XlaRecv", &Options::new().channel_timeout(Duration::from_millis(10)));
    let error = model.run(&["recv"], &[], &[]).unwrap_err();
    assert_eq!(
        (error.kind(), error.message()),
        (ErrorKind::Timeout, "channel \"wire\" had no sender for 10ms")
    );
    let send = || model.run(&[], &[("x", pair(0.0, 0.0))], &["send"]);
    assert_eq!((0..100).take_while(|_| send().is_ok()).count(), 16);
    assert_fails(send(), "channel \"wire\" had no receiver for 10ms");
}
