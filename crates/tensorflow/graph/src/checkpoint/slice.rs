//! Rectangular parts of tensors, in which partitioned variables are stored.

use std::iter::zip;
use std::ops::Range;

use tensorkiln_error::{ErrorKind, Result, bad_model, ensure, invalid};
use tensorkiln_tensor::{DType, Shape, Tensor, row_major_strides, unravel, with_element};

use crate::proto::{Extent, TensorSlice};

/// A range of each axis.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Region(Vec<Range<usize>>);

impl Region {
    pub fn whole(dims: &[usize]) -> Self {
        Self(dims.iter().map(|&size| 0..size).collect())
    }

    pub fn from_proto(slice: &TensorSlice, dims: &[usize]) -> Result<Self> {
        Self::inside(&slice.extent, dims).ok_or_else(|| bad_model!("a stored slice lies outside {dims:?}"))
    }

    /// Reads `RestoreV2`'s notation: the full shape, then `start,length` or `-` for each axis, as in `10 4 0,5:-`.
    pub fn parse(spec: &str, dims: &[usize]) -> Result<Self> {
        if spec.is_empty() {
            return Ok(Self::whole(dims));
        }
        let malformed = || invalid!("{spec:?} is no slice of a tensor of shape {dims:?}");
        let (shape, extents) = spec.rsplit_once(' ').ok_or_else(malformed)?;
        let shape: Vec<usize> =
            shape.split(' ').map(str::parse).collect::<Result<_, _>>().map_err(|_| malformed())?;
        ensure!(shape == dims, "the graph expects shape {shape:?}, but the checkpoint holds {dims:?}");
        let extent = |text: &str| match text.split_once(',') {
            Some((start, length)) => {
                Some(Extent { start: start.parse().ok()?, length: Some(length.parse().ok()?) })
            }
            None => (text == "-").then(Extent::default),
        };
        let extents: Vec<_> = extents.split(':').map(extent).collect::<Option<_>>().ok_or_else(malformed)?;
        Self::inside(&extents, dims).ok_or_else(malformed)
    }

    fn inside(extents: &[Extent], dims: &[usize]) -> Option<Self> {
        let range = |(extent, &size): (&Extent, &usize)| {
            let start = usize::try_from(extent.start).ok()?;
            let end = start.checked_add(extent.length.map_or(Ok(size), usize::try_from).ok()?)?;
            (end <= size).then_some(start..end)
        };
        let ranges = zip(extents, dims).map(range).collect::<Option<_>>()?;
        (extents.len() == dims.len()).then_some(Self(ranges))
    }

    pub fn dims(&self) -> Vec<usize> {
        self.0.iter().map(Range::len).collect()
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(Range::len).product()
    }

    pub fn intersect(&self, other: &Self) -> Self {
        Self(zip(&self.0, &other.0).map(|(a, b)| a.start.max(b.start)..a.end.min(b.end)).collect())
    }

    /// Where each innermost row of `part`, which is not empty, starts in a tensor that holds this region.
    fn row_starts(&self, part: &Self) -> impl Iterator<Item = usize> {
        let (strides, dims) = (row_major_strides(&self.dims()), part.dims());
        (0..part.len()).step_by(part.row_len()).map(move |position| {
            let index = unravel(position, &dims);
            (0..dims.len()).map(|k| (part.0[k].start - self.0[k].start + index[k]) * strides[k]).sum()
        })
    }

    fn row_len(&self) -> usize {
        self.0.last().map_or(1, Range::len)
    }
}

/// The `wanted` region of a tensor that is stored in slices, each with the key of its entry.
pub(super) fn assemble(
    dtype: DType,
    wanted: Region,
    mut stored: Vec<(Region, Vec<u8>)>,
    load: impl Fn(Shape, &[u8]) -> Result<Tensor>,
) -> Result<Tensor> {
    let load = |(region, key): &(Region, Vec<u8>)| load(Shape::new(dtype, &region.dims())?, key);
    if let Some(exact) = stored.iter().find(|(region, _)| *region == wanted) {
        return load(exact);
    }
    stored.retain(|(region, _)| region.intersect(&wanted).len() > 0);
    let covered =
        stored.iter().map(|(region, _)| region.intersect(&wanted).len()).fold(0, usize::saturating_add);
    if covered != wanted.len() {
        return Err(bad_model!("its slices hold {covered} of the {} elements asked for", wanted.len()));
    }
    // Loading first shows that the files do hold that much.
    let pieces = stored.iter().map(load).collect::<Result<Vec<_>>>()?;
    let mut whole = Mosaic::new(dtype, wanted)?;
    for ((region, _), piece) in stored.iter().zip(pieces) {
        whole.add(&piece, region).map_err(|error| error.with_kind(ErrorKind::BadModel))?;
    }
    Ok(whole.tensor)
}

