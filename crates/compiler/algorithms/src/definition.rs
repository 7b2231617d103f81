//! Each variant's comment is its definition. `B..` stands for leading axes whose entries are independent.
//!
//! Only the ops that compare elements accept 16-bit floats; the IR's builder widens them for the others.

/// An op with an algorithm of its own.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Algorithm {
    /// Removes `axis`, giving the `i64` index of the first element that would be sorted first. NaN never is, and
    /// the index is 0 if no element comes before the type's last finite value.
    ArgReduce {
        direction: Direction,
        axis: usize,
    },
    Scan(Scan),
    /// Permutes the last axis of all operands alike. The first ones are the keys, most significant first. It is
    /// stable; the zeros are equal, and a NaN lies beyond the infinity of its sign.
    Sort {
        keys: Vec<Direction>,
    },
    /// `[B.., N]` gives the first `k` elements that `Sort` would, and their `i64` indices.
    TopK {
        k: usize,
        direction: Direction,
    },
    /// `(sorted [B.., N], values [B.., M])` gives `i64[B.., M]`: where bisection would insert each value, before
    /// the elements equal to it or after them.
    SearchSorted {
        after_equal: bool,
    },
    /// The discrete Fourier transform of `length` points along the last axis.
    Fft {
        kind: FftKind,
        length: usize,
    },
    Matrix(MatrixOp),
    /// Elementwise, on floats of one shape.
    Special(Special),
    /// `(u64[3], parameters..)` gives `count` samples. The first operand is a generator's key, then the low and the
    /// high half of its counter. Parameters are vectors of one size `P`, and make the result `[count, P]`.
    Random {
        distribution: Distribution,
        count: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    Ascending,
    Descending,
}

/// Each element becomes the fold of those up to it along `axis`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scan {
    pub fold: Fold,
    pub axis: usize,
    /// Starts from the axis's end.
    pub reverse: bool,
    /// Leaves out the element itself.
    pub exclusive: bool,
}

/// Integers wrap, and NaN spreads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fold {
    Sum,
    Product,
    Max,
    Min,
    LogSumExp,
}

/// The inverses divide by the length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FftKind {
    Forward,
    Inverse,
    /// From real points to the first `length / 2 + 1` frequencies.
    Real,
    /// Back to real points. Imaginary parts that must be zero for that are ignored.
    InverseReal,
}

impl FftKind {
    /// The sizes of the operand's last axis and the result's, for `length` points.
    pub fn sizes(self, length: usize) -> (usize, usize) {
        let frequencies = if length == 0 { 0 } else { length / 2 + 1 };
        match self {
            Self::Forward | Self::Inverse => (length, length),
            Self::Real => (length, frequencies),
            Self::InverseReal => (frequencies, length),
        }
    }
}

