use crate::{fails, succeeds};

const GREEDY: &str = "../graphs/greedy.pbtxt";

#[test]
fn a_timeout_ends_an_endless_loop() {
    let run = ["run", GREEDY, "--fetch", "total", "--input", "step=0", "--timeout", "0.05"];
    fails(1, &run, "longer than its timeout of 50ms");
}

#[test]
fn memory_is_limited_in_any_unit() {
    let ramp = |size, limit| ["run", GREEDY, "--fetch", "ramp", "--input", size, "--max-memory", limit];
    for limit in ["1MiB", "1 mib", "1048576", "1024Ki"] {
        fails(1, &ramp("size=1000000", limit), "its memory is limited to 1.0 MiB");
    }
    assert!(succeeds(&ramp("size=1000000", "0.1GB")).starts_with("ramp: f32[1000000]"));
    fails(2, &ramp("size=1", "plenty"), "--max-memory");
}

#[cfg(target_os = "linux")]
#[test]
fn ctrl_c_ends_a_call() {
    use std::io::{BufRead, BufReader};
    use std::os::unix::process::ExitStatusExt;
    use std::process::{Command, Stdio};

    use crate::fixtures;

    // Tests that a shell runs in the background would pass on its order to ignore the signal.
    let mut child = Command::new("env")
        .args(["--default-signal=INT", env!("CARGO_BIN_EXE_tensorkiln")])
        .args(["run", GREEDY, "--fetch", "total", "--input", "step=0", "--verbose", "--timeout", "60"])
        .current_dir(fixtures())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(log.any(|line| line.unwrap().contains("lowering")));
    Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap();
    assert_eq!(child.wait().unwrap().signal(), Some(2));
}
