//! Inputs whose values decide a result's shape.
//!
//! Asking for one always works in the end. If the value depends on data, the answer is a [`crate::Stop::Cut`]:
//! the runtime cuts the cluster before this node, and lowers it again once the value is there. The code is then
//! specialised on the value: for one that only steers, such as an offset, prefer [`Lowering::known`] and a
//! run-time operand.

use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_hlo::Value;
use tensorkiln_tensor::{Dims, Tensor};

use super::{Lowering, normalize_axis};
use crate::Attempt;

impl Lowering<'_> {
    /// The elements of any value of `self.ir`.
    pub fn evaluate(&mut self, value: Value) -> Attempt<Tensor> {
        self.tracer.force(self.ir, value)
    }

    /// The elements of a value of `self.ir`, if they are known without specialising or cutting.
    pub fn known(&mut self, value: Value) -> Result<Option<Tensor>> {
        self.tracer.known(self.ir, value)
    }

    pub fn constant(&mut self, name: &str) -> Attempt<Tensor> {
        self.evaluate(self.input(name)?)
    }

    /// The elements of an integer input of any rank.
    pub fn constant_ints(&mut self, name: &str) -> Attempt<Vec<i64>> {
        Ok(self.constant(name)?.to_i64s()?)
    }

    /// An integer input with one element. Where an op insists on a scalar, call [`Self::input_of_rank`] too.
    pub fn constant_int(&mut self, name: &str) -> Attempt<i64> {
        let shape = self.ir.shape(self.input(name)?);
        ensure!(shape.len() == 1, "`{name}` must be a scalar, but is {shape}");
        Ok(self.constant_ints(name)?[0])
    }

    /// As [`Self::constant_int`], and not negative.
    pub fn constant_size(&mut self, name: &str) -> Attempt<usize> {
        let size = self.constant_int(name)?;
        Ok(size.try_into().map_err(|_| invalid!("`{name}` must not be negative, but is {size}"))?)
    }

    /// A vector of integers, none of them negative.
    pub fn constant_sizes(&mut self, name: &str) -> Attempt<Dims> {
        self.input_of_rank(name, 1)?;
        let sizes = self.constant_ints(name)?;
        let converted = sizes.iter().map(|&size| usize::try_from(size)).collect::<Result<_, _>>();
        Ok(converted.map_err(|_| invalid!("`{name}` must have no negative entry, but is {sizes:?}"))?)
    }

    /// An input that names one of `rank` axes, perhaps from the end.
    pub fn constant_axis(&mut self, name: &str, rank: usize) -> Attempt<usize> {
        Ok(normalize_axis(self.constant_int(name)?, rank)?)
    }

    /// An input that names any of `rank` axes, in its own order and with its repeats.
    pub fn constant_axes(&mut self, name: &str, rank: usize) -> Attempt<Dims> {
        self.constant_ints(name)?.into_iter().map(|axis| Ok(normalize_axis(axis, rank)?)).collect()
    }
}
