//! Separable resampling: each method is a list of weighted source positions for each output position.

use std::f32::consts::PI;

use tensorkiln_error::{Result, invalid};
use tensorkiln_limits::Budget;

use crate::rows::repeated;

/// A sparse matrix from the `source_len` positions of an axis to those of the output.
pub struct Taps {
    source_len: usize,
    taps: Vec<(usize, f32)>,
    ends: Vec<usize>,
}

impl Taps {
    /// `taps_of` adds the taps of one output position, at most `reach` of them.
    fn new(
        source_len: usize,
        len: usize,
        reach: usize,
        taps_of: impl Fn(f32, &mut Vec<(usize, f32)>),
        budget: &Budget,
    ) -> Result<Self> {
        let (mut taps, mut ends) = (budget.with_room(len.saturating_mul(reach))?, budget.with_room(len)?);
        for position in 0..len {
            taps_of(position as f32, &mut taps);
            ends.push(taps.len());
        }
        Ok(Self { source_len, taps, ends })
    }

    /// The mean of the source over the stretch that each output position covers.
    pub fn area(source_len: usize, len: usize, scale: f32, budget: &Budget) -> Result<Self> {
        Self::new(
            source_len,
            len,
            scale as usize + 2,
            |position, taps| {
                let (start, end) = (position * scale, (position + 1.0) * scale);
                for source in start as usize..end.ceil() as usize {
                    let covered = end.min(source as f32 + 1.0) - start.max(source as f32);
                    taps.push((source.min(source_len - 1), covered / scale));
                }
            },
            budget,
        )
    }

    /// Cubic convolution, with positions rounded to the 1024 steps of TensorFlow's table.
    pub fn bicubic(
        source_len: usize,
        len: usize,
        scale: f32,
        half_pixel_centers: bool,
        budget: &Budget,
    ) -> Result<Self> {
        let sharpness = if half_pixel_centers { -0.5 } else { -0.75 };
        Self::new(
            source_len,
            len,
            4,
            |position, taps| {
                let center =
                    if half_pixel_centers { (position + 0.5) * scale - 0.5 } else { position * scale };
                let fraction = ((center - center.floor()) * 1024.0).round_ties_even() / 1024.0;
                let first = taps.len();
                for step in -1..=2 {
                    let source = center.floor() as i64 + step;
                    let inside = source.clamp(0, source_len as i64 - 1);
                    if source == inside || !half_pixel_centers {
                        taps.push((inside as usize, cubic(sharpness, (step as f32 - fraction).abs())));
                    }
                }
                if half_pixel_centers {
                    normalize(&mut taps[first..]);
                }
            },
            budget,
        )
    }

    /// The source scaled, then moved by `shift` output pixels. What lies outside it is zero.
    pub fn filtered(
        source_len: usize,
        len: usize,
        filter: Filter,
        scale: f32,
        shift: f32,
        antialias: bool,
        budget: &Budget,
    ) -> Result<Self> {
        let step = 1.0 / scale;
        let stretch = if antialias { step.max(1.0) } else { 1.0 };
        let radius = filter.radius * stretch;
        Self::new(
            source_len,
            len,
            source_len.min((2.0 * radius + 2.0) as usize),
            |position, taps| {
                let center = (position + 0.5) * step - step * shift;
                if (0.0..=source_len as f32).contains(&center) {
                    let inside = |source: f32| (source as usize).min(source_len - 1);
                    let sources =
                        inside((center - radius - 0.5).ceil())..=inside((center + radius - 0.5).floor());
                    let first = taps.len();
                    let distance = |source| ((source as f32 + 0.5 - center) * (1.0 / stretch)).abs();
                    taps.extend(sources.map(|source| (source, (filter.weight)(distance(source)))));
                    normalize(&mut taps[first..]);
                }
            },
            budget,
        )
    }

    /// The matrix of the gradient.
    pub fn transposed(&self) -> Self {
        let mut entries: Vec<_> = self
            .rows()
            .enumerate()
            .flat_map(|(to, row)| row.iter().map(move |&(from, weight)| (from, to, weight)))
            .collect();
        entries.sort_by_key(|entry| entry.0);
        let ends = (0..self.source_len).map(|row| entries.partition_point(|entry| entry.0 <= row)).collect();
        Self {
            source_len: self.ends.len(),
            taps: entries.iter().map(|&(_, to, weight)| (to, weight)).collect(),
            ends,
        }
    }

