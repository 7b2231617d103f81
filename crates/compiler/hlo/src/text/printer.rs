use std::fmt::{Display, Write};

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tensorkiln_tensor::{Shape, Tensor};

use super::fields::Field;
use super::syntax::print_op;
use crate::{Computation, Op, Value};

#[derive(Default)]
pub(super) struct Printer {
    text: String,
    depth: usize,
    constants: Vec<Tensor>,
    /// By address, so that no weight is read.
    handles: FxHashMap<(usize, Shape), usize>,
}

impl Printer {
    pub fn finish(self) -> (String, Vec<Tensor>) {
        (self.text, self.constants)
    }

    pub fn write(&mut self, text: impl Display) {
        write!(self.text, "{text}").expect("a string can always grow");
    }

    pub fn handle(&mut self, tensor: &Tensor) -> usize {
        *self.handles.entry((tensor.as_ptr().addr(), tensor.shape().clone())).or_insert_with(|| {
            self.constants.push(tensor.clone());
            self.constants.len() - 1
        })
    }

    pub fn computation(&mut self, computation: &Computation) {
        let typed = |value: Value| format!("{value:?}: {}", computation.shape(value));
        let spaced = |values: &[Value]| values.iter().map(|value| format!(" {value:?}")).join("");
        self.write(format_args!(
            "fn({}) {{",
            computation.parameters().iter().copied().map(typed).format(", ")
        ));
        self.depth += 1;
        for instruction in computation.instructions().iter().filter(|x| !matches!(x.op, Op::Parameter { .. }))
        {
            self.new_line();
            match instruction.op {
                Op::Constant(_) | Op::Iota { .. } => {
                    self.write(format_args!("{:?} = ", instruction.result()))
                }
                _ if instruction.results().len() == 0 => {}
                _ => self.write(format_args!("{} = ", instruction.results().map(typed).format(", "))),
            }
            print_op(self, &instruction.op, &spaced(&instruction.operands));
            if let Some(origin) = &instruction.origin {
                self.write(" @");
                origin.print(self);
            }
        }
        self.new_line();
        self.write(format_args!("return{}", spaced(computation.results())));
        self.depth -= 1;
        self.new_line();
        self.write("}");
    }

    fn new_line(&mut self) {
        self.write(format_args!("\n{:1$}", "", 2 * self.depth));
    }
}
