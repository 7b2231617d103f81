//! How an image is divided.
//!
//! Each *component*, such as brightness, is stored in *blocks* of 8 by 8 samples. A *unit* (the standard's MCU) is the
//! blocks of all components over one patch of the image, and a *strip* is a row of units. A *scan* holds some
//! components, or in a progressive file some bits of some of their coefficients. Pairs of sizes are `[down, across]`.

use std::ops::RangeInclusive;

use tensorkiln_error::Result;
use tensorkiln_limits::Budget;

use crate::rows::repeated;

/// Where in a block each coefficient lies, in the order of the file. Damaged data may run past the 64th.
pub const ZIGZAG: [u8; 128] = {
    let (mut places, mut count, mut diagonal) = ([63; 128], 0, 0);
    while diagonal < 15 {
        let mut step = 0;
        while step <= diagonal {
            let row = if diagonal % 2 == 1 { step } else { diagonal - step };
            if row < 8 && diagonal - row < 8 {
                places[count] = row * 8 + diagonal - row;
                count += 1;
            }
            step += 1;
        }
        diagonal += 1;
    }
    places
};

/// Coefficients in row-major order. The first is the mean (DC), and the others are the details (AC).
pub type DctBlock = [i16; 64];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Colors {
    Grey,
    YCbCr,
    Rgb,
    /// Adobe's files hold each ink's complement.
    Cmyk {
        is_inverted: bool,
    },
    Ycck,
    Unknown,
}

pub struct JpegFrame {
    pub height: usize,
    pub width: usize,
    pub is_progressive: bool,
    pub colors: Colors,
    pub components: Vec<Component>,
    /// The size of a unit, in blocks at full resolution.
    pub unit: [usize; 2],
}

pub struct Component {
    pub id: u8,
    /// Its blocks in one unit.
    pub sampling: [usize; 2],
    pub steps_table: usize,
}

impl JpegFrame {
    pub fn strips(&self) -> usize {
        self.height.div_ceil(8 * self.unit[0])
    }

    pub fn units_across(&self) -> usize {
        self.width.div_ceil(8 * self.unit[1])
    }

    /// The samples of a component that lie inside the image, if a block gives `side` by `side` of them.
    pub fn samples(&self, component: &Component, side: usize) -> [usize; 2] {
        let size = [self.height, self.width];
        [0, 1].map(|axis| (size[axis] * component.sampling[axis] * side).div_ceil(8 * self.unit[axis]))
    }

    pub fn blocks(&self, component: &Component) -> [usize; 2] {
        self.samples(component, 1)
    }
}

pub struct Scan {
    pub parts: Vec<Part>,
    /// The coefficients that it holds, in the order of the file.
    pub band: RangeInclusive<usize>,
    /// Whether it adds one bit to values that an earlier scan began.
    pub refines: bool,
    /// The lowest bit that it holds.
    pub low_bit: u8,
}

/// One component of a scan.
pub struct Part {
    pub component: usize,
    pub mean_table: usize,
    pub detail_table: usize,
}

/// The blocks of one component, for as many strips as are kept.
pub struct Coefficients {
    pub blocks: Vec<DctBlock>,
    /// In a progressive file, a bit for each detail of each block that is not zero, in the order of the file.
    pub nonzero: Vec<u64>,
    /// The quantisation steps that were in force at the component's first scan.
    pub steps: Option<[u16; 64]>,
    rows: usize,
    columns: usize,
}

impl Coefficients {
    pub fn of(frame: &JpegFrame, strips: usize, budget: &Budget) -> Result<Vec<Self>> {
        let new = |component: &Component| {
            let [rows, columns] =
                [strips * component.sampling[0], frame.units_across() * component.sampling[1]];
            let nonzero = repeated(0, &[rows, if frame.is_progressive { columns } else { 0 }], budget)?;
            Ok(Self {
                blocks: repeated([0; 64], &[rows, columns], budget)?,
                nonzero,
                steps: None,
                rows,
                columns,
            })
        };
        frame.components.iter().map(new).collect()
    }

    /// Where a row of the component's blocks starts. Later strips take the place of earlier ones.
    pub fn start_of(&self, row: usize) -> usize {
        row % self.rows * self.columns
    }

    pub fn clear(&mut self) {
        self.blocks.as_flattened_mut().fill(0);
    }
}
