//! JPEG (ITU-T T.81) to the very pixels that TensorFlow gives.
//!
//! The standard leaves rounding, upsampling and damaged data open, and a model's answer depends on all three. So each
//! stage computes what libjpeg-turbo 2.1 computes on x86-64, when called as TensorFlow's `jpeg_mem.cc` calls it.
//!
//! ```text
//! bytes ─ markers ─► frame, scans ─ bits, huffman, scan ─► coefficients ─ idct ─► planes ─ colors ─► pixels
//! ```
//!
//! `encoder` goes the other way.

mod bits;
mod colors;
mod encoder;
mod frame;
mod huffman;
mod idct;
mod markers;
mod plane;
mod scan;
mod smoothing;

use std::fmt::Display;
use std::iter::zip;
use std::ops::Range;

use itertools::Itertools;
use tensorkiln_error::{Error, Result, ensure, unsupported};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::Tensor;

use self::colors::Conversion;
pub use self::encoder::{Settings, encode};
use self::frame::{Coefficients, JpegFrame, Scan};
pub use self::idct::Method;
use self::markers::Reader;
use self::plane::Plane;
use self::smoothing::Progress;
use super::codecs::{Format, blank, check_size};

/// A scan of a few bytes can cost a pass over the whole image. Encoders write about ten.
const MAX_SCANS: usize = 1000;

pub struct Options {
    /// 0 for those of the file, or else 1 or 3.
    pub channels: usize,
    /// 1, 2, 4 or 8, by which both sides shrink.
    pub ratio: usize,
    pub method: Method,
    /// Whether colour is interpolated where it is stored at half the resolution, or just repeated.
    pub interpolates: bool,
    /// Whether a file that is cut short is decoded to its end all the same.
    pub recovers: bool,
    /// Otherwise, the share of the rows that must be there. The rest are black.
    pub acceptable_fraction: f32,
    /// The top, left, height and width of the part to decode, after shrinking.
    pub crop: Option<[usize; 4]>,
}

/// Why reading cannot go on.
enum Stop {
    /// The file ends inside a segment or a unit. What came before may be enough.
    Cut,
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<Stop> for Error {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::Cut => damaged("it is cut short"),
            Stop::Failed(error) => error,
        }
    }
}

fn damaged(cause: impl Display) -> Error {
    Format::Jpeg.damaged(cause)
}

/// The pixels that are asked for.
struct Window {
    rows: Range<usize>,
    columns: Range<usize>,
}

/// The height, the width and the number of components.
pub fn shape(file: &[u8]) -> Result<[usize; 3]> {
    let (_, frame, _) = Reader::open(file, false)?;
    Ok([frame.height, frame.width, frame.components.len()])
}

pub fn decode(file: &[u8], options: &Options, budget: &Budget) -> Result<Tensor> {
    let (mut reader, frame, scan) = Reader::open(file, options.recovers)?;
    let conversion = Conversion::new(&frame, options.channels)?;
    let [height, width] = [frame.height, frame.width].map(|size| size.div_ceil(options.ratio));
    check_size(&[height, width, frame.components.len()])?;
    let [top, left, rows, columns] = options.crop.unwrap_or([0, 0, height, width]);
    ensure!(
        rows > 0 && columns > 0 && top + rows <= height && left + columns <= width,
        "the window {:?} is not a part of the image of {height} by {width} pixels",
        [top, left, rows, columns]
    );
    let window = Window { rows: top..top + rows, columns: left..left + columns };
    let planes = frame.components[..conversion.components()].iter();
    let mut planes: Vec<_> =
        planes.map(|it| Plane::new(&frame, it, options, &window, budget)).try_collect()?;

    let end = if frame.is_progressive || scan.parts.len() < frame.components.len() {
        read_all_scans(&mut reader, &frame, scan, &mut planes, budget)?;
        window.rows.end
    } else {
        read_only_scan(&mut reader, &frame, &scan, &mut planes, &window, options.ratio, budget)?
    };
    let present = top..end.max(top);
    if (present.len() as f32 / rows as f32) < options.acceptable_fraction.min(1.0) {
        return Err(damaged(format_args!("it is cut short after {} of {rows} rows", present.len())));
    }
    let mut image = blank(&[rows, columns, conversion.channels()], budget)?;
    for (y, pixels) in zip(present, image.as_mut_slice()?.chunks_exact_mut(columns * conversion.channels())) {
        let mut samples = [&[][..]; 4];
        zip(&mut samples, &mut planes).for_each(|(samples, plane)| *samples = plane.row(y));
        conversion.apply(samples, pixels);
    }
    Ok(image)
}

