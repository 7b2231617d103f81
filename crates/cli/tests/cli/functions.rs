use crate::{Scratch, fails, succeeds};

const OBJECTS: &str = "../recorded/objects";
const TUNING: &str = "../recorded/tuning";

#[test]
fn run_calls_a_function_and_a_scalar_chooses_its_trace() {
    let run = |more: &[&str]| succeeds(&[&["run", OBJECTS, "--input", "x=[[1, 2]]"], more].concat());
    assert_eq!(run(&[]), "output: f32[1, 2]\n  [16.5, 31.5]\n");
    assert_eq!(run(&["--input", "training=true"]), "output: f32[1, 2]\n  [-16.5, -31.5]\n");
    assert_eq!(run(&["--function", "serve"]), "y: f32[1, 2]\n  [16.5, 31.5]\n");
    assert_eq!(run(&["--function", "layers.1"]), "output: f32[1, 2]\n  [3.0, 6.0]\n");
    let largest = run(&["--function", "combine", "--input", "how='max'", "--input", "axis=1"]);
    assert_eq!(largest, "output: f32[1]\n  [2.0]\n");
    fails(1, &["run", OBJECTS, "--input", "y=1"], "it has no argument \"y\"");
    fails(1, &["run", OBJECTS, "--function", "absent"], "has no attribute");
}

#[test]
fn nested_arguments_and_results_are_named_by_their_places() {
    let scratch = Scratch::new();
    let inputs = r#"{"inputs.a": [[1, 2]], "inputs.b.0": 5, "inputs.b.1": 2, "inputs.times": 3, "pair.low": 1, "pair.high": ["w"]}"#;
    let output =
        succeeds(&["run", OBJECTS, "--function", "nested", "--inputs", &scratch.write("in.json", inputs)]);
    let headings: Vec<_> = output.lines().filter(|line| !line.starts_with(' ')).collect();
    assert_eq!(headings, ["a.0.high: f32[]", "a.0.low: string[1]", "a.1: f32[1, 2]", "z.0: f32[]"]);
}

#[test]
fn inspect_lists_the_functions_and_their_ops() {
    let output = succeeds(&["inspect", OBJECTS]);
    let call =
        "function __call__\n  (x=f32[?, 2], training=False) -> f32[?, 2]\n  (x=f32[?, 2], training=True)";
    assert!(output.contains(call) && output.contains("function layers.0.grow\n"), "{output}");
    assert!(output.contains(" LookupTableFindV2\n") && !output.contains("SaveV2"), "{output}");
}

#[test]
fn check_looks_at_functions() {
    assert!(succeeds(&["check", OBJECTS]).contains(" LookupTableInsertV2"));
    assert!(!succeeds(&["check", OBJECTS, "--function", "serve"]).contains("LookupTable"));
    // That op is inside a function which a dataset calls.
    assert!(succeeds(&["check", "../recorded/datasets", "--function", "padded"]).contains(" AsString"));

    let scratch = Scratch::new();
    let renamed = |model: &str, op: &[u8]| {
        let mut graph = std::fs::read(crate::fixtures().join(model).join("saved_model.pb")).unwrap();
        while let Some(start) = graph.windows(op.len()).position(|bytes| bytes == op) {
            graph[start] = b'X';
        }
        scratch.write("saved_model.pb", graph)
    };
    let (status, _, errors) = crate::tensorkiln(&["check", &renamed("../recorded/datasets", b"ScanDataset")]);
    assert!(status == Some(1) && errors.contains("XcanDataset"), "{errors}");
    let output = succeeds(&["check", &renamed(TUNING, b"HistogramSummary")]);
    assert!(output.contains("function summaries cannot run: it needs XistogramSummary"), "{output}");
}

#[test]
fn a_folder_can_be_made_writable_and_a_checkpoint_restored() {
    let scratch = Scratch::new();
    let path = format!("path={:?}", scratch.path("file"));
    let save = ["run", TUNING, "--signature", "save", "--input", &path];
    fails(1, &save, "may not write");
    succeeds(
        &[
            &save[..],
            &["--writable-folder", &scratch.path(""), "--restore-checkpoint", "../recorded/tuning/trained"],
        ]
        .concat(),
    );
    let restored = succeeds(&[
        "run",
        TUNING,
        "--signature",
        "restore",
        "--input",
        &path,
        "--allow-folder",
        &scratch.path(""),
    ]);
    assert!(restored.contains("[11.0, 12.0]"), "{restored}");
}
