use std::fs::{self, File};
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

fn floats(shape: &[usize], values: &[f32]) -> Value {
    let bytes: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
    json!({"dtype": "float32", "shape": shape, "data": BASE64_STANDARD.encode(bytes)})
}

#[test]
fn each_step_gets_values_or_an_error() {
    let step = |fetch: &str| json!({"feeds": {"x:0": floats(&[1, 3], &[1.0, 0.0, 0.0])}, "fetches": [fetch], "targets": []});
    let affine = BASE64_STANDARD.encode(fs::read("../../tests/fixtures/frozen.pb").unwrap());
    let novel = BASE64_STANDARD.encode("node { name: 'n' op: 'Novel' }");
    let cases = [
        json!({"graph": affine, "steps": [step("y:0"), step("z:0")]}),
        json!({"graph": novel, "steps": [{"feeds": {}, "fetches": [], "targets": ["n"]}]}),
    ];
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, format!("{}\n{}\n", cases[0], cases[1])).unwrap();
    let input = File::open(&file).unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_tensorkiln-conformance")).stdin(input).output().unwrap();

    let replies: Vec<Value> =
        serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(Result::unwrap).collect();
    assert_eq!(replies[0]["steps"][0], json!({"values": [floats(&[1, 2], &[1.5, 1.5])]}));
    assert_eq!(replies[0]["steps"][1]["unsupported"], false);
    assert_eq!(replies[1]["steps"][0]["unsupported"], true);
}
