//! Gives large products to cuBLASLt and large convolutions to cuDNN. The rest, and whatever those have no kernel for,
//! are generated.

use std::iter::zip;

use itertools::Itertools;
use tensorkiln_codegen::{Expr, Target, Walk};
use tensorkiln_error::Result;
use tensorkiln_hlo::{BinaryOp, Builder, Convolution, Op, Padding, Window};
use tensorkiln_tensor::{DType, Shape, Tensor};

use super::kernels::Writer;
use super::steps::{Planner, Work};
use super::{Callee, Launch, Prepared};
use crate::Libraries;
use crate::address::{Address, Dense, Region, Space, Viewed, common_alignment};
use crate::ffi::cublas::{self, Gemm, Matrix};
use crate::ffi::cudnn::Conv2d;
use crate::phases::convolution::Conv;
use crate::phases::nest::{Access, Nest};
use crate::phases::product::{Destination, Factor, Product};
use crate::phases::{Phase, Pointer};

/// A generated kernel should do so many multiply-adds in about ten microseconds. A library could not save enough of
/// that to pay for a separate epilogue, or for the second that it takes to load.
const LARGE: usize = 1 << 27;
/// The same where the library would use tensor cores, and needs no separate epilogue.
const LARGE_FOR_TENSOR_CORES: usize = 1 << 25;

/// What the libraries' best kernels need.
const ALIGNMENT: usize = 16;

/// An epilogue that cuBLASLt can do. Its ReLU is left alone, since nothing promises that it keeps a NaN.
#[derive(Default)]
struct Additions<'a> {
    bias: Option<&'a Access>,
    addend: Option<&'a Access>,
}

impl<'a> Additions<'a> {
    /// Unless the epilogue does more than add, in any order, a row and a matrix to the sums.
    fn of(destination: &'a Destination) -> Option<Self> {
        let Some(nest) = &destination.epilogue else { return Some(Self::default()) };
        let (mut found, mut sums, mut pending) = (Self::default(), 0, vec![nest.body.len() - 1]);
        while let Some(node) = pending.pop() {
            let is_new = match &nest.body[node].expr {
                Expr::Apply(Op::Binary(BinaryOp::Add), operands) => {
                    pending.extend(operands);
                    true
                }
                &Expr::Load(load) => match &nest.loads[load] {
                    load if *load == nest.store => std::mem::replace(&mut sums, 1) == 0,
                    load if load.alignment < ALIGNMENT => false,
                    load if load.strides == [0, 1] => found.bias.replace(load).is_none(),
                    load => load.strides == nest.store.strides && found.addend.replace(load).is_none(),
                },
                _ => false,
            };
            if !is_new {
                return None;
            }
        }
        Some(found).filter(|_| sums == 1)
    }
}

/// A batch, whose axes are the batch, the rows and the columns, as cuBLASLt can read it where it lies.
fn as_matrix(operand: &Viewed) -> Option<Matrix> {
    let strides =
        operand.axes.iter().map(|axis| usize::try_from(axis.stride()?).ok()).collect::<Option<Vec<_>>>()?;
    let dims = operand.dims();
    let batch_stride = if dims[0] == 1 { 0 } else { strides[0] };
    let alignment = common_alignment(operand.address.alignment(), batch_stride * operand.dtype.size());
    [(1, 2), (2, 1)].into_iter().find_map(|(down, across)| {
        let (rows, columns) = (dims[down], dims[across]);
        let leading = if columns == 1 { rows } else { strides[across] };
        let alignment = common_alignment(alignment, leading * operand.dtype.size());
        (strides[down] == 1 && leading >= rows).then_some(Matrix {
            rows,
            columns,
            leading,
            batch_stride,
            is_transposed: down == 2,
            alignment,
        })
    })
}

