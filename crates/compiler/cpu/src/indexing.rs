//! Kernels that move runs of elements to or from places that are only known at run time.
#![allow(unsafe_code)]

mod points;
mod scatter;

use std::ops::Range;

use points::Gather;
use tensorkiln_codegen::{Array, Walk, part};
use tensorkiln_error::Result;
use tensorkiln_hlo::Op;
use tensorkiln_kernels::Isa;
use tensorkiln_kernels::window_max::scatter_to_max;
use tensorkiln_tensor::{DType, Dims, row_major_strides};

use crate::products::Windows;
use crate::setup::Setup;
use crate::workspace::{Address, Kernel, Workspace};

/// The kernel for an op, if it has one for these types.
pub(crate) fn kernel(
    setup: &mut Setup,
    op: &Op,
    operands: &[Array],
    results: &[Array],
) -> Option<Box<dyn Kernel>> {
    Some(match (op, operands, results) {
        (Op::DynamicSlice { .. }, [whole, starts @ ..], [block]) => {
            Box::new(DynamicBlock::new(setup, whole, block, starts, false)?)
        }
        (Op::DynamicUpdateSlice, [whole, block, starts @ ..], _) => {
            Box::new(DynamicBlock::new(setup, whole, block, starts, true)?)
        }
        (&Op::Gather { axis, batch }, [table, indices], [result]) => {
            Box::new(Gather::new(setup, [table, indices, result], axis, batch)?)
        }
        (&Op::Scatter { combine }, [target, indices, updates], _) => {
            scatter::kernel(setup, [target, indices, updates], combine)?
        }
        (Op::ScatterToWindowMax { windows }, [input, source], [result]) => {
            let ([batch, spatial @ .., channel], [images, sizes @ .., channels]) =
                (&windows[..], input.shape.dims())
            else {
                return None;
            };
            let is_plain =
                [*batch, *channel] == [tensorkiln_hlo::Window::UNIT; 2] && input.shape.dtype() == DType::F32;
            Box::new(WindowMaxGradient {
                windows: Windows::new(spatial, sizes, *channels).filter(|_| is_plain)?,
                isa: setup.isa,
                arrays: [input, source, result].map(|array| setup.array(array)),
                images: *images,
                tasks: setup.tasks_for(4 * input.shape.len()).min(*images),
            })
        }
        _ => return None,
    })
}

/// # Safety
/// As for `copy_nonoverlapping`.
#[inline]
unsafe fn copy_run(from: *const u8, to: *mut u8, bytes: usize) {
    // SAFETY: the caller's promise. A few elements, such as those of a pixel, are not worth a call.
    unsafe {
        match bytes {
            4 => to.copy_from_nonoverlapping(from, 4),
            8 => to.copy_from_nonoverlapping(from, 8),
            12 => to.copy_from_nonoverlapping(from, 12),
            16 => to.copy_from_nonoverlapping(from, 16),
            _ => to.copy_from_nonoverlapping(from, bytes),
        }
    }
}

pub(crate) struct WholeCopy {
    from: Address,
    to: Address,
    len: usize,
    /// Of an element.
    size: usize,
    tasks: usize,
}

impl WholeCopy {
    pub fn new(setup: &mut Setup, from: &Array, to: &Array) -> Self {
        let (len, size) = (from.shape.len(), from.shape.dtype().size());
        Self {
            from: setup.array(from),
            to: setup.array(to),
            len,
            size,
            tasks: setup.tasks_for(len * size / 2),
        }
    }
}

impl Kernel for WholeCopy {
    unsafe fn run(&self, workspace: &Workspace) -> Result<()> {
        // SAFETY: the caller's promise; each task copies its own part.
        workspace.parallel(self.tasks, |workspace, task| unsafe {
            self.run_units(workspace, part(self.len, self.tasks, task))
        });
        Ok(())
    }

    unsafe fn run_units(&self, workspace: &Workspace, elements: Range<usize>) {
        let at = |array| workspace.at::<u8>(array).wrapping_add(elements.start * self.size);
        // SAFETY: the two arrays are apart, and of one size.
        unsafe { copy_run(at(self.from), at(self.to), elements.len() * self.size) }
    }
}

/// An array of `i32` or `i64`.
struct Indices {
    address: Address,
    is_wide: bool,
}

