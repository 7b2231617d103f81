//! Writes each step as CUDA C.
//!
//! A [`Phase`] is work that divides into independent *units*, each for one block of [`THREADS`] threads. It is no
//! kernel yet: one kernel may hold many phases, side by side or in turn.

pub(crate) mod bands;
pub(crate) mod check;
pub(crate) mod convolution;
pub(crate) mod indexing;
pub(crate) mod nest;
pub(crate) mod order;
pub(crate) mod product;
pub(crate) mod random;
pub(crate) mod scalar;
mod tiling;
mod transposing;
pub(crate) mod windows;

use std::fmt::Write;
use std::iter::zip;

use itertools::Itertools;
use tensorkiln_codegen::Walk;
use tensorkiln_tensor::row_major_strides;

use crate::address::Region;
use scalar::type_name;

/// In every block. The prelude has the same number.
pub(crate) const THREADS: usize = 256;

/// Elements that a thread moves with one instruction, where it can.
const VECTOR: usize = 4;

/// Below this, indices and small multiples of them fit 32 bits.
const NARROW_INDICES: usize = 1 << 29;

/// Adds a line to a phase.
macro_rules! code {
    ($phase:expr, $($format:tt)*) => {{
        let line = format!($($format)*);
        $phase.line(&line)
    }};
}
use code;

/// Its code may use `unit`, the bytes at `shared`, its pointers, and the unsigned and signed index types `U` and
/// `I`. It leaves neither by `return` nor by `break`, and ends with a barrier if it uses `shared`.
#[derive(Default)]
pub(crate) struct Phase {
    /// What it is, for people.
    pub label: String,
    code: String,
    pub pointers: Vec<Pointer>,
    pub units: usize,
    /// Roughly how many elements it computes.
    pub work: usize,
    pub shared_bytes: usize,
    /// Whether it may fail the call. Its code may then use `control` and `signals` too.
    pub is_check: bool,
    largest_index: usize,
}

#[derive(Clone)]
pub(crate) struct Pointer {
    pub region: Region,
    pub is_written: bool,
}

impl Phase {
    fn new(label: &str, units: usize, work: usize) -> Self {
        let largest_index = work.max(units.saturating_mul(THREADS));
        Self { label: label.into(), units, work, largest_index, ..Self::default() }
    }

    /// A thread for each `item` below `items`. The code that follows must end with a closing brace.
    fn for_each_item(label: &str, items: usize, work: usize) -> Self {
        let mut phase = Self::new(label, items.div_ceil(THREADS), work);
        code!(phase, "const U item = (U)unit * THREADS + threadIdx.x;\nif (item < {items}) {{");
        phase
    }

    fn line(&mut self, line: &str) {
        self.code.push_str(line);
        self.code.push('\n');
    }

    /// Gives the name of a pointer to the region.
    fn read(&mut self, region: Region) -> String {
        self.pointer(Pointer { region, is_written: false })
    }

    fn write(&mut self, region: Region) -> String {
        self.pointer(Pointer { region, is_written: true })
    }

    fn pointer(&mut self, pointer: Pointer) -> String {
        self.counts_to(pointer.region.bytes.len() / pointer.region.dtype.size());
        self.pointers.push(pointer);
        format!("a{}", self.pointers.len() - 1)
    }

    /// Makes `U` and `I` wide enough for this.
    fn counts_to(&mut self, index: usize) {
        self.largest_index = self.largest_index.max(index);
    }

    fn need_shared(&mut self, bytes: usize) {
        self.shared_bytes = self.shared_bytes.max(bytes.next_multiple_of(16));
    }

    /// One unit as a block of statements, given an expression for each pointer's address.
    pub fn statements(&self, mut address: impl FnMut(usize, &Pointer) -> String) -> String {
        let bits = if self.largest_index < NARROW_INDICES { 32 } else { 64 };
        let mut text = format!("{{\ntypedef u{bits} U; typedef i{bits} I;\n");
        for (index, pointer) in self.pointers.iter().enumerate() {
            let element = type_name(pointer.region.dtype);
            _ = writeln!(text, "{element}* a{index} = ({element}*)({});", address(index, pointer));
        }
        text + &self.code + "}\n"
    }
}

/// The coordinates of row-major position `index`, which is below the product of `extents`.
fn digits(index: &str, extents: &[usize]) -> Vec<String> {
    let digit = |(level, (&extent, pitch))| match level {
        _ if extent == 1 => "0".into(),
        0 => format!("(I)({index} / {pitch})"),
        _ => format!("(I)({index} / {pitch} % {extent})"),
    };
    zip(extents, row_major_strides(extents)).enumerate().map(digit).collect()
}

/// The sum of each coordinate times its stride.
fn offset(coordinates: &[String], strides: impl IntoIterator<Item = isize>) -> String {
    let terms = zip(coordinates, strides).filter(|(coordinate, stride)| *stride != 0 && *coordinate != "0");
    let sum = terms.map(|(coordinate, stride)| format!("{coordinate} * {stride}")).join(" + ");
    if sum.is_empty() { "0".into() } else { sum }
}

/// The offset of element `index` of a walk.
fn walked(walk: &Walk, index: &str) -> String {
    let (extents, strides): (Vec<_>, Vec<_>) = walk.loops().unzip();
    offset(&digits(index, &extents), strides)
}

/// How the threads of a block share out results that each combine many items.
#[derive(Clone, Copy)]
struct Lanes {
    /// Threads for one result: a power of two.
    count: usize,
    /// The distance between them.
    stride: usize,
}

impl Lanes {
    /// Enough lanes that about `threads` are busy. Neighbouring threads take neighbouring items if those are
    /// `along_memory`, and neighbouring results otherwise.
    fn new(results: usize, items: usize, along_memory: bool, threads: usize) -> Self {
        const WARP: usize = 32;
        // So many results side by side keep the loads of a column whole.
        const COLUMNS: usize = 8;
        let wanted = (threads / results.next_power_of_two()).max(1).next_power_of_two();
        let count = match along_memory {
            true => wanted
                .min((items / 8).next_power_of_two())
                .clamp(items.next_power_of_two().min(WARP), THREADS),
            false => wanted
                .min((items / 2).next_power_of_two())
                .min(THREADS / COLUMNS.min(results.next_power_of_two())),
        };
        Self { count, stride: if along_memory { 1 } else { THREADS / count } }
    }

    fn units(self, results: usize) -> usize {
        results.div_ceil(THREADS / self.count)
    }

    /// Defines `result` and `lane`.
    fn definitions(self) -> String {
        let (Self { count, stride }, each) = (self, THREADS / self.count);
        let within =
            if stride == 1 { format!("threadIdx.x / {count}") } else { format!("threadIdx.x % {each}") };
        format!("const U result = (U)unit * {each} + {within}, lane = threadIdx.x / {stride} % {count};")
    }
}

/// The template arguments of `across` and `scan`.
impl std::fmt::Display for Lanes {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}, {}", self.count, self.stride)
    }
}

/// What is known of the card when phases are written.
#[derive(Clone, Copy)]
pub(crate) struct Capacity {
    pub multiprocessors: usize,
}

impl Capacity {
    /// One block does this much sooner than a kernel of its own could start.
    pub const LIGHT_WORK: usize = 1 << 13;

    /// How many threads to aim for.
    pub fn threads_for(self, work: usize) -> usize {
        if work <= Self::LIGHT_WORK { THREADS } else { self.multiprocessors * 4 * THREADS }
    }
}
