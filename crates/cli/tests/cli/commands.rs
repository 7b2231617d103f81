use std::fs;

use crate::{Scratch, Y, fails, succeeds};

#[test]
fn the_example_reads_its_digits() {
    let output = succeeds(&[
        "run",
        "../../examples/digits/model",
        "--input",
        "images=../../examples/digits/images.npy",
    ]);
    assert!(output.starts_with("digit: i64[5]\n  [9, 0, 8, 9, 8]\nprobabilities: f32[5, 10]\n"), "{output}");
}

#[test]
fn fetches_are_named_as_typed() {
    let output =
        succeeds(&["run", "frozen.pbtxt", "--inputs", "arrays/plain.npz", "--fetch", "y", "--fetch", "y:0"]);
    assert_eq!(output, format!("{Y}{}", Y.replace("y:", "y:0:")));
    fails(1, &["run", "frozen.pb"], "its likely outputs are: y:0");
}

#[test]
fn tags_pick_a_graph() {
    let output = succeeds(&[
        "run",
        "tf1",
        "--tags",
        "serve,gpu",
        "--input",
        "x=[[1, 0, 0]]",
        "--device",
        "interpreter",
    ]);
    assert_eq!(output, "y: f32[1, 2]\n  [1.0, 2.0]\n");
    fails(1, &["run", "tf1", "--tags", "train"], "the sets of tags are");
}

#[test]
fn a_large_output_is_summarised() {
    let values = format!("x={:?}", Vec::from_iter(0..100));
    let output = succeeds(&["run", "tf2", "--signature", "scale", "--input", &values]);
    assert!(output.ends_with("24.0, 27.0, ...]\n  min 0.0, max 297.0, mean 148.5\n"), "{output}");
}

#[test]
fn an_output_file_reads_back() {
    let scratch = Scratch::new();
    let out = scratch.path("out.npz");
    let echo = ["run", "tf2", "--signature", "echo"];
    assert_eq!(
        succeeds(&[&echo[..], &["--input", r#"text=[["a\u0000b"], [""]]"#, "--output", &out]].concat()),
        ""
    );
    assert_eq!(
        succeeds(&[&echo[..], &["--inputs", &out]].concat()),
        "text: string[2, 1]\n  [\"a\\0b\"]\n  [\"\"]\n"
    );
}

#[test]
fn a_failed_run_leaves_the_old_output_and_nothing_else() {
    let scratch = Scratch::new();
    let out = scratch.write("out.npz", "old");
    fails(1, &["run", "tf2", "--signature", "rows", "--input", "indices=[7]", "--output", &out], "7");
    fs::create_dir(scratch.path("folder")).unwrap();
    fails(
        1,
        &["run", "tf2", "--inputs", "arrays/plain.npz", "--output", &scratch.path("folder")],
        "cannot write",
    );
    assert_eq!(fs::read_to_string(out).unwrap(), "old");
    assert_eq!(fs::read_dir(scratch.path("")).unwrap().count(), 2);
}

#[cfg(unix)]
#[test]
fn an_output_replaces_neither_a_special_file_nor_a_link() {
    let scratch = Scratch::new();
    let run = ["run", "tf2", "--device", "interpreter", "--inputs", "arrays/plain.npz", "--output"];
    let (socket, link, target) = (scratch.path("socket"), scratch.path("link"), scratch.write("target", ""));
    std::os::unix::net::UnixListener::bind(&socket).unwrap();
    fails(1, &[&run[..], &[&socket]].concat(), "it is not a regular file");

    std::os::unix::fs::symlink(&target, &link).unwrap();
    succeeds(&[&run[..], &[&link]].concat());
    assert!(fs::symlink_metadata(link).unwrap().is_symlink());
    assert!(fs::read(target).unwrap().starts_with(b"PK"));
}

#[test]
fn bad_usage_exits_with_2() {
    fails(2, &["run"], "<MODEL>");
    fails(2, &["run", "tf2", "--input", "x"], "expected NAME=VALUE");
    fails(2, &["run", "tf2", "--device", "tpu"], "the devices are: cpu, interpreter, cuda");
    fails(2, &["run", "tf2", "--signature", "echo", "--fetch", "x"], "cannot be used with");
    fails(2, &["bench", "tf2", "--seconds", "nan"], "expected seconds");
}

#[test]
fn inspect_shows_signatures_ops_and_weights() {
    let output = succeeds(&["inspect", "tf2"]);
    let expected = [
        "signature serving_default\n  input  x f32[?, 3]\n  output y f32[?, 2]\n",
        "input  factor f32[] (optional)\n",
        " 1 MatMul\n",
        "variables: 40 B, 9 elements in 3 tensors\n",
    ];
    assert!(expected.iter().all(|part| output.contains(part)) && !output.contains("RestoreV2"), "{output}");
    assert!(succeeds(&["inspect", "frozen.pb"]).contains("  input  x:0 f32[?, 3]\n  output y:0 f32[...]\n"));
    fails(1, &["inspect", "absent"], "cannot read absent");
}

#[test]
fn bench_makes_up_inputs_and_reports_each_stage() {
    let output = succeeds(&["bench", "tf2", "--seconds", "0"]);
    let stages: Vec<_> = output.lines().filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(stages, ["inputs", "load", "compile", "call"]);
    assert!(output.contains("x f32[1, 3]"), "{output}");
    fails(1, &["bench", "tf2", "--signature", "echo"], "cannot make up a value for input text");
}

#[test]
fn a_model_reads_another_folder_only_if_it_is_allowed() {
    let (own, data, other) = (Scratch::new(), Scratch::new(), Scratch::new());
    let model = own.write(
        "read.pbtxt",
        r#"node { name: "path" op: "Placeholder" attr { key: "dtype" value { type: DT_STRING } } }
           node { name: "text" op: "ReadFile" input: "path" }"#,
    );
    let input = format!("path={:?}", data.write("greeting", "hello"));
    let run = ["run", &model, "--input", &input, "--fetch", "text"];
    let (data, other) = (data.path(""), other.path(""));
    let run_elsewhere = [&run[..], &["--allow-folder", &other]].concat();
    fails(1, &run, "outside the model's folder");
    fails(1, &run_elsewhere, "outside the model's folder");
    assert_eq!(
        succeeds(&[&run_elsewhere[..], &["--allow-folder", &data]].concat()),
        "text: string[]\n  \"hello\"\n"
    );
}

#[test]
fn profile_lists_and_traces_the_same_kernels() {
    let scratch = Scratch::new();
    let path = scratch.path("trace.json");
    let output = succeeds(&[
        "profile",
        "../../examples/digits/model",
        "--input",
        "images=../../examples/digits/images.npy",
        "--seconds",
        "0",
        "--trace",
        &path,
    ]);
    let lines: Vec<_> = output.lines().collect();
    let [call, machine, "", heading, ref rows @ ..] = lines[..] else { panic!("{output}") };
    assert!(call.ends_with(&format!(" in {} kernels", rows.len())), "{output}");
    assert!(machine.contains("GFLOP/s") && heading.ends_with("kernel"), "{output}");

    let trace: serde_json::Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    assert!(!events.is_empty() && events.len() == rows.len(), "{output}{trace}");
    assert_eq!(events[0]["ts"], 0.0);
    for event in events {
        let [name, nodes] = [&event["name"], &event["args"]["nodes"]].map(|text| text.as_str().unwrap());
        assert!(rows.iter().any(|row| row.ends_with(&format!("{name}  <- {nodes}"))), "{output}{event}");
        assert!(event["ph"] == "X" && event["dur"].is_f64(), "{event}");
    }
}
