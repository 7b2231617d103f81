//! Tests in text files. With `BLESS=1` they write what they get, in place of comparing it.
//!
//! ```text
//! // What the case shows.
//! fn(x: f32[4]) { y = neg x; z = neg y; return z }
//! =>
//! what comes of it
//! ---
//! the next case
//! ```

use std::fs;
use std::iter::zip;
use std::path::Path;

use itertools::Itertools;

use super::{Tolerance, sample_tensor};
use crate::{Computation, Context, interpret, text, verify};

const UNCHANGED: &str = "unchanged";

/// Compares what `outcome` makes of each case's text with what the file expects. Returns the outcomes.
pub fn check_file(path: &Path, outcome: impl Fn(&str) -> String) -> Vec<String> {
    let shown = path.display();
    let file = fs::read_to_string(path).unwrap_or_else(|error| panic!("cannot read {shown}: {error}"));
    let is_blessing = std::env::var_os("BLESS").is_some();
    let check = |case: &str| {
        let (input, expected) = case.split_once("\n=>\n").unwrap_or((case, ""));
        let (input, expected, actual) = (input.trim(), expected.trim(), outcome(input));
        assert!(
            is_blessing || actual == expected,
            "{shown}:\n{input}\nshould give\n{expected}\nbut gives\n{actual}\nIf that is right, run again with BLESS=1."
        );
        (format!("{input}\n=>\n{actual}\n"), actual)
    };
    let (cases, outcomes): (Vec<_>, Vec<_>) = file.replace('\r', "").split("\n---\n").map(check).unzip();
    if is_blessing {
        fs::write(path, cases.join("---\n")).unwrap();
    }
    outcomes
}

/// Checks each named rewrite against `NAME.txt` in the folder, which has no other files. Each needs a case that it changes
/// and one that it leaves alone, and what it makes must give the same results. `edges` is as for [`sample_tensor`].
pub fn check_rewrites(
    folder: &Path,
    names: &[&str],
    edges: bool,
    rewrite: impl Fn(usize, &Computation) -> Computation,
) {
    let files = names.iter().map(|name| folder.join(format!("{name}.txt"))).collect_vec();
    let found = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).sorted().collect_vec();
    assert_eq!(found, files.iter().cloned().sorted().collect_vec(), "each rewrite needs one file");
    for (number, file) in files.iter().enumerate() {
        let outcomes = check_file(file, |input| {
            let original = text::parse(input, &[]).unwrap_or_else(|error| panic!("{error} in\n{input}"));
            let rewritten = rewrite(number, &original);
            verify(&rewritten).unwrap();
            assert_same_results(&original, &rewritten, edges);
            if rewritten == original { UNCHANGED.into() } else { rewritten.to_string() }
        });
        let has_both = !outcomes.iter().map(|outcome| outcome == UNCHANGED).all_equal();
        assert!(has_both, "{} needs a case that changes and one that does not", file.display());
    }
}

/// Interprets both on small numbers and, with `edges`, on NaN, infinities and extremes too.
#[track_caller]
pub fn assert_same_results(original: &Computation, rewritten: &Computation, edges: bool) {
    let tolerance = Tolerance { absolute: 0.0, relative: 1e-6, any_zero: !edges };
    for seed in 0..if edges { 12u64 } else { 3 } {
        let sample = |(shape, salt)| sample_tensor(shape, 100 * seed + salt, seed > 2).unwrap();
        let arguments = zip(&original.shapes(original.parameters()), 0u64..).map(sample).collect_vec();
        match [original, rewritten].map(|computation| interpret(computation, &arguments, Context::ISOLATED)) {
            [Ok(expected), Ok(actual)] => {
                let differences =
                    zip(&expected, &actual).map(|(x, y)| tolerance.difference(x, y)).collect_vec();
                assert_eq!(differences, vec![None; expected.len()], "{original}\non {arguments:?}");
            }
            [expected, actual] => assert_eq!(expected, actual),
        }
    }
}
