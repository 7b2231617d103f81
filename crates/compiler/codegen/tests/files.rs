//! Each rule alone, and what programs are scheduled as, from text files. `BLESS=1` rewrites what those expect. That the
//! steps compute the right values is tested in the back ends.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tensorkiln_codegen::{
    ConvShape, ConvTraits, Precomputed, Rule, Step, Stop, Target, Tuning, legalize, schedule,
};
use tensorkiln_error::Result;
use tensorkiln_hlo::testing::{check_file, check_rewrites};
use tensorkiln_hlo::{Alias, Computation, Context, Program, interpret, text};
use tensorkiln_tensor::DType;

struct TwoCores {
    generates_code: bool,
}

impl Target for TwoCores {
    fn rules(&self) -> &[Rule] {
        Rule::ALL
    }

    fn tuning(&self) -> Tuning {
        Tuning {
            threads: 2,
            lanes: 8,
            short_row: 16,
            band_bytes: 64 << 10,
            max_slab_iterations: usize::MAX,
            window_bytes: 192 << 10,
            unshared_bytes: 0,
            product_types: &[DType::F32, DType::F64, DType::I32],
            reads_narrow_operands: true,
            multiplies_bytes: true,
            generates_code: self.generates_code,
        }
    }

    fn conv_traits(&self, conv: ConvShape) -> ConvTraits {
        ConvTraits { pads: conv.spec.groups > 1, works_by_rows: true }
    }

    fn precompute(&self, recipe: Computation, context: &Context) -> Result<Arc<Precomputed>> {
        Ok(Arc::new(Precomputed { value: interpret(&recipe, &[], context)?.remove(0), recipe }))
    }
}

fn folder(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(name)
}

#[test]
fn each_rule_does_what_its_file_says() {
    let names: Vec<_> = Rule::ALL.iter().map(|rule| rule.name).collect();
    check_rewrites(&folder("legalize"), &names, false, |rule, computation| {
        legalize(computation, &[Rule::ALL[rule]], &TwoCores { generates_code: false }, Context::ISOLATED)
            .unwrap()
    });
}

fn write_steps(steps: &[Step], depth: usize, lines: &mut Vec<String>) {
    for Step { action, stop, .. } in steps {
        let stop = match stop {
            Stop::Anywhere => "",
            Stop::Before => " (stops only before)",
            Stop::Never => " (never stops)",
        };
        lines.push(format!("{}{action}{stop}", "  ".repeat(depth)));
        action.blocks().into_iter().for_each(|block| write_steps(block, depth + 1, lines));
    }
}

/// A line `// reuses: 2 0` says that the first two results reuse those arguments. Small steps stay apart, unless
/// a line says `// with generated code`.
fn scheduled(source: &str) -> String {
    let reused =
        source.lines().filter_map(|line| line.strip_prefix("// reuses:")).flat_map(str::split_whitespace);
    let aliases =
        reused.enumerate().map(|(result, it)| Alias { result, argument: it.parse().unwrap() }).collect();
    let program = Program { computation: text::parse(source, &[]).unwrap(), aliases };
    let target = TwoCores { generates_code: source.contains("// with generated code") };
    let (schedule, mut lines) = (schedule(&program, &target, Context::ISOLATED).unwrap(), Vec::new());
    write_steps(&schedule.steps, 0, &mut lines);
    lines.push(format!("arena: {} bytes", schedule.arena_bytes));
    if !schedule.precomputed.is_empty() {
        lines.push(format!("precomputed: {}", schedule.precomputed.len()));
    }
    lines.join("\n")
}

#[test]
fn programs_are_scheduled_as_their_files_say() {
    for entry in std::fs::read_dir(folder("schedules")).unwrap() {
        check_file(&entry.unwrap().path(), scheduled);
    }
}
