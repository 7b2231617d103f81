//! Where Winograd's algorithm is as good as plain sums.
//!
//! Its transforms spread the rounding errors of a tile's 36 pixels over all 16 outputs, whereas a plain sum errs only
//! in proportion to its own terms. The two are alike if the terms of every output are about as large as those of its
//! neighbours. That is tested in two halves: once for the filter, whose features must all weigh the taps and the
//! channels alike, and then for each tile, whose windows must all hold a fair share of it.

use std::array;
use std::iter::zip;

use itertools::izip;
use tensorkiln_kernels::winograd::{INPUTS, OUTPUTS};

use super::TAPS;

/// A tap, or a channel, with less than its usual share of a feature over this is as good as ignored by it.
const MAX_NEGLECT: f32 = 64.0;

/// A weight below this share of its channel's nine counts as absent. A feature may lack one in [`MIN_DENSITY`].
const ABSENT: f32 = 1.0 / 8192.0;
const MIN_DENSITY: f32 = 8.0;

/// Between these, neither a feature's products nor a channel's squares can overflow without the tile's test failing.
const MAX_MASS: f32 = 1e12;
const MIN_CHANNEL_WEIGHT: f32 = 1e-12;

/// Each window must have this share of a tile's energy. Even data gives it a quarter.
const MIN_WINDOW_SHARE: f32 = 1.0 / 256.0;

/// Below this, the squares of a tile's elements may have been flushed to zero.
const MIN_ENERGY: f32 = 1e-28;

/// For each channel, the least, the sum and the count of its shares in some features' weights.
pub(super) struct Shares {
    least: Vec<f32>,
    sums: Vec<f32>,
    features: usize,
}

impl Shares {
    /// Looks at the first `features` columns of a panel `[tap, channel, width]`. Nothing, if one of them is unfit.
    pub fn of_panel(panel: &[f32], width: usize, features: usize) -> Option<Self> {
        let channels = panel.len() / TAPS / width;
        let row = |tap: usize, channel: usize| &panel[(tap * channels + channel) * width..][..width];
        let (mut by_channel, mut by_tap) = (vec![0.0f32; channels * width], vec![0.0f32; TAPS * width]);
        let mut absent = vec![0.0f32; width];
        for (channel, masses) in by_channel.chunks_mut(width).enumerate() {
            for (tap, tap_masses) in by_tap.chunks_mut(width).enumerate() {
                for (mass, tap_mass, weight) in izip!(&mut *masses, tap_masses, row(tap, channel)) {
                    (*mass, *tap_mass) = (*mass + weight.abs(), *tap_mass + weight.abs());
                }
            }
            for tap in 0..TAPS {
                for (count, mass, weight) in izip!(&mut absent, &*masses, row(tap, channel)) {
                    *count += f32::from(weight.abs() < ABSENT * mass);
                }
            }
        }
        let mut shares =
            Self { least: vec![f32::INFINITY; channels], sums: vec![0.0; channels], features: 0 };
        for feature in 0..features {
            let tap_masses = by_tap[feature..].iter().step_by(width);
            let mass: f32 = tap_masses.clone().sum();
            if mass == 0.0 {
                continue;
            }
            let weights = panel[feature..].iter().step_by(width).copied();
            let is_fit = mass < MAX_MASS
                && tap_masses.clone().all(|tap_mass| tap_mass * TAPS as f32 * MAX_NEGLECT >= mass)
                && absent[feature] * MIN_DENSITY <= (TAPS * channels) as f32
                && weights.clone().any(|weight| weight < 0.0)
                && weights.clone().any(|weight| weight > 0.0)
                && !can_sum_exactly(weights, mass);
            is_fit.then_some(())?;
            let masses = by_channel[feature..].iter().step_by(width);
            for (least, sum, share) in izip!(&mut shares.least, &mut shares.sums, masses.map(|it| it / mass))
            {
                (*least, *sum) = (least.min(share), *sum + share);
            }
            shares.features += 1;
        }
        Some(shares)
    }

    #[must_use]
    pub fn merged(mut self, other: Self) -> Self {
        zip(&mut self.least, other.least).for_each(|(least, other)| *least = least.min(other));
        zip(&mut self.sums, other.sums).for_each(|(sum, other)| *sum += other);
        Self { features: self.features + other.features, ..self }
    }