impl Indices {
    fn new(setup: &mut Setup, array: &Array) -> Option<Self> {
        let dtype = array.shape.dtype();
        matches!(dtype, DType::I32 | DType::I64)
            .then(|| Self { address: setup.array(array), is_wide: dtype == DType::I64 })
    }

    /// # Safety
    /// The array has that position.
    #[inline]
    unsafe fn get(&self, workspace: &Workspace, position: usize) -> i64 {
        // SAFETY: the caller's promise.
        unsafe {
            match self.is_wide {
                true => *workspace.at::<i64>(self.address).add(position),
                false => (*workspace.at::<i32>(self.address).add(position)).into(),
            }
        }
    }
}

/// A dynamic slice, or the update of one.
struct DynamicBlock {
    whole: Address,
    block: Address,
    /// For each axis along which the block can move: its start, the largest one allowed, and the stride in bytes.
    starts: Vec<(Indices, i64, usize)>,
    /// The offsets in bytes of the block's contiguous runs.
    runs: Walk,
    run_len: usize,
    /// Of an element.
    size: usize,
    is_update: bool,
}

impl DynamicBlock {
    fn new(
        setup: &mut Setup,
        whole: &Array,
        block: &Array,
        starts: &[Array],
        is_update: bool,
    ) -> Option<Self> {
        let (outer, inner, size) = (whole.shape.dims(), block.shape.dims(), whole.shape.dtype().size());
        let strides: Vec<isize> =
            row_major_strides(outer).iter().map(|stride| (stride * size) as isize).collect();
        let movable: Dims = (0..outer.len()).filter(|&axis| inner[axis] < outer[axis]).collect();
        let start = |&axis: &usize| {
            Some((
                Indices::new(setup, &starts[axis])?,
                (outer[axis] - inner[axis]) as i64,
                strides[axis] as usize,
            ))
        };
        let last = movable.last().copied().unwrap_or(0);
        Some(Self {
            starts: movable.iter().map(start).collect::<Option<_>>()?,
            whole: setup.array(whole),
            block: setup.array(block),
            runs: Walk::new(&inner[..last], &strides[..last]),
            run_len: inner[last..].iter().product(),
            size,
            is_update,
        })
    }
}

impl Kernel for DynamicBlock {
    unsafe fn run(&self, workspace: &Workspace) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.run_units(workspace, 0..self.run_len) };
        Ok(())
    }

    /// Copies these elements of every run.
    unsafe fn run_units(&self, workspace: &Workspace, elements: Range<usize>) {
        // SAFETY: the starts are clamped so that the block lies inside the whole.
        unsafe {
            let starts = self
                .starts
                .iter()
                .map(|(start, most, stride)| start.get(workspace, 0).clamp(0, *most) as usize * stride);
            let corner = workspace.at::<u8>(self.whole).add(starts.sum());
            for (run, offset) in self.runs.offsets(0).enumerate() {
                let (there, here) = (
                    corner.offset(offset),
                    workspace.at::<u8>(self.block).add(run * self.run_len * self.size),
                );
                let (from, to) = if self.is_update { (here, there) } else { (there, here) };
                copy_run(
                    from.add(elements.start * self.size),
                    to.add(elements.start * self.size),
                    elements.len() * self.size,
                );
            }
        }
    }
}

struct WindowMaxGradient {
    isa: Isa,
    windows: Windows,
    /// The input, the source and the result.
    arrays: [Address; 3],
    images: usize,
    tasks: usize,
}

impl Kernel for WindowMaxGradient {
    unsafe fn run(&self, workspace: &Workspace) -> Result<()> {
        let windows = &self.windows;
        workspace.parallel(self.tasks, |workspace, task| {
            let [input, source, result] = self.arrays.map(|array| workspace.at::<f32>(array));
            for image in part(self.images, self.tasks, task) {
                // SAFETY: each image has its own part of the result, and a region's taps are inside the image.
                unsafe {
                    result.add(image * windows.image_len).write_bytes(0, windows.image_len);
                    for region in windows.regions.iter().filter(|region| !region.taps.is_empty()) {
                        windows.for_each_pixel(region, windows.rows_of(image), |corner, pixel| {
                            let (input, result) =
                                (input.wrapping_offset(corner), result.wrapping_offset(corner));
                            let source = source.add(pixel * windows.channels);
                            scatter_to_max(self.isa, &region.taps, windows.channels, input, source, result);
                        });
                    }
                }
            }
        });
        Ok(())
    }
}
