use itertools::Itertools;
use tensorkiln_error::{Result, ensure};
use tensorkiln_tensor::Dims;

use super::{GeneralWindow, other_axes, pick};
use crate::{Builder, Value};

/// Which axes of a product's operands are paired.
#[derive(Clone, Debug, Default)]
pub struct DotDimensions {
    pub lhs_batch: Dims,
    pub rhs_batch: Dims,
    pub lhs_contracting: Dims,
    pub rhs_contracting: Dims,
}

/// The axes of one of a convolution's arrays.
#[derive(Clone, Debug, Default)]
pub struct ConvLayout {
    /// The batch axis; for the kernel, that of the output features.
    pub batch: usize,
    /// The feature axis; for the kernel, that of the input features.
    pub feature: usize,
    pub spatial: Dims,
}

#[derive(Clone, Debug)]
pub struct ConvDimensions {
    pub input: ConvLayout,
    pub kernel: ConvLayout,
    pub output: ConvLayout,
    pub feature_groups: usize,
    pub batch_groups: usize,
}

impl ConvLayout {
    fn channels_last(&self) -> Vec<usize> {
        [&[self.batch], &self.spatial[..], &[self.feature]].concat()
    }
}

impl Builder {
    /// The result has the batch axes, then the other axes of `lhs`, then those of `rhs`.
    pub fn dot_general(&mut self, lhs: Value, rhs: Value, numbers: &DotDimensions) -> Result<Value> {
        let DotDimensions { lhs_batch, rhs_batch, lhs_contracting, rhs_contracting } = numbers;
        let (left, right) = (self.dims(lhs), self.dims(rhs));
        let lhs_free = other_axes(left.len(), &[lhs_batch, lhs_contracting])?;
        let rhs_free = other_axes(right.len(), &[rhs_batch, rhs_contracting])?;
        let (batch, summed) = (pick(&left, lhs_batch), pick(&left, lhs_contracting));
        let paired = batch == pick(&right, rhs_batch) && summed == pick(&right, rhs_contracting);
        ensure!(paired, "cannot multiply {} and {} with {numbers:?}", self.shape(lhs), self.shape(rhs));

        let (rows, columns) = (pick(&left, &lhs_free), pick(&right, &rhs_free));
        let [m, k, n] = [&rows, &summed, &columns].map(|sizes| sizes.iter().product::<usize>());
        let lhs = self.transpose(lhs, &[&lhs_batch[..], &lhs_free, lhs_contracting].concat())?;
        let lhs = self.reshape(lhs, &[&batch[..], &[m, k]].concat())?;
        let rhs = self.transpose(rhs, &[&rhs_batch[..], rhs_contracting, &rhs_free].concat())?;
        let rhs = self.reshape(rhs, &[&batch[..], &[k, n]].concat())?;
        let product = self.dot(lhs, rhs)?;
        self.reshape(product, &[batch, rows, columns].concat())
    }

    /// There is one window for each spatial axis. Their sizes are not read, since the kernel gives them.
    pub fn conv_general(
        &mut self,
        input: Value,
        kernel: Value,
        windows: &[GeneralWindow],
        numbers: &ConvDimensions,
    ) -> Result<Value> {
        let rank = windows.len() + 2;
        for layout in [&numbers.input, &numbers.kernel, &numbers.output] {
            let complete = other_axes(rank, &[&layout.channels_last()])?.is_empty();
            ensure!(complete, "{layout:?} does not have {} spatial axes", windows.len());
        }
        let input = self.transpose(input, &numbers.input.channels_last())?;
        let ConvLayout { batch: outputs, feature: inputs, spatial } = &numbers.kernel;
        let kernel = self.transpose(kernel, &[spatial, &[*inputs, *outputs][..]].concat())?;
        let (input, groups) = match (numbers.batch_groups, numbers.feature_groups) {
            (1, groups) => (input, groups),
            (groups, feature_groups) => {
                ensure!(feature_groups == 1, "a convolution cannot have both batch and feature groups");
                (self.batch_groups_to_features(input, groups)?, groups)
            }
        };
        let sized =
            windows.iter().zip(self.dims(kernel)).map(|(&window, size)| GeneralWindow { size, ..window });
        let all = itertools::chain!([GeneralWindow::UNIT], sized, [GeneralWindow::UNIT]).collect_vec();
        let zero = self.zeros(self.dtype(input), &[])?;
        let (input, all) = self.crop_for_windows(input, zero, &all)?;
        let output = self.conv(input, kernel, all[1..rank - 1].to_vec(), groups)?;
        self.arrange(output, &numbers.output.channels_last(), &(0..rank).collect_vec())
    }

    /// `[groups * N, spatial.., C]` becomes `[N, spatial.., groups * C]`.
    fn batch_groups_to_features(&mut self, input: Value, groups: usize) -> Result<Value> {
        let mut dims = self.dims(input);
        let last = dims.len() - 1;
        ensure!(
            groups > 0 && dims[0].is_multiple_of(groups),
            "a batch of {} has no {groups} groups",
            dims[0]
        );
        dims[0] /= groups;
        let grouped = self.reshape(input, &[&[groups], &dims[..]].concat())?;
        let moved = self.move_axis(grouped, 0, last)?;
        dims[last] *= groups;
        self.reshape(moved, &dims)
    }
}
