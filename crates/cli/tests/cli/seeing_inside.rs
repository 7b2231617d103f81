use std::fs;

use itertools::Itertools;

use crate::{Scratch, fails, succeeds, tensorkiln};

const DIGITS: [&str; 3] =
    ["../../examples/digits/model", "--input", "images=../../examples/digits/images.npy"];

fn cuts(fetch: &str) -> [&str; 5] {
    ["../graphs/cuts.pbtxt", "--input", "x=[0, 3]", "--fetch", fetch]
}

fn explain(call: &[&str]) -> String {
    let scratch = Scratch::new();
    let path = scratch.path("page.html");
    let said = succeeds(&[&["explain", "--seconds", "0", "--output", &path], call].concat());
    assert!(said.starts_with(&format!("wrote {path}")), "{said}");
    fs::read_to_string(path).unwrap()
}

/// Asserts that a reader sees each of the phrases, in this order.
#[track_caller]
fn assert_reads(page: &str, phrases: &[&str]) {
    let body = page.split_once("<body>").unwrap().1;
    let text = body.split(['<', '>']).step_by(2).join("");
    phrases.iter().fold(&*text, |rest, phrase| match rest.split_once(phrase) {
        Some((_, after)) => after,
        None => panic!("no {phrase:?} in {rest:?}"),
    });
}

#[test]
fn the_page_has_the_kernels_that_profile_times_with_their_nodes() {
    let page = explain(&DIGITS);
    assert_reads(
        &page,
        &["images f32[5, 8, 8]", "1 cluster", "Time of each kernel", "Memory plan", "Conv2D"],
    );
    let profile = succeeds(&[&["profile", "--seconds", "0"], &DIGITS[..]].concat());
    let kernels = profile.lines().filter_map(|line| line.split_once("  <- ")).collect_vec();
    assert_eq!(page.matches(" id=").count(), kernels.len());
    assert_eq!(page.matches("%</td>").count(), kernels.len());
    for node in kernels.iter().flat_map(|(_, nodes)| nodes.split(", ")) {
        assert!(page.contains(&format!("<li>{node}</li>")), "{node}");
    }
    for link in page.split("href=\"").skip(1) {
        assert!(
            page.contains(&format!("id=\"{}\"", link.strip_prefix('#').unwrap().split('"').next().unwrap()))
        );
    }
    assert!(["<script", "src=", "url(", "http:", "https:"].iter().all(|outside| !page.contains(outside)));
}

