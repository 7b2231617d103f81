//! The op-set query, and the page that is written from it.

use std::fmt::Write;
use std::path::Path;

use itertools::Itertools;
use tensorkiln_graph::DataType;
use tensorkiln_runtime::{HostOps, OpSet, OpSets, Way};
use tensorkiln_tensor::DType;

/// What TensorFlow 2.22 registers for XLA and Tensorkiln does not.
const LEFT_OUT: &[(&[&str], &str)] = &[
    (
        &["XlaCustomCall", "XlaCustomCallV2"],
        "They call native code that a program has registered with XLA, and a model does not hold that code.",
    ),
    (
        &["_Retval"],
        "TensorFlow adds it to a function while instantiating it. Files name a function's results directly.",
    ),
    (&["_XlaAotOnlyVarHandleOp"], "It exists only inside TensorFlow's ahead-of-time compiler, `tfcompile`."),
];

#[test]
fn neither_the_order_of_registration_nor_a_repeat_matters() {
    let sets = OpSets::default().with(OpSet::GPU).with(OpSet::CPU).with(OpSet::GPU);
    for device in ["XLA_CPU_JIT", "XLA_GPU_JIT"] {
        assert!(sets.get(device).unwrap().ops().eq(OpSets::standard().get(device).unwrap().ops()));
    }
}

#[test]
fn a_back_end_narrows_the_types_and_filters_the_ops() {
    let narrow =
        OpSet { has_type: |dtype| dtype == DType::F32, filter: |op, _| op != "Cholesky", ..OpSet::CPU };
    assert_eq!(narrow.constraints("AddV2").unwrap()["T"], [DataType::from(DType::F32)]);
    assert!(narrow.constraints("Cholesky").is_none() && OpSet::CPU.constraints("Cholesky").is_some());
}

#[test]
fn only_constants_and_assertions_take_strings() {
    for set in [OpSet::CPU, OpSet::GPU] {
        let on_strings = set
            .ops()
            .filter(|(_, types)| types.values().flatten().any(|&ty| ty == DataType::from(DType::String)));
        assert_eq!(on_strings.map(|(op, _)| op).collect_vec(), ["Assert", "Const"]);
    }
}

#[test]
fn each_op_that_runs_by_a_cut_has_a_host_op() {
    let mut by_cut = OpSet::CPU.ops().filter(|(op, _)| Way::of(op) == Some(Way::Cut));
    assert_eq!(by_cut.find(|(op, _)| !HostOps::standard().contains(op)), None);
}

#[test]
fn the_page_of_ops_is_current() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../docs/ops.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, page()).unwrap();
    }
    let is_current = std::fs::read_to_string(&path).is_ok_and(|written| written == page());
    assert!(
        is_current,
        "docs/ops.md is stale; run `UPDATE_DOCS=1 cargo test -p tensorkiln-runtime page_of_ops`"
    );
}

fn page() -> String {
    let count = OpSet::CPU.ops().count();
    let mut page = format!(
        "# Ops

<!-- Written from the registry by `UPDATE_DOCS=1 cargo test -p tensorkiln-runtime page_of_ops`. -->

`tensorkiln ops` lists these {count} ops, and `tensorkiln check MODEL` compares a model with them; see
[the op-set query](devices.md#the-op-set-query). Ops that only the host runs, such as those on strings and tables, are
not among them. The list has every op that XLA compiles, but for those that are left out below, and many that XLA lacks.

## Left out

| Registered for XLA in TensorFlow 2.22 | Why it cannot exist here |
|---|---|
"
    );
    for (ops, reason) in LEFT_OUT {
        assert!(ops.iter().all(|op| Way::of(op).is_none()), "{ops:?} are supported");
        writeln!(page, "| `{}` | {reason} |", ops.join("`, `")).unwrap();
    }
    page += "
## Supported

An op is *lowered* to the [IR](hlo.md), or is part of a call's *structure*, or runs on the host after a
[*cut*](runtime.md#cuts) because the size of its result depends on data. The types are those that both the op's
definition and the back ends allow: `int` is every signed integer, `uint` every unsigned one, `float` is `f16`, `bf16`,
`f32` and `f64`, and `any` is all but `string`. Ops that only move or compare strings take those too, on the interpreter.

| Op | How | Types |
|---|---|---|
";
    for (op, constraints) in OpSet::CPU.ops() {
        let way = match Way::of(op).unwrap() {
            Way::Lowering => "lowered",
            Way::Structure => "structure",
            Way::Cut => "cut",
        };
        let types = constraints.into_iter().map(|(attr, types)| format!("`{attr}`: {}", abbreviated(types)));
        writeln!(page, "| `{op}` | {way} | {} |", types.format("; ")).unwrap();
    }
    page
}

fn abbreviated(mut types: Vec<DataType>) -> String {
    let mut words = Vec::new();
    let mut take = |word: &str, is_member: fn(DType) -> bool| {
        let group =
            DType::ALL.iter().filter(|&&dtype| is_member(dtype)).map(|&it| DataType::from(it)).collect_vec();
        if group.iter().all(|ty| types.contains(ty)) {
            types.retain(|ty| !group.contains(ty));
            words.push(word.to_owned());
        }
    };
    take("any", |dtype| dtype != DType::String);
    take("int", |dtype| dtype.is_signed_integer() && dtype.storage() == dtype);
    take("uint", |dtype| dtype.is_unsigned_integer() && dtype.storage() == dtype);
    take("float", DType::is_float);
    take("complex", DType::is_complex);
    take("quantised", |dtype| dtype.storage() != dtype);
    words.into_iter().chain(types.iter().map(DataType::to_string)).join(", ")
}
