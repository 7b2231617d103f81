use std::ops::Neg;

use matrixmultiply::CGemmOption::Standard;
use num_traits::{Float, NumAssign};
use tensorkiln_tensor::{C64, C128, Element};

/// A matrix for a BLAS-like routine: its first element, and the strides of its rows and columns.
pub type Strided<P> = (P, isize, isize);

/// An element of a real or complex matrix.
pub trait Scalar: Element + Copy + PartialEq + NumAssign + Neg<Output = Self> {
    type Real: Scalar<Real = Self::Real> + Float + Into<f64>;
    type Complex: Scalar;
    /// The same kind of number in 64 bits.
    type Wide: Scalar<Real = f64>;

    const NAN: Self;
    const IS_REAL: bool;

    fn from_f64(x: f64) -> Self;
    fn from_real(x: Self::Real) -> Self;
    /// A real type keeps the real part.
    fn from_c128(z: C128) -> Self;
    fn to_c128(self) -> C128;
    fn real(self) -> Self::Real;
    fn conjugate(self) -> Self;
    fn magnitude(self) -> Self::Real;

    fn cast<U: Scalar>(self) -> U {
        U::from_c128(self.to_c128())
    }

    /// Division that does not overflow on the way.
    fn over(self, divisor: Self) -> Self;

    /// `c += scale * a * b`, where `a` is `m` by `k` and `b` is `k` by `n`.
    ///
    /// # Safety
    /// Every element of the three matrices is in bounds, and those of `c` are distinct from all others.
    #[allow(unsafe_code)]
    unsafe fn gemm(
        sizes: [usize; 3],
        scale: Self,
        a: Strided<*const Self>,
        b: Strided<*const Self>,
        c: Strided<*mut Self>,
    );
}

macro_rules! scalars {
    ($real:ty, $real_gemm:ident, $complex:ty, $complex_gemm:ident) => {
        impl Scalar for $real {
            type Real = Self;
            type Complex = $complex;
            type Wide = f64;

            const NAN: Self = <$real>::NAN;
            const IS_REAL: bool = true;

            fn from_c128(z: C128) -> Self {
                z.re as Self
            }

            fn to_c128(self) -> C128 {
                f64::from(self).into()
            }

            fn from_f64(x: f64) -> Self {
                x as Self
            }

            fn from_real(x: Self) -> Self {
                x
            }

            fn real(self) -> Self {
                self
            }

            fn conjugate(self) -> Self {
                self
            }

            fn magnitude(self) -> Self {
                self.abs()
            }

            fn over(self, divisor: Self) -> Self {
                self / divisor
            }

            #[allow(unsafe_code)]
            unsafe fn gemm(
                [m, k, n]: [usize; 3],
                scale: Self,
                a: Strided<*const Self>,
                b: Strided<*const Self>,
                c: Strided<*mut Self>,
            ) {
                // SAFETY: the caller's promise is the one that this routine asks for.
                unsafe {
                    matrixmultiply::$real_gemm(
                        m, k, n, scale, a.0, a.1, a.2, b.0, b.1, b.2, 1.0, c.0, c.1, c.2,
                    )
                }
            }
        }

        impl Scalar for $complex {
            type Real = $real;
            type Complex = Self;
            type Wide = C128;

            const NAN: Self = Self::new(<$real>::NAN, <$real>::NAN);
            const IS_REAL: bool = false;

            fn from_c128(z: C128) -> Self {
                Self::new(z.re as $real, z.im as $real)
            }

            fn to_c128(self) -> C128 {
                C128::new(self.re.into(), self.im.into())
            }

            fn from_f64(x: f64) -> Self {
                Self::from(x as $real)
            }

            fn from_real(x: $real) -> Self {
                Self::from(x)
            }

            fn real(self) -> $real {
                self.re
            }

            fn conjugate(self) -> Self {
                self.conj()
            }

            fn magnitude(self) -> $real {
                self.norm()
            }

            fn over(self, divisor: Self) -> Self {
                let size = divisor.re.abs().max(divisor.im.abs());
                self.unscale(size) / divisor.unscale(size)
            }

            #[allow(unsafe_code)]
            unsafe fn gemm(
                [m, k, n]: [usize; 3],
                scale: Self,
                a: Strided<*const Self>,
                b: Strided<*const Self>,
                c: Strided<*mut Self>,
            ) {
                let (scale, one, x, y, z) =
                    ([scale.re, scale.im], [1.0, 0.0], a.0.cast(), b.0.cast(), c.0.cast());
                // SAFETY: as for reals; a complex number is laid out as an array of its two parts.
                unsafe {
                    matrixmultiply::$complex_gemm(
                        Standard, Standard, m, k, n, scale, x, a.1, a.2, y, b.1, b.2, one, z, c.1, c.2,
                    )
                }
            }
        }
    };
}

scalars!(f32, sgemm, C64, cgemm);
scalars!(f64, dgemm, C128, zgemm);
