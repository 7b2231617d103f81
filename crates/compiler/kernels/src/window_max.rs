//! The gradient of a maximum over windows, with the channels last.

use fearless_simd::{Simd, dispatch, prelude::*};

use crate::{Isa, load, store};

/// For each channel, adds `source` to `gradient` at the tap where `input` is first largest. A NaN only wins as
/// the first tap.
///
/// # Safety
/// `source`, and `input` and `gradient` at every tap, have `channels` elements. There is at least one tap.
pub unsafe fn scatter_to_max(
    isa: Isa,
    taps: &[isize],
    channels: usize,
    input: *const f32,
    source: *const f32,
    gradient: *mut f32,
) {
    // SAFETY: the caller's promise.
    dispatch!(isa.0, simd => unsafe { scatter_with(simd, taps, channels, input, source, gradient) });
}

#[inline(always)]
unsafe fn scatter_with<S: Simd>(
    simd: S,
    taps: &[isize],
    channels: usize,
    input: *const f32,
    source: *const f32,
    gradient: *mut f32,
) {
    let lanes = S::f32s::LEN;
    let vectorised = channels / lanes * lanes;
    // SAFETY: every access is to a channel at a tap.
    unsafe {
        for channel in (0..vectorised).step_by(lanes) {
            let mut largest = load(simd, input.offset(taps[0]).add(channel));
            let mut winner = S::u32s::splat(simd, 0);
            for (index, &tap) in taps.iter().enumerate().skip(1) {
                let x = load(simd, input.offset(tap).add(channel));
                let wins = x.simd_gt(largest);
                (largest, winner) =
                    (wins.select(x, largest), wins.select(S::u32s::splat(simd, index as u32), winner));
            }
            let amount = load(simd, source.add(channel));
            for (index, &tap) in taps.iter().enumerate() {
                let at = gradient.offset(tap).add(channel);
                let before = load(simd, at);
                store::<S>(winner.simd_eq(index as u32).select(before + amount, before), at);
            }
        }
        for channel in vectorised..channels {
            let value = |tap: isize| *input.offset(tap).add(channel);
            let winner =
                taps.iter().fold(taps[0], |best, &tap| if value(tap) > value(best) { tap } else { best });
            *gradient.offset(winner).add(channel) += *source.add(channel);
        }
    }
}
