//! What scheduling needs to know of a back end.

use std::sync::Arc;

use tensorkiln_error::Result;
use tensorkiln_hlo::{Computation, Context, Convolution, Value};
use tensorkiln_tensor::DType;

use crate::precompute::will_be_constant;
use crate::{Precomputed, Rule};

pub trait Target {
    /// The rewrites that its kernels need or gain from, the preferred ones first.
    fn rules(&self) -> &[Rule];

    fn tuning(&self) -> Tuning;

    /// What the kernel for this convolution can do.
    fn conv_traits(&self, conv: ConvShape) -> ConvTraits;

    /// Runs a computation without parameters. While its answer is held, an equal one should get the same answer.
    fn precompute(&self, recipe: Computation, context: &Context) -> Result<Arc<Precomputed>>;
}

/// The sizes that suit a back end.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    pub threads: usize,
    /// Elements that the innermost loop of a kernel handles at once.
    pub lanes: usize,
    /// An innermost loop of fewer iterations leaves lanes idle, so it pays to join it to the next.
    pub short_row: usize,
    /// How many bytes the rows of one band may take together.
    pub band_bytes: usize,
    /// Kernels with more iterations in a slab do not run as bands.
    pub max_slab_iterations: usize,
    /// How many bytes the windows of one pipeline should take together. With 0 there are no pipelines.
    pub window_bytes: usize,
    /// Temporaries below this size share no memory, so that steps which are independent can run at once.
    pub unshared_bytes: usize,
    /// The types of the sums for which it has [`MatMul`](crate::MatMul) and [`Conv`](crate::Conv) steps.
    pub product_types: &'static [DType],
    /// Whether those steps take operands that are narrower than their sums.
    pub reads_narrow_operands: bool,
    /// Whether it has an instruction that adds four products of an unsigned and a signed byte.
    pub multiplies_bytes: bool,
    /// Whether it takes [`SmallProgram`](crate::SmallProgram)s, loops with several stores, and [`RowBands`](crate::RowBands).
    pub generates_code: bool,
}

/// All that the choice of a convolution's kernel depends on.
#[derive(Clone, Copy)]
pub struct ConvShape<'a> {
    pub spec: &'a Convolution,
    /// That of the sums.
    pub dtype: DType,
    pub input: &'a [usize],
    pub filter: &'a [usize],
    /// Whether the filter is a constant.
    pub is_filter_fixed: bool,
}

#[derive(Clone, Copy)]
pub struct ConvTraits {
    /// The kernel pads its input itself, which must then be dense.
    pub pads: bool,
    /// It can compute any range of output rows on its own, and so be a stage of a pipeline.
    pub works_by_rows: bool,
}

pub(crate) fn conv_traits(
    target: &dyn Target,
    computation: &Computation,
    spec: &Convolution,
    operands: &[Value],
) -> ConvTraits {
    let [input, filter] = [0, 1].map(|index| computation.shape(operands[index]).dims());
    let is_filter_fixed = will_be_constant(computation, operands[1]);
    target.conv_traits(ConvShape {
        spec,
        dtype: computation.dtype(operands[0]),
        input,
        filter,
        is_filter_fixed,
    })
}
