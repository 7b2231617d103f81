//! Convolutions: depthwise ones directly, and all others as products whose left operand is never materialised.

use itertools::Itertools;
use tensorkiln_codegen::Walk;
use tensorkiln_error::Result;
use tensorkiln_hlo::Convolution;

use super::product::{Destination, Factor, Product, sum_type};
use super::scalar::type_name;
use super::windows::{coordinates, largest_place};
use super::{Capacity, Phase, VECTOR, code, digits, offset, walked};
use crate::address::{Address, Viewed};

/// Up to so many taps are written out, so that all their loads are under way at once.
const UNROLLED_TAPS: usize = 25;

pub(crate) struct Conv<'a> {
    pub spec: &'a Convolution,
    /// Each axis has one stride.
    pub input: Viewed,
    /// So has the last axis, if there are several groups.
    pub filter: Viewed,
    pub destination: &'a Destination,
}

impl Conv<'_> {
    pub fn is_depthwise(&self) -> bool {
        self.spec.groups > 1 && self.channels() == 1 && self.destination.columns() == self.spec.groups
    }

    /// Of one group.
    pub fn channels(&self) -> usize {
        self.filter.axes[self.spec.windows.len()].len()
    }

    pub fn taps(&self) -> usize {
        self.spec.windows.iter().map(|window| window.size).product()
    }

    pub fn phases(
        &self,
        capacity: Capacity,
        scratch: &mut dyn FnMut(usize) -> Address,
    ) -> Result<Vec<Phase>> {
        if self.is_depthwise() {
            return Ok(vec![self.depthwise()?]);
        }
        let (groups, channels, last) = (self.spec.groups, self.channels(), self.input.axes.len() - 1);
        let (features, terms) = (self.destination.columns() / groups, self.taps() * channels);
        let (of_features, of_terms) = self.filter.axes.split_last().expect("a filter has axes");
        let [of_groups, of_features] = match of_features.stride() {
            Some(stride) => {
                [Walk::linear(groups, stride * features as isize), Walk::linear(features, stride)]
            }
            None => [Walk::default(), of_features.clone()],
        };
        let filter =
            Viewed { axes: vec![of_groups, of_features, Walk::nested(of_terms)], ..self.filter.clone() };
        let strides = self.input_strides();
        let patches = Factor {
            region: self.input.region(),
            addressing: self.addressing(
                "outer",
                &format!("term / {channels}"),
                &format!("batch * {channels} + term % {channels}"),
            ),
            is_along_terms: channels > 1 && strides[last].abs() == 1 || strides[last - 1].abs() > 1,
            has_vectors: channels.is_multiple_of(VECTOR) && self.input.has_vectors(last, VECTOR),
            largest_index: largest_place(&self.spec.windows, &self.input.dims()[1..]),
        };
        let rows = self.destination.output.len() / self.destination.columns();
        let factors = [patches, Factor::of(&filter)];
        Product { batch: groups, rows, columns: features, terms, factors, is_grouped: true }.phases(
            self.destination,
            capacity,
            scratch,
        )
    }

    fn input_strides(&self) -> Vec<isize> {
        self.input.axes.iter().map(|axis| axis.stride().expect("an input's axis has one stride")).collect()
    }

    /// Defines `at`, the offset of the input's element under a tap of an output pixel's window.
    fn addressing(&self, pixel: &str, tap: &str, channel: &str) -> String {
        let (windows, dims) = (&self.spec.windows, self.input.dims());
        let pixel = digits(pixel, &self.destination.output.dims()[..=windows.len()]);
        let taps = digits(&format!("({tap})"), &windows.iter().map(|window| window.size).collect_vec());
        let (statements, under) = coordinates(windows, &dims[1..=windows.len()], &pixel[1..], &taps);
        let all = [&pixel[..1], &under, &[format!("(I)({channel})")]].concat();
        // Unsigned, since what is outside may wrap.
        let terms = all.iter().map(|coordinate| format!("(U){coordinate}")).collect_vec();
        format!("{statements}const I at = (I)({});", offset(&terms, self.input_strides()))
    }

    /// A thread for a few channels of one pixel.
    fn depthwise(&self) -> Result<Phase> {
        let (output, channels, taps) = (&self.destination.output, self.spec.groups, self.taps());
        let has_vectors = |operand: &Viewed| operand.has_vectors(operand.axes.len() - 1, VECTOR);
        let width = if [&self.input, &self.filter, &output.viewed()].into_iter().all(has_vectors) {
            VECTOR
        } else {
            1
        };
        let mut phase =
            Phase::for_each_item("depthwise", output.len() / width, output.len().saturating_mul(taps));
        phase.counts_to(largest_place(&self.spec.windows, &self.input.dims()[1..]));
        let (input, filter, to) =
            (phase.read(self.input.region()), phase.read(self.filter.region()), phase.write(output.region()));
        let (of_features, of_taps) = self.filter.axes.split_last().expect("a filter has axes");
        let weight =
            format!("{} + {}", walked(&Walk::nested(of_taps), "tap"), walked(of_features, "channel"));
        let each = format!("#pragma unroll\nfor (int v = 0; v < {width}; ++v)");

        self.destination.define_finish(&mut phase)?;
        code!(phase, "typedef {} Sum;\nPack<Sum, {width}> sums = {{}};", type_name(sum_type(output.dtype())));
        code!(phase, "const U pixel = item / {0}, channel = item % {0} * {width};", channels / width);
        code!(phase, "#pragma unroll {}", if taps <= UNROLLED_TAPS { taps } else { 4 });
        code!(phase, "for (U tap = 0; tap < {taps}; ++tap) {{\nbool is_inside = true;");
        code!(phase, "{}\nPack<Sum, {width}> x = {{}};", self.addressing("pixel", "tap", "channel"));
        code!(phase, "if (is_inside) x = convert_pack<Sum>(pack_at<{width}>({input} + at));");
        code!(phase, "const auto weights = convert_pack<Sum>(pack_at<{width}>({filter} + ({weight})));");
        code!(phase, "{each} sums.at[v] = multiply_add(x.at[v], weights.at[v], sums.at[v]);\n}}");
        code!(phase, "{each} sums.at[v] = finish(pixel, channel + v, sums.at[v]);");
        code!(
            phase,
            "pack_at<{width}>({to} + item * {width}) = convert_pack<{}>(sums);\n}}",
            type_name(output.dtype())
        );
        Ok(phase)
    }
}
