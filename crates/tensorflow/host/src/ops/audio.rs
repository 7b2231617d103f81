//! WAV files, spectrograms and mel-frequency cepstral coefficients.

use std::f64::consts::PI;
use std::iter::zip;
use std::sync::{Arc, OnceLock};

use itertools::Itertools;
use realfft::{RealFftPlanner, RealToComplex};
use tensorkiln_error::{Result, ensure, internal, invalid};
use tensorkiln_tensor::{ByteString, Tensor, element_count};

use crate::rows::repeated;
use crate::{Call, Registry};

pub(crate) fn register(ops: &mut Registry) {
    ops.add("DecodeWav", decode_wav);
    ops.add("EncodeWav", encode_wav);
    ops.add_prepared("AudioSpectrogram", |_| Ok(OnceLock::new()), spectrogram);
    ops.add("Mfcc", mfcc);
}

/// Missing samples are zero, and missing channels repeat the last one.
fn decode_wav(cx: &mut Call) -> Result<()> {
    let (file, damaged) =
        (cx.scalar::<ByteString>("contents")?, |error| invalid!("the WAV file is damaged: {error}"));
    let mut reader = hound::WavReader::new(&file[..]).map_err(damaged)?;
    let spec = reader.spec();
    ensure!(spec.bits_per_sample == 16, "the WAV file has {} bits a sample, not 16", spec.bits_per_sample);
    let samples: Vec<i16> = reader.samples().try_collect().map_err(damaged)?;
    let desired = |name, stored| match cx.attr::<i64>(name)? {
        -1 => Ok(stored),
        _ => cx.attr::<usize>(name),
    };
    let stored = usize::from(spec.channels);
    let dims = [desired("desired_samples", samples.len() / stored)?, desired("desired_channels", stored)?];
    let mut audio = repeated(0.0, &dims, cx.budget)?;
    for (frame, source) in zip(audio.chunks_mut(dims[1].max(1)), samples.chunks_exact(stored)) {
        for (channel, sample) in frame.iter_mut().enumerate() {
            *sample = f32::from(source[channel.min(stored - 1)]) / 32768.0;
        }
    }
    cx.set_all([Tensor::from_vec(&dims, audio)?, Tensor::scalar(spec.sample_rate as i32)])
}

/// Always with the plain header of 44 bytes, which `hound` writes only for one or two channels.
fn encode_wav(cx: &mut Call) -> Result<()> {
    let ((audio, [_, channels]), rate) = (cx.shaped("audio")?, cx.scalar::<i32>("sample_rate")?);
    ensure!(rate > 0, "`sample_rate` must be positive, but is {rate}");
    ensure!((1..=u16::MAX.into()).contains(&channels), "a WAV file cannot have {channels} channels");
    ensure!(u32::try_from(2 * audio.len() + 44).is_ok(), "{} is too much for a WAV file", audio.shape());
    let (size, rate, frame) = (2 * audio.len() as u32, rate as u32, 2 * channels as u32);
    let (tag, pair) =
        (|text: &[u8; 4]| u32::from_le_bytes(*text), |low: u32, high: u32| low & 0xffff | high << 16);
    let format = [pair(1, channels as u32), rate, rate.wrapping_mul(frame), pair(frame, 16)];
    let header =
        [&[tag(b"RIFF"), size + 36, tag(b"WAVE"), tag(b"fmt "), 16][..], &format, &[tag(b"data"), size]];
    let mut file = cx.budget.with_room(size as usize + 44)?;
    file.extend(header.concat().into_iter().flat_map(u32::to_le_bytes));
    file.extend(
        audio.as_slice::<f32>()?.iter().flat_map(|sample| ((sample * 32768.0).round() as i16).to_le_bytes()),
    );
    cx.output(Tensor::scalar(ByteString::from(file)))
}

/// Planned at the first call with a whole frame, since the input's size then bounds the window's.
type Transform = OnceLock<(Arc<dyn RealToComplex<f64>>, Vec<f64>)>;

