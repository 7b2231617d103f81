//! Scatters, which change their target in place, one point after another.
#![allow(unsafe_code)]

use std::iter::zip;
use std::marker::PhantomData;
use std::slice;

use tensorkiln_codegen::Array;
use tensorkiln_error::Result;
use tensorkiln_hlo::Reduction;
use tensorkiln_tensor::DType;

use super::points::Points;
use crate::setup::Setup;
use crate::workspace::{Address, Kernel, Workspace};

/// The kernel for a scatter, if there is one for its types.
pub(super) fn kernel(
    setup: &mut Setup,
    arrays: [&Array; 3],
    combine: Option<Reduction>,
) -> Option<Box<dyn Kernel>> {
    use {DType::*, Reduction::*};
    // NaN wins, as in the IR's own `max` and `min`.
    macro_rules! by {
        ($type:ty, $beats:tt) => {
            Scatter::kernel(setup, arrays, |old: $type, new| if old $beats new || old.is_nan() { old } else { new })
        };
    }
    match (combine, arrays[0].shape.dtype()) {
        (None, dtype) => match dtype.real().size() {
            8 => Scatter::kernel(setup, arrays, |_, new: u64| new),
            4 => Scatter::kernel(setup, arrays, |_, new: u32| new),
            _ => Scatter::kernel(setup, arrays, |_, new: u8| new),
        },
        (Some(Sum), F32 | C64) => Scatter::kernel(setup, arrays, |old: f32, new| old + new),
        (Some(Sum), F64 | C128) => Scatter::kernel(setup, arrays, |old: f64, new| old + new),
        (Some(Sum), I32 | U32) => Scatter::kernel(setup, arrays, u32::wrapping_add),
        (Some(Sum), I64 | U64) => Scatter::kernel(setup, arrays, u64::wrapping_add),
        (Some(Max), F32) => by!(f32, >),
        (Some(Max), F64) => by!(f64, >),
        (Some(Min), F32) => by!(f32, <),
        (Some(Min), F64) => by!(f64, <),
        _ => None,
    }
}

/// The arrays are taken as made of `T`, however many of those an element is.
struct Scatter<T, F> {
    target: Address,
    updates: Address,
    points: Points,
    rows: usize,
    combine: F,
    element: PhantomData<fn(T)>,
}

impl<T: Copy + 'static, F: Fn(T, T) -> T + Send + Sync + 'static> Scatter<T, F> {
    fn kernel(
        setup: &mut Setup,
        [target, indices, updates]: [&Array; 3],
        combine: F,
    ) -> Option<Box<dyn Kernel>> {
        let points = Points::new(setup, indices, target, 0)?;
        let rows = updates.shape.byte_size() / points.run_bytes;
        let (target, updates) = (setup.array(target), setup.array(updates));
        Some(Box::new(Self { target, updates, points, rows, combine, element: PhantomData }))
    }

    /// For single elements along one axis of `size`, as in a histogram.
    unsafe fn run_flat<I: Copy + Into<i64>>(&self, workspace: &Workspace, size: i64) {
        // SAFETY: the caller's promise. There is an index for each update, and the target is apart from both.
        let (target, indices, updates) = unsafe {
            (
                slice::from_raw_parts_mut(workspace.at::<T>(self.target), size as usize),
                slice::from_raw_parts(workspace.at::<I>(self.points.indices.address), self.rows),
                slice::from_raw_parts(workspace.at::<T>(self.updates), self.rows),
            )
        };
        for (&index, &new) in zip(indices, updates) {
            if let Some(old) = target.get_mut(index.into() as usize) {
                *old = (self.combine)(*old, new);
            }
        }
    }
}

impl<T: Copy + 'static, F: Fn(T, T) -> T + Send + Sync + 'static> Kernel for Scatter<T, F> {
    unsafe fn run(&self, workspace: &Workspace) -> Result<()> {
        let len = self.points.run_bytes / size_of::<T>();
        // SAFETY: the caller's promise. There is a point for each row of updates, and its run is inside the target.
        unsafe {
            match (&self.points.axes[..], len, self.points.indices.is_wide) {
                (&[(size, _)], 1, false) => self.run_flat::<i32>(workspace, size),
                (&[(size, _)], 1, true) => self.run_flat::<i64>(workspace, size),
                _ => {
                    for row in 0..self.rows {
                        let (offset, true) = self.points.locate(workspace, row) else { continue };
                        let old =
                            slice::from_raw_parts_mut(workspace.at::<T>(self.target).byte_add(offset), len);
                        let new = slice::from_raw_parts(workspace.at::<T>(self.updates).add(row * len), len);
                        zip(old, new).for_each(|(old, &new)| *old = (self.combine)(*old, new));
                    }
                }
            }
        }
        Ok(())
    }
}
