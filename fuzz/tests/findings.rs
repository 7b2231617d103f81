use std::fs;
use std::path::Path;

use tensorkiln_fuzz::{graph, mutate_graph, run};
use tensorkiln_hlo::Context;

#[test]
fn mutated_graphs_run_or_are_refused() {
    let original =
        fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/frozen.pb")).unwrap();
    graph(&original, Context::ISOLATED).unwrap();
    let mutants: Vec<_> = (0..200).filter_map(|seed| mutate_graph(&original, seed)).collect();
    assert!(mutants.iter().filter(|mutant| mutant.len() != original.len()).count() > 20);
    mutants.iter().for_each(|mutant| run(graph, mutant));
}
