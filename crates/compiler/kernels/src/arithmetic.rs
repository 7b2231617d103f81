//! The types in which a product can be taken. One kernel serves them all.

use std::array;
use std::marker::PhantomData;

use fearless_simd::{Simd, prelude::*};

use crate::finish::Edge;
use crate::gemm::{ProductBlock, multiply_as};
use crate::pack::Panels;
use crate::{Finish, Isa, MAX_LANES, pack, read};

type Pack<A> =
    unsafe fn(Isa, *const <A as Arithmetic>::Source, &[isize], &[isize], Panels<<A as Arithmetic>::Weight>);

/// How a product's kernel reads its operands, adds a term, and stores its sums.
pub trait Arithmetic: Sized + 'static {
    /// What one step of a sum takes from the left operand, and from a panel for each column.
    type Term: Copy;
    type Weight: Copy + Default;
    /// An element of the right operand before it is packed.
    type Source: Copy;
    type Sum: Copy;
    type Sums<S: Simd>: SimdBase<S, Element = Self::Sum>;

    /// How many neighbouring elements of the left operand make a term.
    const ELEMENTS: usize = 1;
    /// With vectors of fewer 32-bit lanes than this, it is too slow or too rare to deserve a tile of every shape.
    const NATIVE_LANES: usize = 0;

    /// The kernels, which each type names so that they are compiled here. See [`crate::gemm::multiply`] and
    /// [`pack::pack`].
    const MULTIPLY: unsafe fn(Isa, &ProductBlock<Self>);
    const PACK: Pack<Self>;

    /// The number of columns in a packed panel.
    fn panel_width(isa: Isa) -> usize {
        2 * isa.lanes() * size_of::<f32>() / size_of::<Self::Sum>()
    }

    /// The weight for one term, given the source of each of its elements.
    fn weight(element: impl Fn(usize) -> Self::Source) -> Self::Weight;

    fn zero<S: Simd>(simd: S) -> Self::Sums<S>;

    fn factor<S: Simd>(simd: S, term: Self::Term) -> Self::Sums<S>;

    /// # Safety
    /// A weight can be read for each lane.
    unsafe fn weights<S: Simd>(simd: S, at: *const Self::Weight) -> Self::Sums<S>;

    fn add_product<S: Simd>(
        simd: S,
        sums: Self::Sums<S>,
        factor: Self::Sums<S>,
        weights: Self::Sums<S>,
    ) -> Self::Sums<S>;

    /// Stores a tile from `column` on. Only `f32` has a `finish`.
    ///
    /// # Safety
    /// The rows have the tile's columns, or those of the edge if there is one.
    #[inline(always)]
    #[expect(private_interfaces, reason = "only this crate's kernel calls it")]
    unsafe fn store<S: Simd, const R: usize, const V: usize>(
        _: S,
        (_, edge): (&Finish, Option<&mut Edge>),
        sums: [[Self::Sums<S>; V]; R],
        rows: [*mut Self::Sum; R],
        column: usize,
    ) {
        // SAFETY: the caller's promise. The vectors of a row lie one after another.
        unsafe {
            match edge {
                None => (0..R).for_each(|r| {
                    (0..V).for_each(|v| {
                        let to = rows[r].add(column + v * Self::Sums::<S>::LEN);
                        to.copy_from_nonoverlapping(sums[r][v].as_slice().as_ptr(), Self::Sums::<S>::LEN);
                    })
                }),
                Some(edge) => {
                    let copy: [[Self::Sums<S>; V]; R] = array::from_fn(|r| array::from_fn(|v| sums[r][v]));
                    (0..R).for_each(|r| {
                        rows[r].add(column).copy_from_nonoverlapping(copy[r].as_ptr().cast(), edge.columns)
                    });
                }
            }
        }
    }
}

/// Wraps the generic kernels in plain functions of this crate.
macro_rules! kernels {
    ($type:ty, $pack:expr) => {
        const MULTIPLY: unsafe fn(Isa, &ProductBlock<Self>) = {
            #[inline(never)]
            unsafe fn multiply(isa: Isa, block: &ProductBlock<$type>) {
                // SAFETY: the caller's promise.
                unsafe { multiply_as(isa, block) }
            }
            multiply
        };
        const PACK: Pack<Self> = {
            type Source = <$type as Arithmetic>::Source;
            #[inline(never)]
            unsafe fn pack(
                isa: Isa,
                from: *const Source,
                depth: &[isize],
                columns: &[isize],
                to: Panels<<$type as Arithmetic>::Weight>,
            ) {
                // SAFETY: the caller's promise.
                unsafe { $pack(isa, from, depth, columns, to) }
            }
            pack
        };
    };
}

/// The members for a type that is the same in the operands and the sums.
macro_rules! plain {
    ($type:ty, $vector:ident) => {
        type Term = $type;
        type Weight = $type;
        type Source = $type;
        type Sum = $type;
        type Sums<S: Simd> = S::$vector;

        #[inline(always)]
        fn weight(element: impl Fn(usize) -> $type) -> $type {
            element(0)
        }

        #[inline(always)]
        fn zero<S: Simd>(simd: S) -> S::$vector {
            S::$vector::splat(simd, <$type>::default())
        }

        #[inline(always)]
        fn factor<S: Simd>(simd: S, term: $type) -> S::$vector {
            S::$vector::splat(simd, term)
        }

        #[inline(always)]
        unsafe fn weights<S: Simd>(simd: S, at: *const $type) -> S::$vector {
            // SAFETY: the caller's promise.
            unsafe { read(simd, at) }
        }
    };
}

impl Arithmetic for f32 {
    plain!(f32, f32s);
    kernels!(f32, pack::pack_floats);

