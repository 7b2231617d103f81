use tensorkiln::{Device, ErrorKind, Model, Options, Placement, Tensor};

use crate::{assert_fails, call, fixture, load, pair, x, y};

fn load_with(options: Options) -> Model {
    Model::load_with(fixture("devices"), &options).unwrap()
}

fn placed() -> Options {
    Options::new().placement(Placement::Graph)
}

fn strict() -> Options {
    Options::new().strict(true)
}

#[test]
fn tensors_stay_on_a_device_and_share_the_host_s_memory() {
    assert!(tensorkiln::devices().contains(&Device::Cpu));
    let (model, input) = (load("tf2"), x());
    let on_tpu = model.to_device(input.clone(), Some("/device:TPU:3")).unwrap();
    assert_eq!(format!("{on_tpu:?}"), "f32[2, 3] on /device:TPU:3");
    let on_cpu = model.copy_to_device(&on_tpu, None).unwrap();
    assert_eq!(on_cpu.to_host().unwrap().as_bytes().unwrap().as_ptr(), input.as_bytes().unwrap().as_ptr());

    let outputs = model.default_signature().unwrap().call_on_device([("x", on_cpu)]).unwrap();
    assert_eq!((outputs["y"].device(), outputs["y"].to_host().unwrap()), ("/device:CPU:0".into(), y()));
    let scaled = model.signature("scale").unwrap().call_on_device([("x", outputs["y"].clone())]).unwrap();
    assert_eq!(scaled["scaled"].to_host().unwrap().as_slice::<f32>().unwrap()[0], 67.5);
    assert_fails(
        model.default_signature().unwrap().call_on_device([("x", outputs["y"].clone())]),
        "must have shape",
    );
    assert_fails(model.to_device(x(), Some("TPU:first")), "no device name");
}

#[test]
fn placement_changes_where_a_graph_runs_and_not_its_answer() {
    for (options, device) in [(Options::new(), "/device:CPU:0"), (placed(), "/device:TPU:0")] {
        let model = load_with(options);
        let input = model.to_device(pair(1.0, 2.0), None).unwrap();
        let outputs = model.signature("there_and_back").unwrap().call_on_device([("x", input)]).unwrap();
        assert_eq!(outputs["output_0"].device(), device);
        assert_eq!(outputs["output_0"].to_host().unwrap(), pair(6.0, 20.0));
        assert_eq!(call(&model, "loop_across", &[("count", Tensor::scalar(3))]).unwrap(), Tensor::scalar(14));
    }
}

#[test]
fn a_failing_partition_ends_the_call_and_names_its_device() {
    let model = load_with(placed());
    assert_fails(call(&model, "there_and_back", &[("x", pair(f32::NAN, 0.0))]), "/device:TPU:1");
    assert_eq!(call(&model, "there_and_back", &[("x", pair(1.0, 0.0))]).unwrap(), pair(6.0, 0.0));
}

#[test]
fn a_constant_is_made_on_any_device_and_a_damaged_one_is_named() {
    let graph = |device: &str, content: &str| {
        let tensor =
            format!("dtype: DT_UINT8 tensor_shape {{ dim {{ size: 2 }} }} tensor_content: '{content}'");
        format!(
            "node {{ name: 'table' op: 'Const' device: '{device}'
               attr {{ key: 'dtype' value {{ type: DT_UINT8 }} }} attr {{ key: 'value' value {{ tensor {{ {tensor} }} }} }} }}
             node {{ name: 'sum' op: 'AddV2' device: '{device}' input: ['table', 'table']
               attr {{ key: 'T' value {{ type: DT_UINT8 }} }} }}"
        )
    };
    let run = |graph: String, fetch| Model::from_graph_def(graph, &placed())?.run(&[fetch], &[], &[]);
    assert_eq!(run(graph("/device:TPU:0", "ab"), "sum").unwrap(), [Tensor::new(&[2], [194u8, 196]).unwrap()]);
    for fetch in ["table", "sum"] {
        let error = run(graph("/device:TPU:0", "abc"), fetch).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument);
        assert!(error.to_string().contains("table (Const)"), "{error}");
    }
    assert_fails(run(graph("/device:TPU:x", "ab"), "sum"), "no device name");
}

#[test]
fn device_index_picks_a_branch_and_the_others_need_no_support() {
    let pick =
        |options, signature| call(&load_with(options), signature, &[]).unwrap().as_slice::<i32>().unwrap()[0];
    assert_eq!(pick(Options::new(), "pick"), 10);
    assert_eq!(pick(placed(), "pick"), 30);
    assert_eq!(pick(strict(), "pick"), 40);
    assert_eq!(pick(Options::new(), "pick_compiled"), 40);
    assert_eq!(pick(placed(), "pick_compiled"), 40);
}

#[test]
fn strict_mode_compiles_the_whole_call_or_lists_what_prevents_that() {
    let (lenient, model) = (load("devices"), load_with(strict()));
    let input = [("x", pair(1.0, 2.0))];
    assert_eq!(call(&model, "add", &input).unwrap(), pair(1.0, 2.0));
    assert_eq!(call(&model, "produce", &input).unwrap(), pair(1.0, 2.0));
    for (signature, causes) in [
        ("distinct", &["(Unique)", "(AsString)", "(StringLength)"][..]),
        ("sized_by_data", &["(Fill): its shape depends"]),
    ] {
        call(&lenient, signature, &input).unwrap();
        let error = call(&model, signature, &input).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(causes.iter().all(|cause| error.message().contains(cause)), "{error}");
    }
    assert_fails(
        call(&load_with(placed().strict(true)), "there_and_back", &input),
        "/device:TPU:0, /device:TPU:1",
    );
}

#[test]
fn registered_ops_are_sorted_and_only_two_devices_have_them() {
    for device in ["XLA_CPU_JIT", "XLA_GPU_JIT"] {
        let ops = tensorkiln::registered_ops(device).unwrap();
        assert!(ops.is_sorted_by(|a, b| a < b));
        let has = |op: &str| ops.iter().any(|known| known == op);
        assert!(
            ["MatMul", "While", "Where", "XlaSend", "DeviceIndex"].into_iter().all(has)
                && !has("StringSplit")
        );
    }
    assert_fails(tensorkiln::registered_ops("cpu"), "XLA_CPU_JIT, XLA_GPU_JIT");
}
