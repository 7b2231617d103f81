use serde_json::{Value, json};

use crate::{Scratch, fails, succeeds, tensorkiln};

#[test]
fn devices_lists_the_cpu_and_says_why_there_is_no_gpu() {
    let (status, list, note) = tensorkiln(&["devices"]);
    assert!(status == Some(0) && list.starts_with("cpu          /device:CPU:0"));
    assert_ne!(list.contains("/device:GPU:0"), note.starts_with("note: device cuda "), "{list}{note}");
    if !note.is_empty() {
        fails(1, &["run", "tf2", "--device", "cuda"], note["note: ".len()..].trim_end());
    }
}

#[test]
fn the_environment_chooses_the_instruction_set() {
    let with_isa = |name: &str, arguments: &[&str]| {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_tensorkiln"));
        let output =
            command.args(arguments).env("TENSORKILN_ISA", name).current_dir(crate::fixtures()).output();
        output
            .map(|it| (it.status.code(), String::from_utf8([it.stdout, it.stderr].concat()).unwrap()))
            .unwrap()
    };
    let lowest = if cfg!(target_arch = "x86_64") { "sse2" } else { "portable" };
    let widest = ["avx512", "avx2", "sse4.2", "neon", lowest]
        .into_iter()
        .find(|name| with_isa(name, &["devices"]).1.contains(&format!(", {name}, ")))
        .unwrap();
    assert_eq!(with_isa("", &["devices"]), with_isa(widest, &["devices"]));
    assert!(
        with_isa(&lowest.to_uppercase(), &["devices"]).1.contains(&format!("{lowest}, no generated code"))
    );
    let run = ["run", "tf2", "--input", "x=[[1, 2, 3], [4, 5, 6]]"];
    assert_eq!(with_isa(lowest, &run), (Some(0), crate::Y.to_owned()));
    let (status, message) = with_isa("avx3", &run);
    assert!(status == Some(1) && message.contains(&format!("instruction sets are: {lowest}")), "{message}");
}

#[test]
fn ops_prints_names_or_constraints() {
    let names = succeeds(&["ops", "--device", "XLA_GPU_JIT"]);
    assert!(names.lines().eq(tensorkiln::registered_ops("XLA_GPU_JIT").unwrap()));
    let ops: Value = serde_json::from_str(&succeeds(&["ops", "--json"])).unwrap();
    assert_eq!(ops["Softmax"], json!({"T": ["bfloat16", "float16", "float32", "float64"]}));
    fails(1, &["ops", "--device", "TPU"], "XLA_CPU_JIT, XLA_GPU_JIT");
}

#[test]
fn check_tells_where_each_reachable_node_runs() {
    let report = succeeds(&["check", "devices", "--signature", "distinct"]);
    let on_host = report.split_once("on the host: 3 nodes").unwrap().1;
    assert!(
        on_host.contains("1 Unique, such as Unique") && on_host.ends_with("missing: 0 nodes\n"),
        "{report}"
    );
    assert!(succeeds(&["check", "frozen.pb"]).contains("1 MatMul\n"));
    succeeds(&["check", "training/model.meta"]);

    // Only a GPU would take the branch with the missing op.
    succeeds(&["check", "devices"]);
    let (status, report, errors) = tensorkiln(&["check", "devices", "--device", "cuda"]);
    assert!(
        status == Some(1) && report.contains("missing: 1 nodes") && errors.contains("PyFunc"),
        "{report}"
    );
}

#[test]
fn check_names_all_that_is_missing() {
    let scratch = Scratch::new();
    let graph =
        scratch.write("g.pbtxt", "node { name: 'a' op: 'Foo' } node { name: 'b' op: 'IO>Bar' input: 'a' }");
    let (status, _, errors) = tensorkiln(&["check", &graph]);
    let lines: Vec<_> = errors.lines().collect();
    assert_eq!((status, lines[0]), (Some(1), "error: the model needs what is not supported: Foo, IO>Bar"));
    assert!(lines[1].contains("IO>Bar comes from TensorFlow I/O; export the model without"), "{errors}");
    assert!(lines[2].contains("Foo comes from a library that is not known here"), "{errors}");
    assert!(!tensorkiln(&["check", &graph, "--fetch", "a"]).1.contains("Bar"));
}

#[test]
fn transfers_are_logged_with_both_shapes() {
    let run = ["run", "devices", "--signature", "there_and_back", "--input", "x=[1,2]", "--verbose"];
    assert!(!tensorkiln(&run).2.contains("transfer"));
    let (_, output, log) = tensorkiln(&[&run[..], &["--placement", "graph"]].concat());
    assert!(output.contains("[6.0, 20.0]"), "{output}");
    for line in ["f32[2] on /device:TPU:0 -> f32[2] on host", "f32[2] on host -> f32[2] on /device:TPU:1"] {
        assert!(log.contains(line), "{log}");
    }
}

#[test]
fn run_is_strict_times_out_and_saves_when_asked() {
    fails(1, &["run", "devices", "--signature", "distinct", "--input", "x=[1,2]", "--strict"], "(Unique)");
    fails(
        1,
        &["run", "devices", "--signature", "consume", "--channel-timeout", "0.01"],
        "\"pairs\" had no sender",
    );
    let scratch = Scratch::new();
    succeeds(&[
        "run",
        "training/model.meta",
        "--target",
        "init",
        "--save-checkpoint",
        &scratch.path("saved"),
    ]);
    assert!(std::fs::exists(scratch.path("saved.index")).unwrap());
}

#[test]
fn check_lists_what_would_travel_between_a_gpu_and_the_host() {
    let node = |name, op, input| format!("node {{ name: '{name}' op: '{op}' {input} }}\n");
    let typed = |input| format!("input: '{input}' attr {{ key: 'T' value {{ type: DT_FLOAT }} }}");
    let nodes = [
        node("x", "Placeholder", "attr { key: 'dtype' value { type: DT_FLOAT } }".to_owned()),
        node("a", "Square", typed("x")),
        node("b", "Identity", typed("a")),
        node("c", "Unique", typed("b")),
        node("d", "Digamma", typed("c")),
    ];
    let scratch = Scratch::new();
    let graph = scratch.write("g.pbtxt", nodes.concat());
    let expected = "transfers: 3
  there and back: d (Digamma), which has no kernel
  to the device: from c (Unique) to d (Digamma)
  to the host: from a (Square) to c (Unique)
";
    let report = succeeds(&["check", &graph, "--device", "cuda"]);
    assert!(report.ends_with(expected), "{report}");
    assert!(!succeeds(&["check", &graph]).contains("transfers"));
}
