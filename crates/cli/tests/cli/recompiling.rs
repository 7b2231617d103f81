//! The lines of `-v` that take several calls, which the commands do not make.

use tensorkiln::{Model, Options, Tensor};

#[test]
fn the_log_says_which_assumption_a_call_broke() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let logger = tracing_subscriber::fmt().with_writer(file.reopen().unwrap());
    logger.with_max_level(tracing_subscriber::filter::LevelFilter::DEBUG).init();

    let (dtype, t) =
        ("attr { key: 'dtype' value { type: DT_INT32 } }", "attr { key: 'T' value { type: DT_INT32 } }");
    let graph = format!(
        "node {{ name: 'x' op: 'Placeholder' {dtype} }}
         node {{ name: 'weight' op: 'VarHandleOp' {dtype} attr {{ key: 'shape' value {{ shape {{ unknown_rank: true }} }} }} }}
         node {{ name: 'assign' op: 'AssignVariableOp' input: ['weight', 'x'] {dtype} }}
         node {{ name: 'read' op: 'ReadVariableOp' input: 'weight' {dtype} }}
         node {{ name: 'filled' op: 'BroadcastTo' input: ['read', 'x'] {t} }}"
    );
    let model = Model::from_graph_def(graph, &Options::new()).unwrap();
    let x = |values: &[i32]| [("x", Tensor::new(&[values.len()], values).unwrap())];
    let assign = |values| model.run(&[], &x(values), &["assign"]).unwrap();
    let fill = |dims, expected: &str| {
        model.run(&["filled"], &x(dims), &[]).unwrap();
        let log = std::fs::read_to_string(&file).unwrap();
        let last = log.lines().rfind(|line| line.contains("up to filled")).unwrap();
        assert!(last.ends_with(expected), "{last}");
    };
    assign(&[7]);
    fill(&[2], "for (i32[1])");
    fill(&[3], "(BroadcastTo) was [2] and is now [3], and the code depends on its value");
    fill(&[3, 2], "(BroadcastTo) was i32[1] and is now i32[2]");
    assign(&[8]);
    fill(&[3, 2], "again, as variable \"weight\" was a constant, and has been written");
    assign(&[8, 9]);
    fill(&[3, 2], "again, as variable \"weight\" has another shape");
}