fn spectrogram(transform: &Transform, cx: &mut Call) -> Result<()> {
    let (input, [len, channels]) = cx.shaped("input")?;
    let (size, stride, squared): (usize, usize, bool) =
        (cx.attr("window_size")?, cx.attr("stride")?, cx.attr("magnitude_squared")?);
    ensure!(size >= 2 && stride >= 1, "a window of {size} samples cannot move by {stride}");
    let dims = [
        channels,
        len.checked_sub(size).map_or(0, |slack| slack / stride + 1),
        size.next_power_of_two() / 2 + 1,
    ];
    let (samples, mut output) = (input.as_slice::<f32>()?, cx.budget.with_room(element_count(&dims)?)?);
    if dims.contains(&0) {
        return cx.output(Tensor::from_vec(&dims, output)?);
    }
    let (fft, window) = transform.get_or_init(|| {
        let hann = (0..size).map(|at| 0.5 - 0.5 * (2.0 * PI * at as f64 / size as f64).cos());
        (RealFftPlanner::new().plan_fft_forward(size.next_power_of_two()), hann.collect())
    });
    let (mut frame, mut spectrum, mut scratch) =
        (fft.make_input_vec(), fft.make_output_vec(), fft.make_scratch_vec());
    for (channel, number) in (0..channels).cartesian_product(0..dims[1]) {
        let own = samples[number * stride * channels + channel..].iter().step_by(channels);
        let mut weighted = zip(own, window).map(|(&sample, weight)| f64::from(sample) * weight);
        frame.fill_with(|| weighted.next().unwrap_or(0.0));
        fft.process_with_scratch(&mut frame, &mut spectrum, &mut scratch)
            .map_err(|error| internal!("{error}"))?;
        output.extend(
            spectrum
                .iter()
                .map(|bin| bin.norm_sqr() as f32)
                .map(|power| if squared { power } else { power.sqrt() }),
        );
    }
    cx.output(Tensor::from_vec(&dims, output)?)
}

/// For each spectrum bin that counts: the bin, the first of the two triangular filters that it feeds, and that
/// filter's share. Filters are numbered from 1, so that 0 and `count + 1` take what falls off the ends.
fn mel_filters(cx: &Call, bins: usize, count: usize) -> Result<Vec<(usize, usize, f64)>> {
    let (rate, low, high): (_, f64, f64) =
        (cx.int("sample_rate")?, cx.attr("lower_frequency_limit")?, cx.attr("upper_frequency_limit")?);
    ensure!(rate > 0 && bins >= 2, "a spectrum of {bins} bins at {rate} Hz has no mel bands");
    ensure!(0.0 <= low && low < high, "{low} to {high} Hz is not a range of frequencies");
    let (mel, bin_width) =
        (|hertz: f64| 1127.0 * (hertz / 700.0).ln_1p(), 0.5 * rate as f64 / (bins - 1) as f64);
    let (first, last) = ((1.5 + low / bin_width) as usize, (high / bin_width) as usize);
    ensure!(last < bins, "a spectrum at {rate} Hz does not reach {high} Hz");
    let spacing = (mel(high) - mel(low)) / (count + 1) as f64;
    let filters = (first..=last).map(|bin| {
        let place = (mel(bin as f64 * bin_width) - mel(low)) / spacing;
        let filter = (place as usize).min(count);
        (bin, filter, (filter + 1) as f64 - place)
    });
    Ok(filters.collect())
}

fn mfcc(cx: &mut Call) -> Result<()> {
    const FLOOR: f64 = 1e-12;
    let (input, [channels, frames, bins]) = cx.shaped("spectrogram")?;
    let (bands, count): (usize, usize) =
        (cx.attr("filterbank_channel_count")?, cx.attr("dct_coefficient_count")?);
    ensure!((1..=bands).contains(&count), "{bands} bands do not give {count} coefficients");
    let mut cosines = cx.budget.with_room(element_count(&[count, bands])?)?;
    let cosine = |(k, band): (usize, usize)| {
        (2.0 / bands as f64).sqrt() * (PI / bands as f64 * k as f64 * (band as f64 + 0.5)).cos()
    };
    cosines.extend((0..count).cartesian_product(0..bands).map(cosine));
    let (dims, mut energies) = ([channels, frames, count], vec![0.0; bands + 2]);
    let mut output = cx.budget.with_room(element_count(&dims)?)?;
    if dims.contains(&0) {
        return cx.output(Tensor::from_vec(&dims, output)?);
    }
    let filters = mel_filters(cx, bins, bands)?;
    for spectrum in input.as_slice::<f32>()?.chunks(bins) {
        energies.fill(0.0);
        for &(bin, filter, share) in &filters {
            let magnitude = f64::from(spectrum[bin]).sqrt();
            energies[filter] += magnitude * share;
            energies[filter + 1] += magnitude * (1.0 - share);
        }
        energies.iter_mut().for_each(|energy| *energy = if *energy < FLOOR { FLOOR } else { *energy }.ln());
        output.extend(
            cosines
                .chunks(bands)
                .map(|basis| zip(basis, &energies[1..]).map(|(a, b)| a * b).sum::<f64>() as f32),
        );
    }
    cx.output(Tensor::from_vec(&dims, output)?)
}
