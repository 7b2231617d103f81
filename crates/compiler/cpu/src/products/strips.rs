//! Narrow weights, packed once and shared by every executable that uses them. Only the packed form stays in memory.
#![allow(unsafe_code)]

use std::hash::BuildHasher;
use std::slice;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;
use tensorkiln_codegen::NarrowWeights;
use tensorkiln_error::Result;
use tensorkiln_kernels::narrow::{Encoding, Strip, strip_width};
use tensorkiln_limits::Charge;
use tensorkiln_tensor::{DType, Tensor};

use crate::memory::Pages;
use crate::setup::Setup;
use crate::weak_cache::WeakCache;

pub(super) struct Strips {
    recipes: NarrowWeights,
    memory: Pages,
    _charge: Charge,
    layout: StripLayout,
}

/// A strip has its codes, and then its tables. Sizes are in words of 32 bits.
#[derive(Clone, Copy)]
struct StripLayout {
    encoding: Encoding,
    width: usize,
    depth: usize,
    group: usize,
    row_words: usize,
    table_words: usize,
}

/// The weights as the recipes give them.
struct Unpacked<'a> {
    codes: &'a [u8],
    columns: usize,
    /// Adding this to a byte makes it an unsigned code.
    bias: i16,
    zeros: Option<&'a [f32]>,
    scales: Option<&'a [f32]>,
}

impl Strips {
    pub fn shared(setup: &mut Setup, recipes: &NarrowWeights) -> Result<Arc<Self>> {
        // By hash, since a key that held the recipes would keep a dropped model's weights alive.
        static PACKED: WeakCache<(u64, usize), Strips> = WeakCache::new();
        let key = (FxBuildHasher.hash_one(recipes), strip_width(setup.isa));
        let known = PACKED.get_or_make(key, |_| Self::pack(setup, recipes))?;
        if known.recipes == *recipes { Ok(known) } else { Self::pack(setup, recipes).map(Arc::new) }
    }

    pub fn get(&self, strip: usize) -> Strip {
        let StripLayout { encoding, depth, group, row_words, .. } = self.layout;
        let codes = self.memory.as_ptr().cast::<u32>().cast_const().wrapping_add(strip * self.layout.words());
        Strip { encoding, codes, tables: codes.wrapping_add(depth * row_words).cast(), depth, group }
    }

    fn pack(setup: &Setup, recipes: &NarrowWeights) -> Result<Self> {
        let (codes, scaling) = ((setup.evaluate)(&recipes.codes)?, recipes.scaling.as_ref());
        let [zeros, scales] =
            [scaling.and_then(|it| it.zeros.as_ref()), scaling.and_then(|it| it.scales.as_ref())]
                .map(|recipe| recipe.map(setup.evaluate).transpose());
        let (zeros, scales, (encoding, bias)) = (zeros?, scales?, encoding_of(&codes)?);
        let (&[depth, columns], width) = (codes.dims(), strip_width(setup.isa)) else {
            unreachable!("weights are a matrix")
        };
        let unpacked = Unpacked {
            codes: codes.as_bytes()?,
            columns,
            bias,
            zeros: zeros.as_ref().map(Tensor::as_slice).transpose()?,
            scales: scales.as_ref().map(Tensor::as_slice).transpose()?,
        };
        let group = scaling.map_or(depth, |scaling| scaling.group);
        let table_words = scaling.map_or(0, |_| 2 * width * depth.div_ceil(group));
        let layout = StripLayout {
            encoding,
            width,
            depth,
            group,
            row_words: width * encoding.bits() / 32,
            table_words,
        };

        let (strips, bytes) = (columns.div_ceil(width), 4 * layout.words());
        let (_charge, memory) = (setup.budget.charge(strips * bytes)?, Pages::new(strips * bytes)?);
        let start = memory.as_ptr().expose_provenance();
        setup.pool.run(strips, &|strip, _| {
            let first = std::ptr::with_exposed_provenance_mut(start + strip * bytes);
            // SAFETY: each task fills a strip of its own, in fresh pages.
            layout
                .pack(&unpacked, strip * width, unsafe { slice::from_raw_parts_mut(first, layout.words()) });
        });
        Ok(Self { recipes: recipes.clone(), memory, _charge, layout })
    }
}

/// The narrowest encoding that holds the codes, and what to add to them for it.
fn encoding_of(codes: &Tensor) -> Result<(Encoding, i16)> {
    fn span<T: Copy + Ord + Into<i16>>(codes: &[T]) -> (i16, i16) {
        let (low, high) =
            codes.iter().fold((codes[0], codes[0]), |(low, high), &it| (low.min(it), high.max(it)));
        (low.into(), high.into())
    }
    let (low, high) = match codes.dtype() {
        DType::F16 => return Ok((Encoding::F16, 0)),
        DType::BF16 => return Ok((Encoding::BF16, 0)),
        DType::I8 => span(codes.as_slice::<i8>()?),
        _ => span(codes.as_slice::<u8>()?),
    };
    Ok((if high - low < 16 { Encoding::Nibbles } else { Encoding::Bytes }, -low))
}

impl StripLayout {
    fn words(self) -> usize {
        self.depth * self.row_words + self.table_words
    }

    /// Columns past the matrix's last stay zero.
    fn pack(self, source: &Unpacked, first: usize, strip: &mut [u32]) {
        let (rows, tables) = strip.split_at_mut(self.depth * self.row_words);
        let (columns, mut codes) = (self.width.min(source.columns - first), vec![0; self.width]);
        for (row, words) in rows.chunks_mut(self.row_words).enumerate() {
            let (start, codes_here) = (row * source.columns + first, codes[..columns].iter_mut());
            match self.encoding {
                Encoding::F16 | Encoding::BF16 => codes_here
                    .zip(&source.codes.as_chunks().0[start..])
                    .for_each(|(code, &bytes)| *code = u16::from_ne_bytes(bytes)),
                Encoding::Bytes | Encoding::Nibbles => codes_here
                    .zip(&source.codes[start..])
                    .for_each(|(code, byte)| *code = byte.wrapping_add(source.bias as u8).into()),
            }
            self.encoding.pack_row(&codes, words);
        }
        for (group, table) in tables.chunks_mut(2 * self.width).enumerate() {
            for column in 0..columns {
                let entry = |table: Option<&[f32]>, absent| {
                    table.map_or(absent, |it| it[group * source.columns + first + column])
                };
                let zero = entry(source.zeros, 0.0) + f32::from(source.bias);
                table[column] = self.encoding.packed_zero(column * 8 / self.width, zero).to_bits();
                table[self.width + column] = entry(source.scales, 1.0).to_bits();
            }
        }
    }
}
