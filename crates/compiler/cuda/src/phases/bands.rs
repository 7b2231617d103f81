//! Loops that work row by row, as those of a softmax do: each block takes a band of rows through all of them, and
//! keeps what passes between them in shared memory.

use std::collections::BTreeMap;
use std::iter::zip;
use std::ops::Range;

use tensorkiln_error::Result;

use super::nest::{Access, Nest};
use super::{Capacity, Phase, Pointer, THREADS, VECTOR, code};
use crate::address::{Address, Space, common_alignment};

/// The loops themselves use at most half as much again, and a kernel may have 48 KiB in all.
const MAX_BAND_BYTES: usize = 31 << 10;

/// The most iterations of one loop that a block should take.
pub(crate) const MAX_ITERATIONS: usize = 4 * VECTOR * THREADS;

/// The outermost loop of each nest divides into `slabs`. `scratch` gives room for the buffers in [`Space::Band`]
/// if even one slab of them is too much for shared memory.
pub(crate) fn phases(
    mut nests: Vec<Nest>,
    slabs: usize,
    capacity: Capacity,
    scratch: &mut dyn FnMut(usize) -> Address,
) -> Result<Vec<Phase>> {
    let mut inner = BTreeMap::new();
    for nest in &nests {
        for access in nest.accesses() {
            if let Space::Band(buffer) = access.address.space {
                inner.insert(buffer, bytes_of_slab(nest, access, slabs).unsigned_abs());
            }
        }
    }
    let mut slab_bytes: usize = inner.values().sum();
    if slab_bytes > MAX_BAND_BYTES {
        for (buffer, bytes) in std::mem::take(&mut inner) {
            let start = scratch(bytes * slabs);
            let accesses = nests.iter_mut().flat_map(Nest::accesses_mut);
            for access in accesses.filter(|access| access.address.space == Space::Band(buffer)) {
                access.address = start.plus(access.address.offset);
            }
        }
        slab_bytes = 0;
    }

    let iterations = nests.iter().map(Nest::iterations).max().unwrap_or(0) / slabs;
    // A block wants a vector for each thread, and more if the card is full anyway.
    let wanted = (slabs / (8 * capacity.multiprocessors))
        .clamp(VECTOR * THREADS / iterations, MAX_ITERATIONS / iterations);
    let most = wanted.min(MAX_BAND_BYTES / slab_bytes.max(1)).clamp(1, slabs);
    let band = (most.div_ceil(2)..=most).rev().find(|&band| slabs.is_multiple_of(band)).unwrap_or(most);
    let whole = slabs / band * band;
    let parts =
        [(0..whole, band), (whole..slabs, slabs - whole)].into_iter().filter(|(range, _)| !range.is_empty());
    parts.map(|(range, band)| phase(&nests, slabs, &inner, range, band)).collect()
}

fn bytes_of_slab(nest: &Nest, access: &Access, slabs: usize) -> isize {
    (nest.extents[0] / slabs * access.dtype.size()) as isize * access.strides[0]
}

/// `inner` has the bytes in one slab of each buffer that lives in shared memory.
fn phase(
    nests: &[Nest],
    slabs: usize,
    inner: &BTreeMap<usize, usize>,
    range: Range<usize>,
    band: usize,
) -> Result<Phase> {
    let work =
        nests.iter().map(|nest| nest.iterations() / slabs * range.len()).fold(0, usize::saturating_add);
    let mut phase = Phase::new("bands", range.len() / band, work);
    let mut members = Vec::new();
    for nest in nests {
        let mut member = nest.clone();
        member.extents[0] = nest.extents[0] / slabs * band;
        for access in member.accesses_mut().filter(|access| !matches!(access.address.space, Space::Band(_))) {
            let slab = bytes_of_slab(nest, access, slabs);
            access.address.offset = access.address.offset.strict_add_signed(slab * range.start as isize);
            access.alignment = common_alignment(access.address.alignment(), slab.unsigned_abs() * band);
        }
        members.push((member.phase(THREADS)?, member));
    }
    let mut starts = BTreeMap::new();
    phase.need_shared(members.iter().map(|(member, _)| member.shared_bytes).max().unwrap_or(0));
    for (&buffer, bytes) in inner {
        starts.insert(buffer, phase.shared_bytes);
        phase.need_shared(phase.shared_bytes + bytes * band);
    }

    for (number, (nest, (member, part))) in zip(nests, members).enumerate() {
        let mut extents = part.extents.clone();
        extents[0] *= phase.units;
        let mut addresses = Vec::new();
        for (index, (access, pointer)) in zip(part.accesses(), &member.pointers).enumerate() {
            addresses.push(match access.address.space {
                Space::Band(buffer) => format!("shared + {}", starts[&buffer] + access.address.offset),
                _ => {
                    let region = access.region(&extents);
                    let first = phase.pointer(Pointer { region, is_written: pointer.is_written });
                    let step =
                        bytes_of_slab(nest, access, slabs) / access.dtype.size() as isize * band as isize;
                    code!(phase, "auto* const band{number}_{index} = {first} + (I)unit * {step};");
                    format!("band{number}_{index}")
                }
            });
        }
        code!(phase, "for (u32 unit = 0; unit < {}; ++unit)", member.units);
        code!(phase, "{}__syncthreads();", member.statements(|index, _| addresses[index].clone()));
    }
    Ok(phase)
}