/// Each strip becomes samples as soon as it is read, and reading ends with the window. Gives the end of the rows
/// that the file holds.
fn read_only_scan(
    reader: &mut Reader,
    frame: &JpegFrame,
    scan: &Scan,
    planes: &mut [Plane],
    window: &Window,
    ratio: usize,
    budget: &Budget,
) -> Result<usize> {
    let mut coefficients = Coefficients::of(frame, 1, budget)?;
    for part in &scan.parts {
        coefficients[part.component].steps = Some(reader.steps(&frame.components[part.component])?);
    }
    // The last rows of a strip are interpolated from the next one.
    let held_back = if planes.iter().any(Plane::looks_down) { frame.unit[0] } else { 0 };
    let strip_height = frame.unit[0] * 8 / ratio;
    let (wanted, mut done) = ((window.rows.end + held_back).div_ceil(strip_height).min(frame.strips()), 0);
    let outcome = scan::read(reader, frame, scan, &mut coefficients, wanted, &mut |coefficients| {
        zip(&mut *planes, &*coefficients).for_each(|(plane, it)| plane.fill(done..done + 1, it));
        coefficients.iter_mut().for_each(Coefficients::clear);
        done += 1;
        budget.poll()
    });
    match outcome {
        Err(Stop::Cut) => return Ok((done * strip_height).saturating_sub(held_back)),
        outcome => outcome?,
    };
    if window.rows.end == frame.height.div_ceil(ratio) {
        match reader.next_scan(frame) {
            Ok(None) | Err(Stop::Cut) => {}
            Ok(Some(_)) => return Err(damaged("a scan follows the one that holds the whole image")),
            Err(Stop::Failed(error)) => return Err(error),
        }
    }
    Ok(window.rows.end)
}

/// No block is complete before the last scan, so all coefficients are kept.
fn read_all_scans(
    reader: &mut Reader,
    frame: &JpegFrame,
    first: Scan,
    planes: &mut [Plane],
    budget: &Budget,
) -> Result<()> {
    check_size(&[frame.height, frame.width, frame.components.len()])?;
    let mut coefficients = Coefficients::of(frame, frame.strips(), budget)?;
    let (mut progress, mut next) = (Progress::new(frame), Some(first));
    while let Some(scan) = next {
        if progress.scans == MAX_SCANS {
            return Err(unsupported!("the JPEG image is over the limit of {MAX_SCANS} scans"));
        }
        for part in &scan.parts {
            if coefficients[part.component].steps.is_none() {
                coefficients[part.component].steps = Some(reader.steps(&frame.components[part.component])?);
            }
        }
        let strips =
            scan::read(reader, frame, &scan, &mut coefficients, frame.strips(), &mut |_| budget.poll())?;
        progress.record(&scan, strips);
        next = reader.next_scan(frame)?;
    }
    let smooths = frame.is_progressive && progress.calls_for_smoothing(&coefficients);
    for (component, (plane, coefficients)) in zip(planes, &mut coefficients).enumerate() {
        if smooths {
            progress.smooth(frame, component, coefficients, plane.block_columns());
        }
        plane.fill(0..frame.strips(), coefficients);
    }
    Ok(())
}
