//! Products of types other than `f32`. Their operands are dense, and they have no epilogue.
#![allow(unsafe_code)]

use tensorkiln_codegen::{Array, by_block, part};
use tensorkiln_error::Result;
use tensorkiln_kernels::Isa;
use tensorkiln_kernels::dense::{Number, PANEL_ROW_BYTES, Product, multiply};
use tensorkiln_tensor::DType;

use crate::setup::Setup;
use crate::workspace::{Address, Kernel, Workspace};

/// Each task packs the whole right operand, which fewer rows than this do not pay for.
const MIN_TASK_ROWS: usize = 32;

pub(crate) struct Dense {
    isa: Isa,
    number: Number,
    size: usize,
    /// The operands, and the output.
    arrays: [Address; 3],
    /// The number of products, and the rows, depth and columns of each.
    extents: [usize; 4],
    tasks: usize,
}

impl Dense {
    /// Nothing, for a type that has no kernel.
    pub fn new(setup: &mut Setup, lhs: &Array, rhs: &Array, output: &Array) -> Option<Self> {
        let dtype = output.shape.dtype();
        let number = match dtype {
            DType::F64 => Number::F64,
            DType::I32 | DType::U32 => Number::I32,
            DType::I64 | DType::U64 => Number::I64,
            _ => return None,
        };
        let (&[.., rows, depth], &[.., columns]) = (lhs.shape.dims(), rhs.shape.dims()) else { return None };
        let batch = output.shape.len() / (rows * columns);
        setup.need_scratch(depth.saturating_mul(PANEL_ROW_BYTES / size_of::<f32>()));
        let most = (batch * rows / MIN_TASK_ROWS).max(1);
        Some(Self {
            isa: setup.isa,
            number,
            size: dtype.size(),
            arrays: [lhs, rhs, output].map(|array| setup.array(array)),
            extents: [batch, rows, depth, columns],
            tasks: setup.tasks_for(output.shape.len().saturating_mul(depth)).min(most),
        })
    }
}

impl Kernel for Dense {
    unsafe fn run(&self, workspace: &Workspace) -> Result<()> {
        let [batch, rows, depth, columns] = self.extents;
        workspace.parallel(self.tasks, |workspace, task| {
            let at = |array: usize, element: usize| {
                workspace.at::<u8>(self.arrays[array]).wrapping_add(element * self.size)
            };
            for (matrix, own) in by_block(part(batch * rows, self.tasks, task), rows) {
                let first_row = matrix * rows + own.start;
                let product = Product {
                    number: self.number,
                    lhs: at(0, first_row * depth),
                    rhs: at(1, matrix * depth * columns),
                    output: at(2, first_row * columns),
                    rows: own.len(),
                    depth,
                    columns,
                    scratch: workspace.scratch(),
                };
                // SAFETY: the caller's promise; each task writes its own rows.
                unsafe { multiply(self.isa, &product) };
            }
        });
        Ok(())
    }
}