    /// How much each channel counts in the filter, the most being 1. Nothing, if a feature neglects a channel that
    /// others use: that channel could then hide from the tile's test that the feature's own are blank.
    pub fn channel_weights(&self) -> Option<Vec<f32>> {
        let is_shared = zip(&self.least, &self.sums)
            .all(|(least, &sum)| least * self.features as f32 * MAX_NEGLECT >= sum);
        let most = self.sums.iter().copied().fold(0.0, f32::max);
        (is_shared && most > 0.0)
            .then(|| self.sums.iter().map(|sum| (sum / most).max(MIN_CHANNEL_WEIGHT)).collect())
    }
}

/// Whether weights of this total magnitude lie on so coarse a grid that their plain sums with small integers are exact.
fn can_sum_exactly(mut weights: impl Iterator<Item = f32>, mass: f32) -> bool {
    // Weights of 16 bits would often lie on the finest such grid by chance, so this one leaves room for the integers.
    const INTEGER_BITS: i32 = 4;
    // Integers count whatever their size, since the sums may be of `f64`.
    let finest = 2f64.powi(f32::MANTISSA_DIGITS as i32) / f64::from(mass).log2().ceil().exp2();
    let steps_per_unit = (finest / 2f64.powi(INTEGER_BITS)).max(1.0);
    weights.all(|weight| (f64::from(weight) * steps_per_unit).fract() == 0.0)
}

pub(super) enum Verdict {
    Even,
    /// Some window is blank, or far fainter than the tile, or something is not finite.
    Uneven,
    /// It is all zeros, or too faint to tell.
    Faint,
}

/// Judges the windows of a tile's first `outputs` rows and columns, by the energy of each of its pixels.
#[inline]
pub(super) fn judge_tile(energies: &[[f32; INPUTS]; INPUTS], outputs: [usize; 2]) -> Verdict {
    let total: f32 = energies.iter().map(|row| row.iter().sum::<f32>()).sum();
    if total < MIN_ENERGY {
        return Verdict::Faint;
    }
    let across = energies.map(|row| array::from_fn::<_, OUTPUTS, _>(|x| row[x] + row[x + 1] + row[x + 2]));
    let has_share =
        |y: usize, x: usize| across[y][x] + across[y + 1][x] + across[y + 2][x] >= MIN_WINDOW_SHARE * total;
    let is_even = (0..outputs[0]).all(|y| (0..outputs[1]).all(|x| has_share(y, x)));
    if is_even && total.is_finite() { Verdict::Even } else { Verdict::Uneven }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CHANNELS: usize = 16;
    const FEATURES: usize = 4;

    /// Whether a filter is fit whose weights are random, as changed by `change(tap, channel, feature, weight)`.
    fn is_fit(change: impl Fn(usize, usize, usize, f32) -> f32) -> bool {
        let mut rng = fastrand::Rng::with_seed(1);
        let positions = itertools::iproduct!(0..TAPS, 0..CHANNELS, 0..FEATURES);
        let panel: Vec<_> = positions.map(|(t, c, f)| change(t, c, f, (rng.f64() - 0.5) as f32)).collect();
        Shares::of_panel(&panel, FEATURES, FEATURES).and_then(|shares| shares.channel_weights()).is_some()
    }

    #[test]
    fn a_trained_filter_is_fit_whatever_the_scales_of_its_channels_and_features() {
        assert!(is_fit(|_, _, _, weight| weight));
        assert!(is_fit(|_, channel, feature, weight| weight * channel as f32 * 1e-3f32.powi(feature as i32)));
        assert!(is_fit(|_, _, feature, weight| if feature == 2 { 0.0 } else { weight }));
    }

    #[test]
    fn one_odd_feature_makes_a_filter_unfit() {
        let odd = |change: fn(usize, usize, f32) -> f32| {
            !is_fit(|t, c, f, w| if f == 1 { change(t, c, w) } else { w })
        };
        assert!(odd(|_, _, weight| weight.abs()));
        assert!(odd(|_, _, weight| (weight * 200.0).round()));
        assert!(odd(|tap, _, weight| if tap == 8 { 0.0 } else { weight }));
        assert!(odd(|_, channel, weight| if channel == 3 { 0.0 } else { weight }));
        assert!(odd(|tap, channel, weight| if (tap + channel) % 3 == 0 { 0.0 } else { weight }));
        assert!(odd(|tap, channel, weight| if tap + channel == 0 { f32::NAN } else { weight }));
    }
}