#[test]
fn the_host_ops_of_a_text_model_are_timed() {
    let (scratch, call) = (Scratch::new(), ["vocabulary", "--input", r#"words=["a", "b"]"#]);
    let trace = scratch.path("trace.json");
    let profile = succeeds(&[&["profile", "--seconds", "0", "--trace", &trace], &call[..]].concat());
    let rows = profile.lines().filter(|line| line.contains("%  host ")).collect_vec();
    let find =
        |row: &&str| row.contains("host LookupTableFindV2  <- ") && row.ends_with("(LookupTableFindV2)");
    assert!(rows.iter().any(find), "{profile}");
    assert!(profile.lines().next().unwrap().contains(&format!(" in {} host op", rows.len())), "{profile}");
    assert_eq!(fs::read_to_string(trace).unwrap().matches(r#""name":"host "#).count(), rows.len());
}

#[test]
fn nothing_is_timed_without_inputs() {
    let page = explain(&DIGITS[..1]);
    assert_reads(&page, &["images f32[1, 8, 8]", "Arithmetic of each kernel", "Give inputs"]);
    assert!(!page.contains("%</td>"));
}

#[test]
fn the_page_says_why_each_cut_was_made_and_keeps_names_as_text() {
    let page = explain(&cuts("text"));
    let phrases = [
        "Cluster 1",
        "&lt;b&gt;&amp;total",
        "Cluster 2",
        "Cut at count (Range): its shape depends on a value that is computed from data",
        "On the host",
        "Cut at text (AsString): it has no compiled form",
    ];
    assert_reads(&page, &phrases);
    assert!(!page.contains("<b>&"));

    let phrases =
        ["On the executor", "doubled (While): its shapes change", "Condition", "Body", "2 versions"];
    assert_reads(&explain(&cuts("doubled")), &phrases);
}

#[test]
fn the_page_has_a_section_for_each_device() {
    let page =
        explain(&["devices", "--signature", "there_and_back", "--input", "x=[1,2]", "--placement", "graph"]);
    assert_reads(&page, &["/device:TPU:0", "Cluster", "/device:TPU:1", "Cluster"]);
}

#[test]
fn only_made_up_inputs_may_fail() {
    let call = ["devices", "--signature", "consume", "--channel-timeout", "0.01"];
    assert_reads(&explain(&call), &["The call on zeros failed", "had no sender", "Cluster 1"]);
    fails(1, &["explain", "tf2", "--input", "x=[1]"], "shape [?, 3]");
    fails(1, &["explain", "tf2", "--output", "absent/page.html"], "cannot write absent/page.html");
}

#[test]
fn each_dump_is_the_ir_after_a_pass() {
    let scratch = Scratch::new();
    let folder = scratch.path("new/ir");
    succeeds(&[&["run", "--dump-hlo", &folder], &cuts("text")[..]].concat());
    let files = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()).sorted().collect_vec();
    let names = files.iter().map(|file| file.file_name().unwrap().to_str().unwrap()).collect_vec();
    assert_eq!(names[..3], ["001-00-lowered.hlo", "001-01-dead-code.hlo", "001-02-flip-products.hlo"]);
    assert_eq!(names.iter().filter(|name| name.ends_with("-legalize.hlo")).count(), 2);
    assert!(names.contains(&"002-00-lowered.hlo"));
    for file in &files {
        assert!(fs::read_to_string(file).unwrap().starts_with("fn("), "{file:?}");
    }
    assert!(fs::read_to_string(&files[0]).unwrap().contains("@\"<b>&total (Sum)\""));

    fails(1, &["run", "tf2", "--dump-hlo", "frozen.pb"], "cannot make the folder frozen.pb");
    fs::remove_file(&files[0]).and_then(|()| fs::create_dir(&files[0])).unwrap();
    let (status, _, errors) = tensorkiln(&[&["run", "--dump-hlo", &folder], &cuts("text")[..]].concat());
    assert!(status == Some(1) && errors.contains("cannot write"), "{errors}");
}

#[test]
fn verify_passes_right_code_and_reports_the_models_own_errors() {
    assert!(succeeds(&[&["verify"], &DIGITS[..]].concat()).contains("agrees with the interpreter in 1 run;"));
    assert!(succeeds(&[&["verify"], &cuts("text")[..]].concat()).contains("in 2 runs;"));
    assert!(succeeds(&["verify", "tf2", "--signature", "increment"]).contains("agrees"));
    fails(1, &["verify", "tf2", "--signature", "rows", "--input", "indices=[7]"], "index 7");
    fails(1, &["verify", "tf2", "--device", "interpreter"], "not interpreter");
}

#[test]
fn the_log_says_why_a_cluster_is_cut_or_compiled_again() {
    let log = |fetch| tensorkiln(&[&["run", "-v"], &cuts(fetch)[..]].concat()).2;
    assert!(log("text").contains("cutting at count (Range): its shape depends on"));
    let log = log("doubled");
    assert!(log.contains("again, as an input of join (ConcatV2) was f32[2] and is now f32[4]"), "{log}");
    assert!(!log.contains("TRACE"), "{log}");
}

#[test]
fn every_command_has_an_example_and_completes() {
    let help = succeeds(&["--help"]);
    let listed =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let commands = listed.filter_map(|line| line.split_whitespace().next()).collect_vec();
    assert!(commands.contains(&"explain") && help.contains("Examples:"));
    let scripts = ["bash", "zsh", "fish"].map(|shell| succeeds(&["completions", shell]));
    for command in commands.into_iter().filter(|command| !["help", "devices"].contains(command)) {
        assert!(succeeds(&[command, "--help"]).contains(&format!("\n  tensorkiln {command} ")), "{command}");
        assert!(scripts.iter().all(|script| script.contains(command) && script.contains("dump-hlo")));
    }
}
