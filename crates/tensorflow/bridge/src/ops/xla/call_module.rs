//! `XlaCallModule`: a StableHLO program inside one node, as jax2tf and Keras on JAX export them.

use std::iter::zip;
use std::ops::RangeInclusive;
use std::sync::Arc;

use tensorkiln_error::{bad_model, ensure, unsupported};
use tensorkiln_graph::FuncRef;
use tensorkiln_stablehlo::{Call, Module};
use tensorkiln_tensor::{DType, Shape};

use crate::{Attempt, Lowering, Registry, Stop};

/// The calling conventions that TensorFlow accepts.
const VERSIONS: RangeInclusive<i64> = 4..=10;

pub(super) fn register(ops: &mut Registry) {
    ops.add("XlaCallModule", call_module);
}

fn call_module(cx: &mut Lowering) -> Attempt {
    let version: i64 = cx.attr("version")?;
    if !VERSIONS.contains(&version) {
        return Err(unsupported!(
            "the module's calling convention is version {version}, not one of {VERSIONS:?}"
        )
        .into());
    }
    let (platforms, disabled_checks): (Vec<&str>, Vec<&str>) =
        (cx.attr("platforms")?, cx.attr("disabled_checks")?);
    // The CPU's code uses nothing that the IR lacks on any device.
    let cpu = platforms.iter().position(|&platform| platform == "CPU");
    if cpu.is_none() && !platforms.is_empty() && !disabled_checks.contains(&"platform") {
        return Err(
            unsupported!("the module was exported for {platforms:?}; export it for \"CPU\" too").into()
        );
    }

    let (bytes, functions): (&[u8], Vec<&FuncRef>) = (cx.attr("module")?, cx.attr("function_list")?);
    let module = cx.step.module.get_or_make(|| Module::read(bytes).map(Arc::new))?.clone();
    let arguments = cx.inputs("args")?;
    // The reader of StableHLO knows only errors, so a cut in one of the functions is carried around it.
    let mut obstacle = None;
    let computation = module.specialize(Call {
        arguments: &cx.ir.shapes(&arguments),
        platform: (platforms.len() > 1).then(|| cpu.unwrap_or(0)),
        checks_shapes: !disabled_checks.contains(&"shape_assertions"),
        foreign_functions: &mut |index, shapes: &[Shape]| {
            let function =
                functions.get(index).ok_or_else(|| bad_model!("`function_list` has no entry {index}"))?;
            cx.computation(function, shapes).map_err(|stop| match stop {
                Stop::Cut(why) => unsupported!("a function cannot be compiled: {}", obstacle.insert(why)),
                Stop::Failed(error) => error,
            })
        },
    });
    let computation = computation.map_err(|error| obstacle.map_or(Stop::Failed(error), Stop::Cut))?;

    let (declared, given): (Vec<DType>, _) = (cx.attr("Tout")?, computation.shapes(computation.results()));
    let fits =
        declared.len() == given.len() && zip(&declared, &given).all(|(&dtype, shape)| dtype == shape.dtype());
    ensure!(fits, "the module gives {given:?}, but `Tout` is {declared:?}");
    let results = cx.ir.inline(&computation, &arguments)?;
    cx.set_outputs("output", results)
}