/// A region's elements, put together from slices.
struct Mosaic {
    pub tensor: Tensor,
    region: Region,
    is_set: Tensor,
}

impl Mosaic {
    pub fn new(dtype: DType, region: Region) -> Result<Self> {
        let shape = Shape::new(dtype, &region.dims())?;
        Ok(Self {
            is_set: Tensor::zeros(shape.with_dtype(DType::Bool))?,
            tensor: Tensor::zeros(shape)?,
            region,
        })
    }

    /// Copies what it shares with `slice`, which holds `region`: at least one element, and none that it has already.
    pub fn add(&mut self, slice: &Tensor, region: &Region) -> Result<()> {
        let slice = slice.loaded_briefly()?;
        let shared = region.intersect(&self.region);
        let rows: Vec<_> = zip(region.row_starts(&shared), self.region.row_starts(&shared)).collect();
        let (len, is_set) = (shared.row_len(), self.is_set.as_mut_slice::<bool>()?);
        for &(_, write) in &rows {
            ensure!(!is_set[write..][..len].contains(&true), "its slices overlap");
            is_set[write..][..len].fill(true);
        }
        with_element!(slice.dtype(), T => {
            let (source, target) = (slice.as_slice::<T>()?, self.tensor.as_mut_slice::<T>()?);
            for &(read, write) in &rows {
                target[write..][..len].clone_from_slice(&source[read..][..len]);
            }
        });
        Ok(())
    }
}

/// The tensor that `SaveV2` is given in parts, each with its entry of `shape_and_slices`.
pub fn join_slices(slices: &[(String, Tensor)]) -> Result<Tensor> {
    let (first_spec, first) = slices.first().ok_or_else(|| invalid!("there are no slices"))?;
    let dims = match first_spec.rsplit_once(' ') {
        None if slices.len() == 1 && first_spec.is_empty() => return Ok(first.clone()),
        None => return Err(invalid!("it is given more than once, or with a malformed slice")),
        Some((dims, _)) => dims.split(' ').map(str::parse).collect::<Result<Vec<usize>, _>>(),
    };
    let shape = Shape::new(first.dtype(), &dims.map_err(|_| invalid!("{first_spec:?} is no slice"))?)?;
    let covered: usize = slices.iter().map(|(_, slice)| slice.len()).sum();
    ensure!(covered == shape.len(), "its slices hold {covered} of the elements of {shape}");
    let mut whole = Mosaic::new(shape.dtype(), Region::whole(shape.dims()))?;
    for (spec, slice) in slices.iter().filter(|(_, slice)| !slice.is_empty()) {
        let region = Region::parse(spec, shape.dims())?;
        ensure!(region.dims() == slice.dims(), "{} is not the slice {spec:?}", slice.shape());
        whole.add(slice, &region)?;
    }
    Ok(whole.tensor)
}

/// The key of a slice's own entry, in TensorFlow's OrderedCode.
pub(super) fn slice_key(name: &[u8], slice: &TensorSlice) -> Vec<u8> {
    let mut key = Vec::new();
    put_unsigned(&mut key, 0);
    for &byte in name {
        key.push(byte);
        if matches!(byte, 0x00 | 0xff) {
            key.push(!byte);
        }
    }
    key.extend([0x00, 0x01]);
    put_unsigned(&mut key, slice.extent.len() as u64);
    for extent in &slice.extent {
        put_signed(&mut key, extent.start);
        put_signed(&mut key, extent.length.unwrap_or(-1));
    }
    key
}

/// A count of bytes, then those bytes.
fn put_unsigned(key: &mut Vec<u8>, value: u64) {
    let bytes = &value.to_be_bytes()[value.leading_zeros() as usize / 8..];
    key.push(bytes.len() as u8);
    key.extend(bytes);
}

/// The fewest `n` bytes whose low `7n - 1` bits hold the magnitude, with the top `n` bits inverted.
fn put_signed(key: &mut Vec<u8>, value: i64) {
    let magnitude = if value < 0 { !value } else { value };
    let n = (64 - magnitude.leading_zeros() as usize + 1).div_ceil(7);
    let encoded = i128::from(value) ^ (((1 << n) - 1) << (7 * n));
    key.extend(&encoded.to_be_bytes()[16 - n..]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signed_numbers_grow_a_byte_for_each_seven_bits() {
        let cases: [(i64, &[u8]); 5] =
            [(0, &[0x80]), (-1, &[0x7f]), (63, &[0xbf]), (64, &[0xc0, 0x40]), (8192, &[0xe0, 0x20, 0x00])];
        for (value, expected) in cases {
            let mut key = Vec::new();
            put_signed(&mut key, value);
            assert_eq!(key, expected, "{value}");
        }
    }
}