impl Planner<'_> {
    /// Of `[batch.., m, k]` and `[batch.., k, n]`.
    pub fn add_matmul(&mut self, operands: [Viewed; 2], destination: &Destination) -> Result<()> {
        let [lhs, rhs] = operands.map(|operand| {
            let (batch, matrix) = operand.axes.split_at(operand.axes.len() - 2);
            Viewed { axes: [&[Walk::nested(batch)], matrix].concat(), ..operand }
        });
        let (batch, rows, terms, columns) =
            (lhs.axes[0].len(), lhs.axes[1].len(), lhs.axes[2].len(), rhs.axes[2].len());
        let needs_epilogue = Additions::of(destination).is_none();
        // A product with a vector is bound by memory, and gains nothing from a library.
        let work = if rows.min(columns) == 1 { 0 } else { destination.output.len().saturating_mul(terms) };
        let factors = [Factor::of(&lhs), Factor::of(&transposed(&rhs))];
        let (product, capacity) =
            (Product { batch, rows, columns, terms, factors, is_grouped: false }, self.capacity);
        if self.wants_library(work, needs_epilogue, destination)
            && self.add_gemm([&lhs, &rhs], &product, destination)?
        {
            return Ok(());
        }
        self.add_phases(|scratch| product.phases(destination, capacity, scratch))
    }

    pub fn add_conv(
        &mut self,
        spec: &Convolution,
        [input, filter]: [Viewed; 2],
        destination: &Destination,
    ) -> Result<()> {
        let is_pointwise =
            |window: &Window| (window.size, window.stride, window.padding) == (1, 1, Padding::NONE);
        if spec.groups == 1 && spec.windows.iter().all(is_pointwise) {
            let as_matrix = |operand: Viewed| {
                let (last, others) = operand.axes.split_last().expect("it has channels");
                Viewed { axes: vec![Walk::nested(others), last.clone()], ..operand }
            };
            return self.add_matmul([input, filter].map(as_matrix), destination);
        }
        let is_regular = spec.groups == 1 || filter.axes[filter.axes.len() - 1].stride().is_some();
        let filter = if is_regular { filter } else { self.add_dense_copy(&filter)?.viewed() };
        let (conv, capacity) = (Conv { spec, input, filter, destination }, self.capacity);
        let work = destination.output.len().saturating_mul(conv.taps() * conv.channels());
        if !conv.is_depthwise()
            && self.wants_library(work, destination.epilogue.is_some(), destination)
            && self.add_cudnn(&conv)?
        {
            return Ok(());
        }
        self.add_phases(|scratch| conv.phases(capacity, scratch))
    }

    fn wants_library(
        &self,
        multiply_adds: usize,
        needs_epilogue: bool,
        Destination { output, .. }: &Destination,
    ) -> bool {
        let (settings, dtype) = (self.device.settings, output.dtype());
        let has_tensor_cores = dtype != DType::F32 || settings.tf32;
        let large = match needs_epilogue {
            false if has_tensor_cores => LARGE_FOR_TENSOR_CORES,
            true if has_tensor_cores => LARGE / 2,
            _ => LARGE,
        };
        // A library cannot be told to leave a variable alone after a check has failed.
        let is_guarded = self.can_fail && matches!(output.address.space, Space::Argument(_));
        let is_wanted = match settings.libraries {
            Libraries::WhereFaster => multiply_adds >= large,
            libraries => libraries == Libraries::Always,
        };
        is_wanted && dtype.is_float() && !is_guarded
    }

    /// A row-major `lhs rhs` is the column-major `rhsᵀ lhsᵀ`. Says whether the library took it.
    fn add_gemm(
        &mut self,
        [lhs, rhs]: [&Viewed; 2],
        product: &Product,
        destination: &Destination,
    ) -> Result<bool> {
        let (output, settings, mark) = (&destination.output, self.device.settings, self.work.len());
        let mut readable = |operand: &Viewed| match as_matrix(&transposed(operand)) {
            Some(_) => Ok(transposed(operand)),
            None => self.add_dense_copy(operand).map(|copy| transposed(&copy.viewed())),
        };
        let shape = Shape::new(output.dtype(), &[lhs.axes[0].len(), lhs.axes[1].len(), rhs.axes[2].len()])?;
        let operands =
            [readable(rhs)?, readable(lhs)?, transposed(&Dense { shape, ..output.clone() }.viewed())];
        let matrices =
            operands.each_ref().map(|operand| as_matrix(operand).expect("a dense array is a matrix"));

        let fused = Additions::of(destination).filter(|_| destination.epilogue.is_some());
        for (is_fused, Additions { bias, addend }) in
            fused.map(|it| (true, it)).into_iter().chain([Default::default()])
        {
            let gemm = Gemm {
                dtype: output.dtype(),
                allows_tf32: settings.tf32,
                batch: lhs.axes[0].len(),
                matrices,
                bias: bias.map(|bias| bias.alignment),
                addend: addend.map(|addend| addend.alignment.min(matrices[2].alignment)),
            };
            let Some(prepared) = self.device.gpu.prepare_gemm(&gemm)? else { continue };
            let extents = [output.len() / destination.columns(), destination.columns()];
            let added = bias.into_iter().chain(addend).map(|access| access.region(&extents));
            let regions = operands.iter().map(Viewed::region).chain(added).collect();
            let label =
                ["cuBLASLt", bias.map_or("", |_| " + bias"), addend.map_or("", |_| " + matrix")].concat();
            let bare = Destination { output: output.clone(), epilogue: None };
            let own = if is_fused { destination } else { &bare };
            let stand_in = product.phases(own, self.capacity, &mut |bytes| self.scratch(bytes))?;
            self.add_call(label, Prepared::Gemm(prepared), cublas::WORKSPACE_BYTES, regions, stand_in)?;
            destination
                .epilogue
                .iter()
                .filter(|_| !is_fused)
                .try_for_each(|epilogue| self.add_nest(epilogue))?;
            return Ok(true);
        }
        self.work.truncate(mark);
        Ok(false)
    }

    /// Says whether the library took it.
    fn add_cudnn(&mut self, Conv { spec, input, filter, destination }: &Conv) -> Result<bool> {
        let (output, windows) = (&destination.output, &spec.windows);
        if !(1..=2).contains(&windows.len()) || output.address.alignment() < ALIGNMENT {
            return Ok(false);
        }
        let is_even =
            |window: &Window| window.padding == Padding::edges(window.padding.low, window.padding.low);
        let is_padded_first = !windows.iter().all(is_even);
        let mut input_dims = input.dims();
        if is_padded_first {
            zip(&mut input_dims[1..], windows)
                .for_each(|(size, window)| *size = window.padding.padded(*size));
        }
        let Ok(input_shape) = Shape::new(input.dtype, &input_dims) else { return Ok(false) };
        let mut features_first = filter.clone();
        features_first.axes.rotate_right(1);
        // One spatial axis is the width of an image of one row.
        let as_image = |dims: &[usize]| {
            [
                dims[0],
                if windows.len() == 2 { dims[1] } else { 1 },
                dims[windows.len()],
                dims[windows.len() + 1],
            ]
        };
        let pair = [if windows.len() == 2 { windows[0] } else { Window::UNIT }, windows[windows.len() - 1]];
        let conv = Conv2d {
            dtype: output.dtype(),
            allows_tf32: self.device.settings.tf32,
            input: as_image(&input_dims),
            filter: as_image(&features_first.dims()),
            output: as_image(output.dims()),
            padding: pair.map(|window| if is_padded_first { 0 } else { window.padding.low }),
            strides: pair.map(|window| window.stride),
            dilations: pair.map(|window| window.dilation),
            groups: spec.groups,
        };
        let Some(prepared) = self.device.gpu.prepare_conv(&conv)? else { return Ok(false) };
        let bare = Destination { output: output.clone(), epilogue: None };
        let stand_in = Conv { spec, input: input.clone(), filter: filter.clone(), destination: &bare }
            .phases(self.capacity, &mut |bytes| self.scratch(bytes))?;

        let input = match is_padded_first {
            true => self.add_padded_copy(input, windows, input_shape)?.region(),
            false if input.is_dense() && input.address.alignment() >= ALIGNMENT => input.region(),
            false => self.add_dense_copy(input)?.region(),
        };
        let filter = match self.constant_with_features_first(filter)? {
            Some(constant) => constant,
            None => self.add_dense_copy(&features_first)?,
        };
        let (workspace_bytes, regions) =
            (prepared.workspace_bytes, vec![input, filter.region(), output.region()]);
        self.add_call("cuDNN".into(), Prepared::Conv(prepared), workspace_bytes, regions, stand_in)?;
        destination.epilogue.iter().try_for_each(|epilogue| self.add_nest(epilogue))?;
        Ok(true)
    }

    /// The third of `regions` is written. The call's pointers are a workspace, and then those.
    fn add_call(
        &mut self,
        label: String,
        routine: Prepared,
        workspace_bytes: usize,
        regions: Vec<Region>,
        stand_in: Vec<Phase>,
    ) -> Result<()> {
        let address = self.scratch(workspace_bytes);
        let workspace = Region::visited(address, DType::U8, [(workspace_bytes.max(1), 1)]);
        let regions = [workspace].into_iter().chain(regions).enumerate();
        let mut uses = regions
            .map(|(index, region)| Pointer { region, is_written: matches!(index, 0 | 3) })
            .collect_vec();
        let pointers = uses.iter().map(|it| it.region.address).collect();
        uses.extend(stand_in.iter().flat_map(|phase| phase.pointers.iter().cloned()));
        let callee = Callee::Library(Box::new(routine), Box::new(Writer::stand_in(stand_in)?));
        self.work.push(Work::Library(Launch { label, callee, pointers }, uses));
        Ok(())
    }

    /// Has the host rearrange a filter once, if it is the whole of a constant.
    fn constant_with_features_first(&mut self, filter: &Viewed) -> Result<Option<Dense>> {
        let Address { space: Space::Constant(number), offset: 0 } = filter.address else { return Ok(None) };
        let (tensor, shape) = (&self.constants[number], Shape::new(filter.dtype, &filter.dims())?);
        if !filter.is_dense() || tensor.shape().byte_size() != shape.byte_size() {
            return Ok(None);
        }
        let (mut ir, last) = (Builder::new(), shape.rank() - 1);
        let constant = ir.constant(tensor.reinterpreted(shape)?);
        let moved = ir.move_axis(constant, last, 0)?;
        let made = self.device.precompute(ir.finish(&[moved]), &self.context.aside())?;
        let dense = Dense { address: self.constant(&made.value), shape: made.value.shape().clone() };
        self.precomputed.push(made);
        Ok(Some(dense))
    }

    fn add_dense_copy(&mut self, source: &Viewed) -> Result<Dense> {
        let shape = Shape::new(source.dtype, &source.dims())?;
        let copy = Dense { address: self.scratch(shape.byte_size()), shape };
        self.add_strided_copy(source, copy.address, &copy.strides()).map(|()| copy)
    }

    fn add_padded_copy(&mut self, source: &Viewed, windows: &[Window], shape: Shape) -> Result<Dense> {
        let (dtype, dims) = (source.dtype, source.dims());
        let copy = Dense { address: self.scratch(shape.byte_size()), shape };
        let zero = Tensor::zeros(Shape::scalar(dtype))?;
        self.add_nest(&Nest::fill(&[copy.len()], zero, Access::new(copy.address, dtype, vec![1])))?;
        let (mut first, mut strides) = (copy.address, copy.strides());
        for (axis, Window { padding, .. }) in zip(1.., windows) {
            first = first.plus(padding.low * strides[axis] as usize * dtype.size());
            strides[axis] *= if dims[axis] > 1 { padding.interior as isize + 1 } else { 1 };
        }
        self.add_strided_copy(source, first, &strides).map(|()| copy)
    }

    /// `strides` has one for each axis.
    fn add_strided_copy(&mut self, source: &Viewed, to: Address, strides: &[isize]) -> Result<()> {
        let mut loops = Vec::new();
        for (walk, &stride) in zip(&source.axes, strides) {
            let mut inner = walk.len();
            for (extent, from) in walk.loops() {
                inner /= extent;
                loops.push((extent, from, stride * inner as isize));
            }
        }
        let (extents, from_strides, to_strides): (Vec<_>, _, _) = loops.into_iter().multiunzip();
        let from = Access::new(source.address, source.dtype, from_strides);
        self.add_nest(&Nest::copy(&extents, from, Access::new(to, source.dtype, to_strides)))
    }
}

/// Of a batch of matrices.
fn transposed(operand: &Viewed) -> Viewed {
    let mut swapped = operand.clone();
    swapped.axes.swap(1, 2);
    swapped
}