    fn rows(&self) -> impl Iterator<Item = &[(usize, f32)]> {
        self.ends.iter().scan(0, |start, &end| Some(&self.taps[std::mem::replace(start, end)..end]))
    }

    /// Resamples the middle axis of `[outer, source_len, inner]`.
    fn apply(&self, source: &[f32], outer: usize, inner: usize, budget: &Budget) -> Result<Vec<f32>> {
        let mut output = repeated(0.0, &[outer, self.ends.len(), inner], budget)?;
        let mut lines = output.chunks_exact_mut(inner.max(1));
        for block in source.chunks_exact((self.source_len * inner).max(1)) {
            for (taps, line) in self.rows().zip(&mut lines) {
                for &(from, weight) in taps {
                    line.iter_mut().zip(&block[from * inner..]).for_each(|(sum, x)| *sum += weight * x);
                }
            }
        }
        Ok(output)
    }
}

/// Resamples `[batch, height, width, channels]`, and gives the new dimensions too.
pub fn resample(
    images: &[f32],
    batch: usize,
    channels: usize,
    [rows, columns]: &[Taps; 2],
    budget: &Budget,
) -> Result<(Vec<f32>, [usize; 4])> {
    let dims = [batch, rows.ends.len(), columns.ends.len(), channels];
    let halfway = rows.apply(images, batch, columns.source_len * channels, budget)?;
    Ok((columns.apply(&halfway, batch * dims[1], channels, budget)?, dims))
}

fn normalize(taps: &mut [(usize, f32)]) {
    let total: f32 = taps.iter().map(|tap| tap.1).sum();
    let factor = if total.abs() >= 1000.0 * f32::MIN_POSITIVE { 1.0 / total } else { 0.0 };
    taps.iter_mut().for_each(|tap| tap.1 *= factor);
}

/// A weight for each distance from the centre.
#[derive(Clone, Copy)]
pub struct Filter {
    radius: f32,
    weight: fn(f32) -> f32,
}

impl Filter {
    pub fn named(name: &str) -> Result<Self> {
        let (radius, weight): (f32, fn(f32) -> f32) = match name.to_ascii_lowercase().as_str() {
            "lanczos1" => (1.0, |x| lanczos(1.0, x)),
            "lanczos3" => (3.0, |x| lanczos(3.0, x)),
            "lanczos5" => (5.0, |x| lanczos(5.0, x)),
            "gaussian" => (1.5, |x| if x < 1.5 { (-2.0 * x * x).exp() } else { 0.0 }),
            "box" => (1.0, |x| if x == 0.5 { 0.5 } else { f32::from(x < 0.5) }),
            "triangle" => (1.0, |x| (1.0 - x).max(0.0)),
            "keyscubic" => (2.0, |x| cubic(-0.5, x)),
            "mitchellcubic" => (2.0, mitchell),
            _ => return Err(invalid!("{name:?} is not a known kernel type")),
        };
        Ok(Self { radius, weight })
    }
}

fn lanczos(radius: f32, x: f32) -> f32 {
    match x {
        ..=1e-3 => 1.0,
        _ if x > radius => 0.0,
        _ => radius * (PI * x).sin() * (PI * x / radius).sin() / (PI * x).powi(2),
    }
}

/// R. Keys, "Cubic convolution interpolation for digital image processing", 1981.
fn cubic(a: f32, x: f32) -> f32 {
    match x {
        ..1.0 => ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0,
        ..2.0 => a * (((x - 5.0) * x + 8.0) * x - 4.0),
        _ => 0.0,
    }
}

/// Mitchell and Netravali's filter, with B = C = 1/3.
fn mitchell(x: f32) -> f32 {
    match x {
        ..1.0 => ((21.0 * x - 36.0) * x * x + 16.0) / 18.0,
        ..2.0 => (((-7.0 * x + 36.0) * x - 60.0) * x + 32.0) / 18.0,
        _ => 0.0,
    }
}
