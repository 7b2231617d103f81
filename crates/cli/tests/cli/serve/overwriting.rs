//! One export is copied over another while it is served.

use std::fs;

use itertools::Itertools;

use super::versions::{DATA, GRAPH, INDEX, fixture, put};
use super::{PREDICT, Server, eventually};
use crate::Scratch;

const WORDS: &str = "assets/words.txt";
const FINGERPRINT: &str = "fingerprint.pb";
const FILES: [&str; 5] = [WORDS, FINGERPRINT, GRAPH, DATA, INDEX];

/// What each export gives. Every mixture gives something else.
const SCORES: [i64; 2] = [11, 24];

const PATIENT: &str = "--partial_copy_wait_seconds=inf";
const HASTY: &str = "--partial_copy_wait_seconds=0";

fn copy(scratch: &Scratch, version: u32, export: usize, files: &[&str]) {
    for file in files {
        put(scratch, version, file, &fixture(&format!("words/{export}"), file));
    }
}

fn serving_the_first(flag: &str) -> (Scratch, Server) {
    let scratch = Scratch::new();
    copy(&scratch, 1, 1, &FILES);
    let server = Server::of(&scratch.path(""), &[flag]);
    (scratch, server)
}

/// Long enough for the server to load what it finds, if it is going to.
fn pause() {
    std::thread::sleep(std::time::Duration::from_millis(900));
}

impl Server {
    fn ask(&self, signature: &str) -> serde_json::Value {
        let reply = self.post(PREDICT, &format!(r#"{{"signature_name": "{signature}", "inputs": "good"}}"#));
        assert_eq!(reply.status, 200, "{reply:?}");
        reply.json()["outputs"].clone()
    }

    fn score(&self) -> i64 {
        self.ask("").as_i64().unwrap()
    }

    fn await_the_second(&self) {
        eventually(|| {
            let score = self.score();
            assert!(SCORES.contains(&score), "a mixture gives {score}");
            score == SCORES[1]
        });
    }
}

#[test]
fn a_copy_may_pause_after_any_set_of_files() {
    let model = [WORDS, GRAPH, DATA, INDEX];
    let halves = model.into_iter().powerset().filter(|first| (1..model.len()).contains(&first.len()));
    let paused = halves.map(|first| (serving_the_first(PATIENT), first)).collect_vec();
    paused.iter().for_each(|((scratch, _), first)| copy(scratch, 1, 2, first));
    pause();
    for ((scratch, server), first) in &paused {
        assert_eq!(server.score(), SCORES[0], "after {first:?}");
        copy(scratch, 1, 2, &model.into_iter().filter(|file| !first.contains(file)).collect_vec());
    }
    paused.iter().for_each(|((_, server), _)| server.await_the_second());
}

#[test]
fn a_copy_that_keeps_sizes_and_times_is_noticed() {
    let (scratch, server) = serving_the_first(PATIENT);
    for file in FILES {
        let path = scratch.path(&format!("1/{file}"));
        let modified = fs::metadata(&path).unwrap().modified().unwrap();
        copy(&scratch, 1, 2, &[file]);
        fs::File::options().write(true).open(path).unwrap().set_modified(modified).unwrap();
    }
    server.await_the_second();
}

#[test]
fn an_asset_that_the_new_graph_does_not_name_is_not_waited_for() {
    let scratch = Scratch::new();
    put(&scratch, 1, "assets/left-over.txt", b"unused\n");
    copy(&scratch, 1, 1, &FILES);
    let server = Server::of(&scratch.path(""), &[PATIENT]);
    copy(&scratch, 1, 2, &FILES);
    server.await_the_second();
}

#[test]
fn a_copy_may_pause_inside_its_last_asset() {
    for (version, length) in [(1, 0), (1, 6), (2, 0), (2, 6)] {
        let (scratch, server) = serving_the_first(PATIENT);
        put(&scratch, version, FINGERPRINT, &fixture("words/2", FINGERPRINT));
        copy(&scratch, version, 2, &[GRAPH, DATA, INDEX]);
        put(&scratch, version, WORDS, &fixture("words/2", WORDS)[..length]);
        pause();
        assert_eq!(server.score(), SCORES[0], "{length} bytes into version {version}");
        copy(&scratch, version, 2, &[WORDS]);
        server.await_the_second();
    }
}

#[test]
fn a_file_that_is_changed_by_itself_is_taken_after_the_wait() {
    let (scratch, server) = serving_the_first(HASTY);
    copy(&scratch, 1, 2, &[WORDS]);
    eventually(|| server.score() == 12);
}

#[test]
fn a_new_fingerprint_is_waited_on_for_ever() {
    let (scratch, server) = serving_the_first(HASTY);
    copy(&scratch, 1, 2, &[FINGERPRINT, WORDS, GRAPH]);
    pause();
    assert_eq!(server.score(), SCORES[0]);
    copy(&scratch, 1, 2, &[DATA, INDEX]);
    server.await_the_second();
}

#[test]
fn a_server_that_starts_during_a_copy_ends_with_the_new_export() {
    // Only the fingerprint shows that the graph is already the new one; without it, the wait must run out.
    for (first, flag) in [(&[FINGERPRINT, GRAPH][..], PATIENT), (&[GRAPH], HASTY)] {
        let scratch = Scratch::new();
        copy(&scratch, 1, 1, &FILES);
        copy(&scratch, 1, 2, first);
        let server = Server::of(&scratch.path(""), &[flag]);
        copy(&scratch, 1, 2, &FILES.into_iter().filter(|file| !first.contains(file)).collect_vec());
        eventually(|| server.score() == SCORES[1]);
    }
}

#[test]
fn the_same_export_again_keeps_its_variables() {
    let (scratch, server) = serving_the_first(HASTY);
    assert_eq!(server.ask("count"), 1);
    copy(&scratch, 1, 1, &FILES);
    pause();
    assert_eq!(server.ask("count"), 2);
}

#[test]
fn an_asset_that_a_call_reads_belongs_to_the_export_that_is_served() {
    let scratch = Scratch::new();
    copy(&scratch, 1, 1, &FILES);
    let server = Server::of(&scratch.path(""), &[PATIENT, "--enable_model_warmup=false"]);
    copy(&scratch, 1, 2, &[WORDS]);
    assert_eq!(server.ask("read"), "good\nbad\n");
    copy(&scratch, 1, 2, &FILES[1..]);
    server.await_the_second();
    assert_eq!(server.ask("read"), "bad\ngood\n");
}
