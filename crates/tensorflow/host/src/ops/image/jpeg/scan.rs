//! From a scan's bits to coefficients (T.81, F.2 and G.2).

use std::ops::Range;

use tensorkiln_error::Result;

use super::Stop;
use super::bits::{Bits, Truncated, Whole};
use super::frame::{Coefficients, DctBlock, JpegFrame, Scan, ZIGZAG};
use super::huffman::{Class, Table};
use super::markers::Reader;

/// The symbol for sixteen zeros.
const ZEROS: u8 = 0xf0;

/// Reads the first `strips` strips, and calls `on_strip` after each. Where the data runs out, blocks stay as they are.
/// Gives the number of strips that data reached.
pub fn read(
    reader: &mut Reader,
    frame: &JpegFrame,
    scan: &Scan,
    coefficients: &mut [Coefficients],
    strips: usize,
    on_strip: &mut dyn FnMut(&mut [Coefficients]) -> Result<()>,
) -> Result<usize, Stop> {
    let mut decoder = Decoder::new(reader, frame, scan, coefficients, on_strip)?;
    let units = decoder.rows.min(strips * decoder.rows_in_strip) * decoder.columns;
    let interval = if reader.restart_interval == 0 { units } else { reader.restart_interval };
    // See `Truncated`: these are the scans for which libjpeg-turbo has a faster loop, and the bytes that it wants.
    let has_fast_loop = reader.restart_interval == 0 && !frame.is_progressive;
    let ample = if has_fast_loop { 512 * decoder.blocks_in_unit() } else { usize::MAX };
    let (source, mut data) = (&mut reader.source, Vec::new());
    for (number, start) in (0..units).step_by(interval).enumerate() {
        if number > 0 && source.restart(number - 1)? {
            decoder.has_run_out = false;
        }
        let units = start..units.min(start + interval);
        match Whole::new(source, &mut data) {
            Some(bits) => decoder.read_interval(bits, units)?,
            None => decoder.read_interval(Truncated::new(source, ample), units)?,
        }
    }
    Ok(decoder.strips_reached)
}

/// What a scan holds of each block.
#[derive(Clone, Copy)]
enum Pass {
    All,
    Mean,
    MeanBit,
    Details,
    DetailBits,
}

struct Lane {
    component: usize,
    /// Its blocks in a unit. A scan of one component has a unit for each block.
    blocks: [usize; 2],
    /// Those that the pass reads, of the mean's and then the details'.
    tables: Vec<Table>,
}

struct Decoder<'a> {
    scan: &'a Scan,
    pass: Pass,
    lanes: Vec<Lane>,
    /// These three count units.
    rows: usize,
    columns: usize,
    rows_in_strip: usize,
    coefficients: &'a mut [Coefficients],
    on_strip: &'a mut dyn FnMut(&mut [Coefficients]) -> Result<()>,
    has_run_out: bool,
    strips_reached: usize,
}

/// What one block leaves for the next, until a restart.
#[derive(Default)]
struct Carry {
    means: [i16; 4],
    /// How many more blocks have no new detail in this scan.
    empty_blocks: u32,
}

impl<'a> Decoder<'a> {
    fn new(
        reader: &Reader,
        frame: &JpegFrame,
        scan: &'a Scan,
        coefficients: &'a mut [Coefficients],
        on_strip: &'a mut dyn FnMut(&mut [Coefficients]) -> Result<()>,
    ) -> Result<Self> {
        let (pass, classes): (_, &[Class]) = match (frame.is_progressive, *scan.band.start(), scan.refines) {
            (false, ..) => (Pass::All, &[Class::Mean, Class::Detail]),
            (true, 0, false) => (Pass::Mean, &[Class::Mean]),
            (true, 0, true) => (Pass::MeanBit, &[]),
            (true, _, false) => (Pass::Details, &[Class::Detail]),
            (true, _, true) => (Pass::DetailBits, &[Class::Detail]),
        };
        let mut lanes = Vec::new();
        for part in &scan.parts {
            let table = |&class| match class {
                Class::Mean => reader.table(class, part.mean_table),
                Class::Detail => reader.table(class, part.detail_table),
            };
            let (component, tables) = (part.component, classes.iter().map(table).collect::<Result<_>>()?);
            lanes.push(Lane { component, blocks: frame.components[component].sampling, tables });
        }
        let ([rows, columns], rows_in_strip) = match &mut lanes[..] {
            [only] => (
                frame.blocks(&frame.components[only.component]),
                std::mem::replace(&mut only.blocks, [1, 1])[0],
            ),
            _ => ([frame.strips(), frame.units_across()], 1),
        };
        let (has_run_out, strips_reached) = (false, 0);
        Ok(Self {
            scan,
            pass,
            lanes,
            rows,
            columns,
            rows_in_strip,
            coefficients,
            on_strip,
            has_run_out,
            strips_reached,
        })
    }

    fn blocks_in_unit(&self) -> usize {
        self.lanes.iter().map(|lane| lane.blocks[0] * lane.blocks[1]).sum()
    }

    fn read_interval(&mut self, mut bits: impl Bits, mut units: Range<usize>) -> Result<(), Stop> {
        let mut carry = Carry::default();
        while !units.is_empty() {
            let (row, first) = (units.start / self.columns, units.start % self.columns);
            let columns = first..self.columns.min(first + units.len());
            units.start += columns.len();
            if !self.has_run_out {
                self.strips_reached = row / self.rows_in_strip + 1;
                bits = self.read_units(bits, &mut carry, row, columns.clone())?;
            }
            let ends_strip = (row + 1).is_multiple_of(self.rows_in_strip) || row + 1 == self.rows;
            if columns.end == self.columns && ends_strip {
                (self.on_strip)(self.coefficients)?;
            }
        }
        Ok(())
    }

