//! What `--output` writes, `--inputs` reads back.

use std::fs;

use crate::{Scratch, fails, succeeds};

#[test]
fn a_string_s_last_zero_bytes_are_kept_or_the_file_is_refused() {
    let scratch = Scratch::new();
    let (npz, json, again) =
        (scratch.write("out.npz", "old"), scratch.path("out.json"), scratch.path("2.JSON"));
    let echo = ["run", "tf2", "--signature", "echo"];
    let call = [&echo[..], &["--input", r#"text=["a", "b\u0000\u0000", {b64: "/wA="}, "\"é\n"]"#]].concat();
    let expected = "string 1 of \"text\" ends in a zero byte, which NumPy would drop; write a .json file";
    fails(1, &[&call[..], &["--output", &npz]].concat(), expected);
    assert_eq!(fs::read(npz).unwrap(), b"old");

    succeeds(&[&call[..], &["--output", &json]].concat());
    let written = fs::read_to_string(&json).unwrap();
    assert_eq!(
        written,
        "{\n  \"text\": [\"a\", \"b\\u0000\\u0000\", {\"b64\": \"/wA=\"}, \"\\\"é\\n\"]\n}\n"
    );
    assert_eq!(succeeds(&[&echo[..], &["--inputs", &json]].concat()), succeeds(&call));
    succeeds(&[&echo[..], &["--inputs", &json, "--output", &again]].concat());
    assert_eq!(fs::read_to_string(again).unwrap(), written);
}

#[test]
fn json_keeps_values_of_every_type() {
    let scratch = Scratch::new();
    for (dtype, value) in [
        ("FLOAT", "[[0.10000000149011612, -0.0, 1.401298464324817e-45], [NaN, Infinity, -Infinity]]"),
        ("DOUBLE", "1e300"),
        ("BFLOAT16", "[1.0078125]"),
        ("INT64", "[-9223372036854775808, 9007199254740993]"),
        ("UINT64", "[18446744073709551615]"),
        ("QINT8", "[-128]"),
        ("BOOL", "[[true], [false]]"),
        ("COMPLEX64", r#"[{"re": 1.0, "im": -0.5}]"#),
        ("STRING", "[[], []]"),
        ("INT32", r#"{"empty": [0, 3]}"#),
    ] {
        let node = format!(
            "node {{ name: 'x' op: 'Placeholder' attr {{ key: 'dtype' value {{ type: DT_{dtype} }} }} }}"
        );
        let (graph, out) = (scratch.write("graph.pbtxt", node), scratch.path("out.json"));
        succeeds(&["run", &graph, "--input", &format!("x={value}"), "--fetch", "x", "--output", &out]);
        assert_eq!(fs::read_to_string(out).unwrap(), format!("{{\n  \"x\": {value}\n}}\n"));
    }
}

#[test]
fn an_object_that_is_no_value_is_refused() {
    let echo = |value| ["run", "tf2", "--signature", "echo", "--input", value];
    fails(1, &echo("text={b64: '!'}"), "is not Base64");
    fails(1, &echo("text={empty: [2]}"), "one is an object");
    fails(1, &echo("text=['a', {re: 1, im: 2}]"), "one is an object");
}