/// An op on the matrices `[B.., M, N]` of a float or complex array. `K` is the smaller of `M` and `N`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MatrixOp {
    /// The lower factor of a Hermitian matrix, whose lower triangle is read. That triangle of the result is NaN if
    /// the matrix is not positive definite.
    Cholesky,
    /// `(a [B.., M, M], b [B.., M, N])` gives the `x` of `a x = b`. One triangle of `a` is read.
    TriangularSolve { lower: bool, unit_diagonal: bool },
    /// Elimination with row pivots. Gives both factors in one matrix, without the lower one's unit diagonal; the
    /// `i32[B.., K]` row that each step swapped in; and the `i32[B.., M]` row of the operand that ends in each place.
    Lu,
    /// The same, but a complex pivot is measured by `|re| + |im|` in place of its magnitude, as in LAPACK's `getrf`.
    LapackLu,
    /// Gives `R` with the Householder vectors below its diagonal, and their scales `[B.., K]`, as LAPACK's `geqrf`.
    Qr,
    /// `(vectors, scales)` as from `Qr` give the first `columns` columns of `Q`.
    HouseholderProduct { columns: usize },
    /// `(vectors, scales, c [B.., M, _])` give `Q c`, or `adjoint(Q) c`.
    HouseholderApply { adjoint: bool },
    /// As `Qr`, but each step first swaps in the longest column that is left, as LAPACK's `geqp3`. The columns for
    /// which a second operand `i32[B.., N]` is not zero go first. A third result `i32[B.., N]` says which column of
    /// the operand ends in each place.
    PivotedQr,
    /// The upper Hessenberg `H` of `Q H adjoint(Q)` with the Householder vectors below it, and their scales
    /// `[B.., N - 1]`, as LAPACK's `gehrd`.
    Hessenberg,
    /// The same for a Hermitian matrix, whose lower triangle is read and replaced, as LAPACK's `sytrd` and `hetrd`.
    /// The two bands are real.
    Tridiagonal,
    /// The upper triangular `T` and the unitary `Z` of `Z T adjoint(Z)`, as LAPACK's `gees`. A real `T` has a block
    /// `[[a, b], [c, a]]` with `b c < 0` for each pair of complex eigenvalues. They are NaN if the matrix is not finite.
    Schur,
    /// The complex eigenvalues of any square matrix, and then the matrices of left and of right eigenvectors that are
    /// asked for, as LAPACK's `geev`. Each vector is a column of length 1 whose largest element is real. Of a real
    /// matrix's conjugate pair, the one above the real axis comes first. They are NaN if the matrix is not finite.
    Eig { left: bool, right: bool },
    /// The real, ascending eigenvalues of a Hermitian matrix, whose lower triangle is read, and with `vectors` a
    /// matrix of eigenvectors as columns. They are NaN if the triangle is not finite.
    Eigh { vectors: bool },
    /// The real, descending singular values `s [B.., K]`, and the `u` and `v` of `u diag(s) adjoint(v)` if asked
    /// for. They are NaN if the matrix is not finite.
    Svd { vectors: SingularVectors },
    /// `(diagonals [B.., 3, M], b [B.., M, N])` gives the `x` of `a x = b`, or NaN if a pivot is zero. Column `i`
    /// of `diagonals` is row `i` of `a` from right to left.
    TridiagonalSolve { pivoting: Pivoting },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SingularVectors {
    None,
    /// `K` columns in each matrix.
    Thin,
    /// Square matrices.
    Full,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pivoting {
    None,
    Partial,
    /// Partial, and a pivot that is zero or too small to divide by is moved away from zero.
    Perturbed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Special {
    /// `(a, b, c)`: `a * b + c`, rounded only once.
    FusedMultiplyAdd,
    Digamma,
    /// `(order, x)`.
    Polygamma,
    /// Hurwitz's, of `(s, q)`.
    Zeta,
    /// The regularised incomplete gamma function `P(a, x)`.
    LowerGamma,
    /// `1 - P(a, x)`.
    UpperGamma,
    /// The derivative of `P(a, x)` with respect to `a`.
    LowerGammaSlope,
    /// The derivative of `x` with respect to `a` where `P(a, x)` is held.
    GammaSampleSlope,
    /// The regularised one, of `(a, b, x)`.
    IncompleteBeta,
    InverseErf,
    NormalQuantile,
    /// Times `exp(-|x|)`.
    ScaledBesselI0,
    /// Times `exp(-|x|)`.
    ScaledBesselI1,
    /// Times `exp(x)`.
    ScaledBesselK0,
    /// Times `exp(x)`.
    ScaledBesselK1,
    BesselJ0,
    BesselJ1,
    BesselY0,
    BesselY1,
}

impl Special {
    pub fn arity(self) -> usize {
        use Special::*;
        match self {
            FusedMultiplyAdd | IncompleteBeta => 3,
            Polygamma | Zeta | LowerGamma | UpperGamma | LowerGammaSlope | GammaSampleSlope => 2,
            _ => 1,
        }
    }
}

/// All but `ThreeFryWords` draw from Philox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Distribution {
    /// `u32`, four for each step of the counter.
    PhiloxWords,
    /// `u32`, two for each step of the counter's low half.
    ThreeFryWords,
    /// The `i64` below `count`, shuffled.
    Permutation,
    /// A standard normal within two deviations.
    TruncatedNormalF32,
    TruncatedNormalF64,
    /// A normal of `(mean, deviation, low, high)`, all `f32` or all `f64`; NaN for bounds that hold next to nothing.
    BoundedNormal,
    /// `f64`, of a shape parameter.
    Gamma,
    /// `f64`, of a rate.
    Poisson,
    /// `f64`, of `(trials, probability)`.
    Binomial,
}