    /// `bits` is passed by value so that it can live in registers.
    #[inline(never)]
    fn read_units<B: Bits>(
        &mut self,
        mut bits: B,
        carry: &mut Carry,
        row: usize,
        columns: Range<usize>,
    ) -> Result<B, Stop> {
        let mut starts = [[0; 4]; 4];
        for (lane, starts) in self.lanes.iter().zip(&mut starts) {
            for (y, start) in starts[..lane.blocks[0]].iter_mut().enumerate() {
                *start = self.coefficients[lane.component].start_of(row * lane.blocks[0] + y);
            }
        }
        let (band, low_bit) = ([*self.scan.band.start(), *self.scan.band.end()], self.scan.low_bit);
        for column in columns {
            for ((lane, starts), mean) in self.lanes.iter().zip(&starts).zip(&mut carry.means) {
                let Coefficients { blocks, nonzero, .. } = &mut self.coefficients[lane.component];
                let [down, across] = lane.blocks;
                for start in &starts[..down] {
                    for at in start + column * across..start + (column + 1) * across {
                        let (block, empty_blocks) = (&mut blocks[at], &mut carry.empty_blocks);
                        match self.pass {
                            Pass::All => {
                                block[0] = read_mean(&mut bits, &lane.tables[0], mean);
                                read_all_details(&mut bits, &lane.tables[1], block);
                            }
                            Pass::Mean => block[0] = read_mean(&mut bits, &lane.tables[0], mean) << low_bit,
                            Pass::MeanBit => block[0] |= (bits.take(1) as i16) << low_bit,
                            Pass::Details => Band { block, nonzero: &mut nonzero[at], band, low_bit }.begin(
                                &mut bits,
                                &lane.tables[0],
                                empty_blocks,
                            ),
                            Pass::DetailBits => Band { block, nonzero: &mut nonzero[at], band, low_bit }
                                .refine(&mut bits, &lane.tables[0], empty_blocks),
                        }
                    }
                }
            }
            if bits.end_unit()? {
                self.has_run_out = true;
                break;
            }
        }
        Ok(bits)
    }
}

#[inline(always)]
fn detail(block: &mut DctBlock, position: usize) -> &mut i16 {
    &mut block[usize::from(ZIGZAG[position % 128]) % 64]
}

/// The file holds the difference from the last block's.
#[inline(always)]
fn read_mean(bits: &mut impl Bits, table: &Table, last: &mut i16) -> i16 {
    *last = last.wrapping_add(bits.coded(table).1);
    *last
}

#[inline(always)]
fn read_all_details(bits: &mut impl Bits, table: &Table, block: &mut DctBlock) {
    let mut position = 1;
    while position < 64 {
        let (symbol, value) = bits.coded(table);
        position += usize::from(symbol >> 4);
        if value != 0 {
            *detail(block, position) = value;
        } else if symbol != ZEROS {
            break;
        }
        position += 1;
    }
}

/// The details of one block that a progressive scan holds.
struct Band<'a> {
    block: &'a mut DctBlock,
    nonzero: &'a mut u64,
    /// The first position and the last.
    band: [usize; 2],
    low_bit: u8,
}

/// How many blocks, with this one, a symbol without a value ends.
#[inline(always)]
fn read_empty_blocks(bits: &mut impl Bits, symbol: u8) -> u32 {
    let size = u32::from(symbol >> 4);
    (1 << size) + bits.take(size)
}

impl Band<'_> {
    #[inline(always)]
    fn set(&mut self, position: usize, value: i16) {
        *detail(self.block, position) = value << self.low_bit;
        *self.nonzero |= 1 << position.min(63);
    }

    #[inline(always)]
    fn begin(mut self, bits: &mut impl Bits, table: &Table, empty_blocks: &mut u32) {
        let [mut position, last] = self.band;
        while *empty_blocks == 0 && position <= last {
            let (symbol, value) = bits.coded(table);
            position += usize::from(symbol >> 4);
            if value != 0 {
                self.set(position, value);
            } else if symbol != ZEROS {
                *empty_blocks = read_empty_blocks(bits, symbol);
            }
            position += 1;
        }
        *empty_blocks = empty_blocks.saturating_sub(1);
    }

    /// A symbol counts only the details that are still zero. Each other one that it passes is followed by its next bit.
    #[inline(always)]
    fn refine(mut self, bits: &mut impl Bits, table: &Table, empty_blocks: &mut u32) {
        let [first, last] = self.band;
        let mut ahead = u64::MAX << first & u64::MAX >> (63 - last);
        while *empty_blocks == 0 && ahead != 0 {
            let (symbol, value) = bits.coded(table);
            if value == 0 && symbol != ZEROS {
                *empty_blocks = read_empty_blocks(bits, symbol);
                break;
            }
            let zeros =
                (0..symbol >> 4).fold(ahead & !*self.nonzero, |zeros, _| zeros & zeros.wrapping_sub(1));
            let passed = ahead & (zeros ^ zeros.wrapping_sub(1));
            self.add_bits(bits, passed);
            if value != 0 {
                self.set((zeros.trailing_zeros() as usize).min(last + 1), value.signum());
            }
            ahead ^= passed;
        }
        self.add_bits(bits, ahead);
        *empty_blocks = empty_blocks.saturating_sub(1);
    }

    #[inline(always)]
    fn add_bits(&mut self, bits: &mut impl Bits, positions: u64) {
        let mut positions = positions & *self.nonzero;
        while positions != 0 {
            let value = detail(self.block, positions.trailing_zeros() as usize);
            let bit = (bits.take(1) as i16) << self.low_bit & !*value;
            *value = value.wrapping_add(if *value < 0 { -bit } else { bit });
            positions &= positions - 1;
        }
    }
}
