//! Pixels to the very bytes that libjpeg-turbo writes for TensorFlow.
//!
//! ```text
//! pixels ─ blocks ─► coefficients ─ tokens ─► symbols and bits ─ codes ─► bytes
//! ```

mod blocks;
mod codes;
mod tokens;

use std::iter::zip;

use itertools::Itertools;
use tensorkiln_error::{Result, ensure};
use tensorkiln_limits::Budget;

use self::blocks::{Component, components, quantization_steps};
use self::codes::{BitWriter, Code};
use self::tokens::{Pass, Token};
use super::frame::ZIGZAG;
use super::huffman::{Class, standard_codes};
use super::markers::{
    BASELINE_FRAME, END_OF_IMAGE, HUFFMAN_TABLES, JFIF, MAX_SIDE, PROGRESSIVE_FRAME, QUANTIZATION_TABLES,
    SCAN,
};

const START_OF_IMAGE: u8 = 0xd8;
const METADATA: u8 = 0xe1;
const XMP_SIGNATURE: &[u8] = b"http://ns.adobe.com/xap/1.0/\0";

pub struct Settings<'a> {
    pub quality: i64,
    pub is_progressive: bool,
    pub optimizes_tables: bool,
    pub halves_chroma: bool,
    /// Whether `density` counts pixels in a centimetre, and not in an inch.
    pub is_metric: bool,
    pub density: [u16; 2],
    pub xmp: &'a [u8],
}

impl Settings<'_> {
    pub const USUAL: Self = Self {
        quality: 95,
        is_progressive: false,
        optimizes_tables: false,
        halves_chroma: true,
        is_metric: false,
        density: [300; 2],
        xmp: &[],
    };
}

/// `pixels` are grey or RGB, and there is at least one.
pub fn encode(
    pixels: &[u8],
    dims @ [height, width, _]: [usize; 3],
    settings: &Settings,
    budget: &Budget,
) -> Result<Vec<u8>> {
    let Settings { quality, density: [across, down], xmp, .. } = *settings;
    ensure!((0..=100).contains(&quality), "`quality` must be from 0 to 100, but is {quality}");
    ensure!(
        height.max(width) <= MAX_SIDE,
        "a JPEG image of {width} by {height} pixels has a side above {MAX_SIDE}"
    );
    let room = usize::from(u16::MAX) - 2 - XMP_SIGNATURE.len();
    ensure!(xmp.len() <= room, "`xmp_metadata` has {} bytes, but a JPEG file has room for {room}", xmp.len());
    let steps = quantization_steps(quality);
    let components = components(pixels, dims, settings.halves_chroma, &steps, budget)?;

    let mut file = vec![0xff, START_OF_IMAGE];
    let unit = [1 + u8::from(settings.is_metric)];
    segment(
        &mut file,
        JFIF,
        &[b"JFIF\0\x01\x01", &unit, &across.to_be_bytes(), &down.to_be_bytes(), &[0, 0]],
    );
    if !xmp.is_empty() {
        segment(&mut file, METADATA, &[XMP_SIGNATURE, xmp]);
    }
    for (number, steps) in zip(0.., steps).take(components.len()) {
        let in_file_order = ZIGZAG.map(|place| steps[usize::from(place)]);
        segment(&mut file, QUANTIZATION_TABLES, &[&[number], &in_file_order[..64]]);
    }
    let layout =
        components.iter().flat_map(|own| [own.id, own.side as u8 * 0x11, own.table() as u8]).collect_vec();
    let [height, width] = [height, width].map(|size| (size as u16).to_be_bytes());
    let marker = if settings.is_progressive { PROGRESSIVE_FRAME } else { BASELINE_FRAME };
    segment(&mut file, marker, &[&[8], &height, &width, &[components.len() as u8], &layout]);
    for pass in passes(&components, settings.is_progressive) {
        write_scan(&mut file, &pass, settings.is_progressive || settings.optimizes_tables, budget)?;
    }
    file.extend([0xff, END_OF_IMAGE]);
    Ok(file)
}

fn segment(file: &mut Vec<u8>, marker: u8, parts: &[&[u8]]) {
    let body = parts.concat();
    file.extend([[0xff, marker], (body.len() as u16 + 2).to_be_bytes()].concat());
    file.extend(body);
}

/// libjpeg's usual progression sends the low frequencies of the brightness first, and every lowest bit last.
fn passes(all: &[Component], is_progressive: bool) -> Vec<Pass<'_>> {
    let pass = |components, band, shift, refines| Pass { components, band, shift, refines };
    if !is_progressive {
        return vec![pass(all, 0..64, 0, false)];
    }
    let (luma, chroma) = all.split_at(1);
    let mut passes = vec![pass(all, 0..1, 1, false), pass(luma, 1..6, 2, false)];
    passes.extend(chroma.rchunks(1).map(|own| pass(own, 1..64, 1, false)));
    passes.extend([pass(luma, 6..64, 2, false), pass(luma, 1..64, 1, true), pass(all, 0..1, 0, true)]);
    passes.extend(all.rchunks(1).map(|own| pass(own, 1..64, 0, true)));
    passes
}

/// With `optimizes`, a first run through the tokens counts them, to make codes that suit them.
fn write_scan(file: &mut Vec<u8>, pass: &Pass, optimizes: bool, budget: &Budget) -> Result<()> {
    let mut frequencies = [[[0; 256]; 2]; 2];
    if optimizes {
        pass.tokens(budget, |token| {
            if let Token::Symbol { table, class, symbol } = token {
                frequencies[table][class as usize][usize::from(symbol)] += 1;
            }
        })?;
    }
    let mut codes = [[[Code::default(); 256]; 2]; 2];
    for (table, class) in
        pass.components.iter().map(Component::table).dedup().cartesian_product([Class::Mean, Class::Detail])
    {
        if pass.uses(class) {
            let (counts, symbols) = if optimizes {
                codes::optimal(&frequencies[table][class as usize])
            } else {
                standard_codes(class, table)?
            };
            segment(file, HUFFMAN_TABLES, &[&[(class as u8) << 4 | table as u8], &counts, &symbols]);
            codes[table][class as usize] = codes::assign(&counts, &symbols);
        }
    }
    let selectors = u8::from(pass.uses(Class::Mean)) << 4 | u8::from(pass.uses(Class::Detail));
    let members =
        pass.components.iter().flat_map(|own| [own.id, selectors * own.table() as u8]).collect_vec();
    let bits = if pass.refines { (pass.shift + 1) << 4 | pass.shift } else { pass.shift };
    segment(
        file,
        SCAN,
        &[&[pass.components.len() as u8], &members, &[pass.band.start as u8, pass.band.end as u8 - 1, bits]],
    );
    let mut writer = BitWriter::new(file);
    pass.tokens(budget, |token| match token {
        Token::Symbol { table, class, symbol } => {
            writer.write(codes[table][class as usize][usize::from(symbol)])
        }
        Token::Bits(code) => writer.write(code),
    })?;
    writer.finish();
    Ok(())
}
