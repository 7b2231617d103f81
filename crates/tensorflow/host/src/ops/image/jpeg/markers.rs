//! The segments between the scans' data (T.81, annex B).

use std::iter::zip;

use tensorkiln_error::{Result, unsupported};

use super::frame::{Colors, Component, JpegFrame, Part, Scan, ZIGZAG};
use super::huffman::{Class, Definition, Table};
use super::{Stop, damaged};

pub const BASELINE_FRAME: u8 = 0xc0;
pub const PROGRESSIVE_FRAME: u8 = 0xc2;
pub const HUFFMAN_TABLES: u8 = 0xc4;
const ARITHMETIC_TABLES: u8 = 0xcc;
const FIRST_RESTART: u8 = 0xd0;
const LAST_RESTART: u8 = 0xd7;
pub const END_OF_IMAGE: u8 = 0xd9;
pub const SCAN: u8 = 0xda;
pub const QUANTIZATION_TABLES: u8 = 0xdb;
const LINE_COUNT: u8 = 0xdc;
const RESTART_INTERVAL: u8 = 0xdd;
pub const JFIF: u8 = 0xe0;
const ADOBE: u8 = 0xee;
const COMMENT: u8 = 0xfe;

pub const MAX_SIDE: usize = 65_500;
const MAX_BLOCKS_IN_UNIT: usize = 10;

/// The bytes that are still to be read.
pub struct Source<'a> {
    pub rest: &'a [u8],
    /// A marker that has been found and not yet acted on. `rest` follows it.
    pub marker: Option<u8>,
    /// Whether the end of the file passes for the end of the image.
    pub recovers: bool,
}

impl<'a> Source<'a> {
    /// The next marker, whatever comes before it.
    fn peek_marker(&mut self) -> Result<u8, Stop> {
        if self.marker.is_none() {
            let is_marker = |pair: &[u8]| pair[0] == 0xff && !matches!(pair[1], 0 | 0xff);
            (self.marker, self.rest) = match self.rest.windows(2).position(is_marker) {
                Some(at) => (Some(self.rest[at + 1]), &self.rest[at + 2..]),
                None if self.recovers => (Some(END_OF_IMAGE), &[][..]),
                None if self.rest.ends_with(&[0xff]) => return Err(Stop::Cut),
                None => return Err(Stop::Failed(Stop::Cut.into())),
            };
        }
        self.marker.ok_or(Stop::Cut)
    }

    /// Moves past the restart marker of this number, and tells whether data follows. One that is a little late is
    /// left for its own turn, and one that is a little early is skipped.
    pub fn restart(&mut self, number: usize) -> Result<bool, Stop> {
        loop {
            let is_ours = match self.peek_marker()? {
                ..BASELINE_FRAME => false,
                marker @ FIRST_RESTART..=LAST_RESTART => match usize::from(marker).wrapping_sub(number) % 8 {
                    1 | 2 => return Ok(false),
                    distance => distance < 6,
                },
                _ => return Ok(false),
            };
            self.marker = None;
            if is_ours {
                return Ok(true);
            }
        }
    }

    /// What follows the segment's length.
    fn segment(&mut self) -> Result<&'a [u8], Stop> {
        let (length, rest) = self.rest.split_first_chunk().ok_or(Stop::Cut)?;
        let length = usize::from(u16::from_be_bytes(*length)).saturating_sub(2);
        let contents;
        (contents, self.rest) = rest.split_at_checked(length).ok_or(Stop::Cut)?;
        Ok(contents)
    }

    /// As [`Self::segment`], for one that the image can do without.
    fn aside(&mut self) -> Result<&'a [u8], Stop> {
        match self.segment() {
            Err(Stop::Cut) if self.recovers => Ok(std::mem::take(&mut self.rest)),
            outcome => outcome,
        }
    }
}

