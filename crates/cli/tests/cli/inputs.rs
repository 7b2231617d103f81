use std::fs;

use crate::{Scratch, Y, fails, fixtures, succeeds};

fn echo(value: &str) -> String {
    succeeds(&["run", "tf2", "--signature", "echo", "--input", &format!("text={value}")])
}

#[track_caller]
fn refuses(value: &str, expected: &str) {
    fails(1, &["run", "tf2", "--input", &format!("x={value}")], expected);
}

/// A `.npy` file with this header and no elements.
fn npy(header: &str) -> Vec<u8> {
    [&b"\x93NUMPY\x01\0"[..], &(header.len() as u16).to_le_bytes(), header.as_bytes()].concat()
}

#[test]
fn every_form_of_array_gives_the_same_answer() {
    let forms = [
        "big_endian",
        "big_endian_int64",
        "float16",
        "float64",
        "fortran",
        "uint8",
        "version1",
        "version2",
        "version3",
    ];
    for form in forms {
        assert_eq!(succeeds(&["run", "tf2", "--input", &format!("x=arrays/{form}.npy")]), Y, "{form}");
    }
    for archive in ["arrays/plain.npz", "arrays/compressed.npz"] {
        assert_eq!(succeeds(&["run", "tf2", "--inputs", archive]), Y, "{archive}");
    }
}

#[test]
fn a_header_from_python_2_is_read() {
    let scratch = Scratch::new();
    let header = npy("{'shape': (2L, 3L), 'fortran_order': False, 'descr': '|u1'}\n");
    let path = scratch.write("old.npy", [header, vec![1, 2, 3, 4, 5, 6]].concat());
    assert_eq!(succeeds(&["run", "tf2", "--input", &format!("x={path}")]), Y);
}

#[test]
fn every_form_of_string_gives_its_utf_8() {
    let forms = [
        "arrays/bytes.npy",
        "arrays/unicode.npy",
        "arrays/unicode_big_endian_fortran.npy",
        r#"[["four", "é"], ["", "窯"]]"#,
    ];
    for form in forms {
        assert_eq!(echo(form), "text: string[2, 2]\n  [\"four\", \"é\"]\n  [\"\", \"窯\"]\n", "{form}");
    }
}

#[test]
fn a_file_s_bytes_are_one_string_of_the_input_s_rank() {
    let scratch = Scratch::new();
    assert_eq!(echo(&format!("@{}", scratch.write("raw", "a\r\n\0"))), "text: string[]\n  \"a\\r\\n\\0\"\n");
    let words = format!("words=@{}", scratch.write("word", "kiln"));
    assert_eq!(succeeds(&["run", "vocabulary", "--input", &words]), "ids: i64[1]\n  [2]\n");
}

#[test]
fn json_comes_as_a_literal_a_file_or_an_object() {
    let scratch = Scratch::new();
    let rows = "[[1, 2.0, 3e0],\r\n [4, 5, 6]]";
    for value in [rows, &scratch.write("x.json", format!("\u{feff}{rows}\r\n"))] {
        assert_eq!(succeeds(&["run", "tf2", "--input", &format!("x={value}")]), Y);
    }
    assert_eq!(
        succeeds(&["run", "tf2", "--inputs", &scratch.write("all.json", format!("{{\"x\": {rows}}}"))]),
        Y
    );
    let overridden = scratch.write("other.json", "{\"x\": 0}");
    assert_eq!(succeeds(&["run", "tf2", "--inputs", &overridden, "--input", &format!("x={rows}")]), Y);
}

#[test]
fn json_may_be_as_python_and_people_write_it() {
    let scale = |x: &str| succeeds(&["run", "tf2", "--signature", "scale", "--input", &format!("x={x}")]);
    assert!(scale("[NaN, -Infinity, .5, /* last */ 1,]").ends_with("[NaN, -inf, 1.5, 3.0]\n"));
    assert_eq!(echo("['a', 'b']"), echo(r#"["a", "b"]"#));
}

#[test]
fn bad_json_is_refused() {
    refuses("[[1, 2, 3], [4]]", "every list on axis 1 must have 3 elements, but one is a list of 1");
    refuses("[[1, null, 3]]", "but one is null");
    refuses("[[1, [2], 3]]", "but one is a list of 1");
    refuses("[[1, 2, 16777217]]", "16777217 does not fit");
    refuses("[[0.5, 2, 9007199254740993]]", "9007199254740993 is too large");
    refuses("hello", "a string needs double quotes");
    refuses(&"[".repeat(1000), "nested more than 128 deep");
}

#[test]
fn bad_arrays_are_refused() {
    let scratch = Scratch::new();
    let with_header =
        |fields: &str| scratch.write("x.npy", npy(&format!("{{'fortran_order': False, {fields}}}")));
    refuses("absent.npy", "cannot read absent.npy");
    refuses("arrays/pickled.npy", "astype(\"S\")");
    refuses("arrays/plain.npz", "use --inputs FILE");
    refuses("frozen.pb", "put @ before its name");
    refuses(&with_header("'descr': '<f4', 'shape': (1000000, 1000000)"), "it is truncated");
    refuses(&with_header("'descr': '<f4', 'shape': (4294967296, 4294967296)"), "is too large");
    refuses(&with_header("'descr': '<f4', 'shape': (-1,)"), "its header is damaged");
    refuses(&with_header("'descr': '<M8[s]', 'shape': ()"), "is no tensor type");
    refuses(&with_header("'descr': [('a', '<f4')], 'shape': ()"), "it holds records");
    fails(1, &["run", "tf2", "--inputs", "arrays/version1.npy"], "use --input NAME=FILE");
}

#[test]
fn a_damaged_archive_is_refused() {
    let scratch = Scratch::new();
    let mut archive = fs::read(fixtures().join("arrays/plain.npz")).unwrap();
    fails(1, &["run", "tf2", "--inputs", &scratch.write("cut.npz", &archive[..200])], "truncated or damaged");
    let six = archive.windows(4).position(|bytes| bytes == 6.0f32.to_le_bytes()).unwrap();
    archive[six] ^= 1;
    fails(1, &["run", "tf2", "--inputs", &scratch.write("changed.npz", &archive)], "checksum");
}