    #[inline(always)]
    fn add_product<S: Simd>(_: S, sums: S::f32s, factor: S::f32s, weights: S::f32s) -> S::f32s {
        factor.mul_add(weights, sums)
    }

    #[inline(always)]
    #[expect(private_interfaces, reason = "as in the trait")]
    unsafe fn store<S: Simd, const R: usize, const V: usize>(
        simd: S,
        (finish, edge): (&Finish, Option<&mut Edge>),
        sums: [[S::f32s; V]; R],
        rows: [*mut f32; R],
        column: usize,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            match edge {
                Some(edge) => edge.store(simd, sums, rows.map(|row| row.add(column))),
                None => finish.store(simd, sums, rows, column),
            }
        }
    }
}

impl Arithmetic for f64 {
    plain!(f64, f64s);
    kernels!(f64, pack::pack_any::<f64>);

    #[inline(always)]
    fn add_product<S: Simd>(_: S, sums: S::f64s, factor: S::f64s, weights: S::f64s) -> S::f64s {
        factor.mul_add(weights, sums)
    }
}

/// Integers wrap around, so these serve for unsigned ones too.
macro_rules! integers {
    ($($type:ty, $vector:ident;)*) => {$(
        impl Arithmetic for $type {
            plain!($type, $vector);
            kernels!($type, pack::pack_any::<$type>);
            const NATIVE_LANES: usize = usize::MAX;

            #[inline(always)]
            fn add_product<S: Simd>(_: S, sums: S::$vector, factor: S::$vector, weights: S::$vector) -> S::$vector {
                sums + factor * weights
            }
        }
    )*};
}

integers!(i32, i32s; i64, i64s;);

/// `i16` times weights of `i8` or `i16`, two at a time, with exact sums in `i32`.
pub struct Pairs<W>(PhantomData<W>);

macro_rules! pairs {
    ($($weight:ty),*) => {$(
        impl Arithmetic for Pairs<$weight> {
            kernels!(Pairs<$weight>, pack::pack_any::<Pairs<$weight>>);
            type Term = [i16; 2];
            type Weight = [$weight; 2];
            type Source = $weight;
            type Sum = i32;
            type Sums<S: Simd> = S::i32s;
            const ELEMENTS: usize = 2;

            #[inline(always)]
            fn weight(element: impl Fn(usize) -> $weight) -> [$weight; 2] {
                [element(0), element(1)]
            }

            #[inline(always)]
            fn zero<S: Simd>(simd: S) -> S::i32s {
                S::i32s::splat(simd, 0)
            }

            #[inline(always)]
            fn factor<S: Simd>(simd: S, term: [i16; 2]) -> S::i32s {
                // SAFETY: any four bytes are an `i32`.
                S::i32s::splat(simd, unsafe { std::mem::transmute::<[i16; 2], i32>(term) })
            }

            #[inline(always)]
            unsafe fn weights<S: Simd>(simd: S, at: *const [$weight; 2]) -> S::i32s {
                #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
                if size_of::<$weight>() == 1
                    // SAFETY: the caller's promise.
                    && let Some(weights) = unsafe { crate::native::widen_bytes(simd, at.cast()) }
                {
                    return weights;
                }
                // SAFETY: the caller's promise.
                S::i16s::from_fn(simd, |lane| unsafe { *at.cast::<$weight>().add(lane) }.into()).bitcast()
            }

            #[inline(always)]
            fn add_product<S: Simd>(simd: S, sums: S::i32s, factor: S::i32s, weights: S::i32s) -> S::i32s {
                #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
                // SAFETY: the vectors are the level's own.
                if let Some(sums) = unsafe { crate::native::add_pair_products(simd, [sums, factor, weights]) } {
                    return sums;
                }
                let first = |pairs: S::i32s| pairs << 16 >> 16;
                sums + first(factor) * first(weights) + (factor >> 16) * (weights >> 16)
            }
        }
    )*};
}

pairs!(i8, i16);

/// `u8` times weights of `i8`, four at a time, with exact sums in `i32`.
pub struct Quads;

impl Arithmetic for Quads {
    kernels!(Quads, pack::pack_any::<Quads>);
    type Term = [u8; 4];
    type Weight = [i8; 4];
    type Source = i8;
    type Sum = i32;
    type Sums<S: Simd> = S::i32s;
    const ELEMENTS: usize = 4;
    const NATIVE_LANES: usize = if cfg!(target_arch = "aarch64") { 0 } else { MAX_LANES };

    #[inline(always)]
    fn weight(element: impl Fn(usize) -> i8) -> [i8; 4] {
        [element(0), element(1), element(2), element(3)]
    }

    #[inline(always)]
    fn zero<S: Simd>(simd: S) -> S::i32s {
        S::i32s::splat(simd, 0)
    }

    #[inline(always)]
    fn factor<S: Simd>(simd: S, term: [u8; 4]) -> S::i32s {
        S::i32s::splat(simd, i32::from_ne_bytes(term))
    }

    #[inline(always)]
    unsafe fn weights<S: Simd>(simd: S, at: *const [i8; 4]) -> S::i32s {
        // SAFETY: the caller's promise.
        unsafe { read(simd, at.cast()) }
    }

    #[inline(always)]
    fn add_product<S: Simd>(simd: S, mut sums: S::i32s, factor: S::i32s, weights: S::i32s) -> S::i32s {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the vectors are the level's own.
        if let Some(sums) = unsafe { crate::x86::add_quad_products(simd, [sums, factor, weights]) } {
            return sums;
        }
        for shift in [0, 8, 16, 24] {
            sums += (factor >> shift & S::i32s::splat(simd, 0xff)) * (weights << (24 - shift) >> 24);
        }
        sums
    }
}