/// A file, and what its segments have defined so far.
pub struct Reader<'a> {
    pub source: Source<'a>,
    /// Units between restart markers, or 0.
    pub restart_interval: usize,
    codes: [[Option<Definition<'a>>; 4]; 2],
    steps: [Option<[u16; 64]>; 4],
    is_jfif: bool,
    adobe_transform: Option<u8>,
}

enum Header<'a> {
    Frame { contents: &'a [u8], is_progressive: bool },
    Scan(&'a [u8]),
    End,
}

impl<'a> Reader<'a> {
    /// Reads as far as the data of the first scan.
    pub fn open(file: &'a [u8], recovers: bool) -> Result<(Self, JpegFrame, Scan)> {
        let rest = file.strip_prefix(b"\xff\xd8").ok_or_else(|| damaged("it does not start as one does"))?;
        let mut reader = Self {
            source: Source { rest, marker: None, recovers },
            restart_interval: 0,
            codes: Default::default(),
            steps: [None; 4],
            is_jfif: false,
            adobe_transform: None,
        };
        let Header::Frame { contents, is_progressive } = reader.next_header()? else {
            return Err(damaged("it has no frame header"));
        };
        let mut frame = parse_frame(contents, is_progressive)?;
        let scan = reader.next_scan(&frame)?.ok_or_else(|| damaged("it has no scan"))?;
        frame.colors = reader.colors(&frame.components);
        Ok((reader, frame, scan))
    }

    pub fn next_scan(&mut self, frame: &JpegFrame) -> Result<Option<Scan>, Stop> {
        match self.next_header()? {
            Header::Frame { .. } => Err(damaged("it has two frame headers").into()),
            Header::Scan(contents) => Ok(Some(parse_scan(contents, frame)?)),
            Header::End => Ok(None),
        }
    }

    pub fn steps(&self, component: &Component) -> Result<[u16; 64]> {
        let steps = self.steps.get(component.steps_table).copied().flatten();
        steps.ok_or_else(|| damaged("a quantisation table is missing"))
    }

    pub fn table(&self, class: Class, number: usize) -> Result<Table> {
        match self.codes[class as usize].get(number) {
            Some(Some(definition)) => Table::new(class, definition),
            _ => Table::standard(class, number),
        }
    }

    fn next_header(&mut self) -> Result<Header<'a>, Stop> {
        loop {
            let marker = self.source.peek_marker()?;
            self.source.marker = None;
            match marker {
                BASELINE_FRAME..=PROGRESSIVE_FRAME => {
                    let is_progressive = marker == PROGRESSIVE_FRAME;
                    return Ok(Header::Frame { contents: self.source.segment()?, is_progressive });
                }
                SCAN => return Ok(Header::Scan(self.source.segment()?)),
                END_OF_IMAGE => return Ok(Header::End),
                HUFFMAN_TABLES => self.source.segment().and_then(|it| Ok(self.define_codes(it)?))?,
                QUANTIZATION_TABLES => self.source.segment().and_then(|it| Ok(self.define_steps(it)?))?,
                RESTART_INTERVAL => match *self.source.segment()? {
                    [high, low] => self.restart_interval = u16::from_be_bytes([high, low]).into(),
                    _ => return Err(damaged("its restart interval is malformed").into()),
                },
                JFIF => {
                    let contents = self.source.aside()?;
                    self.is_jfif |= contents.starts_with(b"JFIF\0") && contents.len() >= 14;
                }
                ADOBE => {
                    let transform = self.source.aside()?.strip_prefix(b"Adobe").and_then(|rest| rest.get(6));
                    self.adobe_transform = transform.copied().or(self.adobe_transform);
                }
                0xe1..=0xef | COMMENT | LINE_COUNT | ARITHMETIC_TABLES => _ = self.source.aside()?,
                0x01 | FIRST_RESTART..=LAST_RESTART => {}
                0xc3..=0xcf => {
                    let kinds = "lossless, hierarchical and arithmetic-coded";
                    return Err(unsupported!("{kinds} JPEG images are not supported").into());
                }
                _ => return Err(damaged(format_args!("the marker {marker:#04x} is out of place")).into()),
            }
        }
    }

    fn define_codes(&mut self, mut contents: &'a [u8]) -> Result<()> {
        let malformed = || damaged("a Huffman table is malformed");
        while let Some((&name, rest)) = contents.split_first() {
            let (counts, rest) = rest.split_first_chunk::<16>().ok_or_else(malformed)?;
            let total = counts.iter().copied().map(usize::from).sum();
            let symbols;
            (symbols, contents) =
                rest.split_at_checked(total).filter(|_| total <= 256).ok_or_else(malformed)?;
            let [class, number] = halves(name);
            let slot = self.codes.get_mut(class).and_then(|tables| tables.get_mut(number));
            *slot.ok_or_else(malformed)? = Some(Definition { counts, symbols });
        }
        Ok(())
    }

    fn define_steps(&mut self, mut contents: &[u8]) -> Result<()> {
        let malformed = || damaged("a quantisation table is malformed");
        while let Some((&name, rest)) = contents.split_first() {
            let [precision, number] = halves(name);
            let size = if precision == 0 { 1 } else { 2 };
            let values;
            (values, contents) = rest.split_at_checked(64 * size).ok_or_else(malformed)?;
            let steps = self.steps.get_mut(number).ok_or_else(malformed)?.insert([0; 64]);
            for (place, bytes) in zip(ZIGZAG, values.chunks(size)) {
                steps[usize::from(place)] = bytes.iter().fold(0, |step, &byte| step << 8 | u16::from(byte));
            }
        }
        Ok(())
    }

    /// The standard does not say what components mean, so this goes by custom.
    fn colors(&self, components: &[Component]) -> Colors {
        match (components.len(), self.adobe_transform) {
            (1, _) => Colors::Grey,
            (3, _) if self.is_jfif => Colors::YCbCr,
            (3, Some(0)) => Colors::Rgb,
            (3, None) if components.iter().map(|it| it.id).eq(*b"RGB") => Colors::Rgb,
            (3, _) => Colors::YCbCr,
            (4, transform @ (None | Some(0))) => Colors::Cmyk { is_inverted: transform.is_some() },
            (4, _) => Colors::Ycck,
            _ => Colors::Unknown,
        }
    }
}

fn halves(byte: u8) -> [usize; 2] {
    [byte >> 4, byte & 15].map(usize::from)
}

fn parse_frame(contents: &[u8], is_progressive: bool) -> Result<JpegFrame> {
    let malformed = || damaged("its frame header is malformed");
    let (&[precision, h1, h0, w1, w0, count], rest) = contents.split_first_chunk().ok_or_else(malformed)?;
    let [height, width] = [[h1, h0], [w1, w0]].map(|bytes| usize::from(u16::from_be_bytes(bytes)));
    if precision != 8 {
        return Err(unsupported!("JPEG images of {precision} bits a sample are not supported"));
    }
    if height.min(width) == 0 || height.max(width) > MAX_SIDE {
        return Err(damaged(format_args!("it has {height} by {width} pixels; a side has 1 to {MAX_SIDE}")));
    }
    let component = |&[id, sampling, table]: &[u8; 3]| {
        let [across, down] = halves(sampling);
        Component { id, sampling: [down, across], steps_table: table.into() }
    };
    let components: Vec<_> = rest.as_chunks().0.iter().map(component).collect();
    let is_sampled = components.iter().flat_map(|it| it.sampling).all(|blocks| (1..=4).contains(&blocks));
    if !(1..=10).contains(&count) || rest.len() != 3 * usize::from(count) || !is_sampled {
        return Err(malformed());
    }
    let unit = [0, 1].map(|axis| components.iter().map(|it| it.sampling[axis]).fold(1, usize::max));
    Ok(JpegFrame { height, width, is_progressive, colors: Colors::Unknown, components, unit })
}

fn parse_scan(contents: &[u8], frame: &JpegFrame) -> Result<Scan> {
    let malformed = || damaged("the header of a scan is malformed");
    let &[count @ 1..=4, ref list @ .., first, last, bits] = contents else { return Err(malformed()) };
    let mut parts = Vec::<Part>::new();
    for &[id, tables] in list.as_chunks().0 {
        // Some encoders give all components one id.
        let is_it = |&at: &usize| frame.components[at].id == id && parts.iter().all(|it| it.component != at);
        let component = (0..frame.components.len()).find(is_it).ok_or_else(malformed)?;
        let [mean_table, detail_table] = halves(tables);
        parts.push(Part { component, mean_table, detail_table });
    }
    let blocks =
        parts.iter().map(|it| frame.components[it.component].sampling).map(|[down, across]| down * across);
    if list.len() != 2 * usize::from(count) || count > 1 && blocks.sum::<usize>() > MAX_BLOCKS_IN_UNIT {
        return Err(malformed());
    }
    if !frame.is_progressive {
        return Ok(Scan { parts, band: 0..=63, refines: false, low_bit: 0 });
    }
    let [last_low_bit, low_bit] = halves(bits);
    let is_band = if first == 0 { last == 0 } else { first <= last && last < 64 && count == 1 };
    if !is_band || low_bit > 13 || ![0, low_bit + 1].contains(&last_low_bit) {
        return Err(malformed());
    }
    Ok(Scan { parts, band: first.into()..=last.into(), refines: last_low_bit > 0, low_bit: low_bit as u8 })
}
