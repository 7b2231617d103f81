//! Bad models and broken-off writes, as the command's user meets them.

use std::fs;

use crate::{Scratch, fails, fixtures};

const FLOAT: &str = "attr { key: 'T' value { type: DT_FLOAT } }";

#[test]
fn a_bad_graph_gets_its_cause() {
    let neg = |name, input| format!("node {{ name: '{name}' op: 'Neg' input: '{input}' {FLOAT} }}");
    let constant = |size| {
        format!(
            "node {{ name: 'y' op: 'Const' attr {{ key: 'dtype' value {{ type: DT_FLOAT }} }}
             attr {{ key: 'value' value {{ tensor {{ dtype: DT_FLOAT tensor_shape {{ {size} {size} }} }} }} }} }}"
        )
    };
    let recursion = "node { name: 'y' op: 'f' } library { function {
        signature { name: 'f' output_arg { name: 'r' type: DT_FLOAT } }
        node_def { name: 'again' op: 'f' } ret { key: 'r' value: 'again:r:0' } } }";
    let unknown = "node { name: 'a' op: 'Odd' } node { name: 'b' op: 'Novel' input: 'a' }";
    let last = "node { name: 'y' op: 'Last' input: 'b:1' }";
    let branch = "node { name: 'y' op: 'StatelessIf' input: 'b' attr { key: 'Tcond' value { type: DT_BOOL } }
        attr { key: 'Tin' value { list {} } } attr { key: 'Tout' value { list { type: DT_FLOAT } } }
        attr { key: 'then_branch' value { func { name: 'f' } } }
        attr { key: 'else_branch' value { func { name: 'f' } } } }
        library { function { signature { name: 'f' output_arg { name: 'r' type: DT_FLOAT } }
        node_def { name: 'c' op: 'Inner' } ret { key: 'r' value: 'c:out:0' } } }";
    let cases = [
        (neg("y", "a") + &neg("a", "y"), "cycle"),
        (neg("y", "gone"), "\"gone\" names a node that does not exist"),
        (recursion.to_owned(), "function \"f\" calls itself"),
        (neg("y", "b") + unknown, "2 ops are not supported: Novel, Odd"),
        (neg("y", "b") + unknown, "help: Novel, Odd come from a library that is not known here"),
        (last.to_owned() + unknown, "3 ops are not supported: Last, Novel, Odd"),
        (branch.to_owned() + unknown, "3 ops are not supported: Inner, Novel, Odd"),
        (constant("dim { size: 4294967296 }"), "is too large"),
        (constant("dim { size: 16000000 }"), "cannot allocate"),
        ("node { attr { value { func { ".repeat(100), "nested more than 100 deep"),
    ];
    let scratch = Scratch::new();
    for (graph, expected) in cases {
        fails(1, &["run", &scratch.write("graph.pbtxt", graph), "--fetch", "y"], expected);
    }
}

#[test]
fn a_wrong_call_is_shown_the_right_one() {
    let run = |more: &[&str], expected| fails(1, &[&["run", "tf2"], more].concat(), expected);
    run(&["--input", "z=1"], "its inputs are: x f32[?, 3]");
    run(&["--input", "x=[1, 2]"], "must have shape [?, 3], but has [2]");
    run(&["--input", "x=[['a', 'b', 'c']]"], "string");
    run(&["--signature", "predict"], "serving_default");
}

#[test]
fn a_damaged_model_gets_its_cause() {
    const SHARD: &str = "variables/variables.data-00000-of-00001";
    type Damage = fn(&mut Vec<u8>);
    let cases: [(&str, Damage, &str); 5] = [
        ("saved_model.pb", |file| file.truncate(1000), "truncated"),
        ("variables/variables.index", |file| file.truncate(100), "truncated"),
        (SHARD, |file| file.truncate(10), "truncated"),
        (SHARD, |file| file[2] ^= 1, "fails its checksum"),
        (SHARD, |file| *file = b"version https://git-lfs.github.com/spec/v1\n".into(), "git lfs pull"),
    ];
    for (damaged, damage, expected) in cases {
        let scratch = Scratch::new();
        fs::create_dir(scratch.path("variables")).unwrap();
        for name in ["saved_model.pb", "variables/variables.index", SHARD] {
            let mut contents = fs::read(fixtures().join("tf2").join(name)).unwrap();
            if name == damaged {
                damage(&mut contents);
            }
            scratch.write(name, contents);
        }
        fails(1, &["run", &scratch.path(""), "--inputs", "arrays/plain.npz"], expected);
    }
}

/// The system kills a process that writes more than its limit on a file's size.
#[cfg(unix)]
#[test]
fn a_process_that_dies_while_writing_leaves_the_old_file() {
    let scratch = Scratch::new();
    let run = ["run", "tf2", "--inputs", "arrays/plain.npz"];
    for (option, name, files) in [
        ("--output", "y.npz", &["y.npz"][..]),
        ("--save-checkpoint", "c", &["c.index", "c.data-00000-of-00001"]),
    ] {
        let path = scratch.path(name);
        let arguments = [&run[..], &[option, &path]].concat();
        let contents = || Vec::from_iter(files.iter().map(|file| fs::read(scratch.path(file)).unwrap()));
        crate::succeeds(&arguments);
        let before = contents();
        let mut limited = std::process::Command::new("sh");
        limited.args([
            "-c",
            "ulimit -c 0; ulimit -f 0; exec \"$0\" \"$@\"",
            env!("CARGO_BIN_EXE_tensorkiln"),
        ]);
        assert!(!limited.args(&arguments).current_dir(fixtures()).output().unwrap().status.success());
        assert_eq!(contents(), before);
    }
}
