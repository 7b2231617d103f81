use std::iter::zip;

use tensorkiln_algorithms::{Algorithm, MatrixOp, Pivoting, SingularVectors};
use tensorkiln_tensor::{C64, C128, DType, Tensor};

use crate::{noise, run};

const TYPES: [DType; 4] = [DType::F32, DType::F64, DType::C64, DType::C128];
const SIZES: [usize; 6] = [0, 1, 2, 5, 18, 53];
const SHAPES: [(usize, usize); 10] =
    [(0, 3), (3, 0), (1, 1), (1, 4), (4, 1), (6, 5), (5, 6), (52, 50), (75, 35), (19, 45)];

/// A plain matrix to check with.
#[derive(Clone)]
struct Dense {
    rows: usize,
    columns: usize,
    elements: Vec<C128>,
}

impl Dense {
    fn new(rows: usize, columns: usize, element: impl Fn(usize, usize) -> C128) -> Self {
        Self {
            rows,
            columns,
            elements: (0..rows * columns).map(|i| element(i / columns, i % columns)).collect(),
        }
    }

    fn random(dtype: DType, rows: usize, columns: usize) -> Self {
        let parts = noise((rows * 100 + columns) as u64, 2 * rows * columns);
        let elements =
            parts.chunks(2).map(|z| C128::new(z[0], if dtype.is_complex() { z[1] } else { 0.0 })).collect();
        Self { rows, columns, elements }
    }

    fn diagonal(rows: usize, columns: usize, values: &[f64]) -> Self {
        Self::new(rows, columns, |i, j| if i == j { values[i].into() } else { 0.0.into() })
    }

    fn of(tensor: &Tensor) -> Self {
        let elements = match tensor.dtype() {
            DType::C128 => tensor.as_slice().unwrap().to_vec(),
            DType::C64 => tensor
                .as_slice::<C64>()
                .unwrap()
                .iter()
                .map(|z| C128::new(z.re.into(), z.im.into()))
                .collect(),
            _ => tensor.to_f64s().unwrap().into_iter().map(C128::from).collect(),
        };
        Self { rows: tensor.dims()[0], columns: tensor.dims().get(1).map_or(1, |&size| size), elements }
    }

    fn tensor(&self, dtype: DType) -> Tensor {
        let (dims, elements) = ([self.rows, self.columns], self.elements.iter());
        match dtype {
            DType::C128 => Tensor::from_vec(&dims, self.elements.clone()),
            DType::C64 => {
                Tensor::from_vec(&dims, elements.map(|z| C64::new(z.re as f32, z.im as f32)).collect())
            }
            _ => Tensor::from_f64s(dtype, &dims, &elements.map(|z| z.re).collect::<Vec<_>>()),
        }
        .unwrap()
    }

    fn at(&self, i: usize, j: usize) -> C128 {
        self.elements[i * self.columns + j]
    }

    fn map(&self, change: impl Fn(usize, usize, C128) -> C128) -> Self {
        Self::new(self.rows, self.columns, |i, j| change(i, j, self.at(i, j)))
    }

    fn adjoint(&self) -> Self {
        Self::new(self.columns, self.rows, |i, j| self.at(j, i).conj())
    }

    fn times(&self, other: &Self) -> Self {
        Self::new(self.rows, other.columns, |i, j| {
            (0..self.columns).map(|k| self.at(i, k) * other.at(k, j)).sum()
        })
    }

    /// With NaN in the part that a Hermitian op must not read.
    fn lower_only(&self) -> Self {
        self.map(|i, j, z| if j > i { f64::NAN.into() } else { z })
    }

    #[track_caller]
    fn assert_near(&self, expected: &Self, dtype: DType) {
        let epsilon = if dtype.real() == DType::F32 { f32::EPSILON.into() } else { f64::EPSILON };
        let scale = expected.elements.iter().map(|z| z.norm()).fold(0.0, f64::max);
        let bound = 8.0 * epsilon * (self.rows + self.columns) as f64 * scale;
        assert_eq!((self.rows, self.columns), (expected.rows, expected.columns));
        for (got, wanted) in zip(&self.elements, &expected.elements) {
            assert!(
                (got - wanted).norm() <= bound,
                "{got} is not {wanted} in {dtype}[{}, {}]",
                self.rows,
                self.columns
            );
        }
    }

    #[track_caller]
    fn assert_orthonormal(&self, dtype: DType) {
        let identity = Self::diagonal(self.columns, self.columns, &vec![1.0; self.columns]);
        self.adjoint().times(self).assert_near(&identity, dtype);
    }
}

fn apply<const N: usize>(op: MatrixOp, dtype: DType, operands: &[&Dense]) -> [Tensor; N] {
    let tensors: Vec<_> = operands.iter().map(|matrix| matrix.tensor(dtype)).collect();
    run(Algorithm::Matrix(op), &tensors.iter().collect::<Vec<_>>())
}

fn cases<T: Copy>(sizes: &[T]) -> impl Iterator<Item = (DType, T)> {
    TYPES.into_iter().flat_map(|dtype| sizes.iter().map(move |&size| (dtype, size)))
}

#[test]
fn a_cholesky_factor_gives_its_matrix_back() {
    for (dtype, n) in cases(&SIZES) {
        let root = Dense::random(dtype, n, 2 * n);
        let a = root.times(&root.adjoint());
        let [lower] = apply(MatrixOp::Cholesky, dtype, &[&a.lower_only()]).map(|x| Dense::of(&x));
        lower.times(&lower.adjoint()).assert_near(&a, dtype);
        assert!((0..n).all(|i| (i + 1..n).all(|j| lower.at(i, j) == 0.0.into())));
    }
}

#[test]
fn triangular_solutions_satisfy_their_systems() {
    for (dtype, n) in cases(&SIZES) {
        for (lower, unit_diagonal, width) in
            [(true, false, 1), (false, false, 7), (true, true, 3), (false, true, 1)]
        {
            let a = Dense::random(dtype, n, n).map(|i, j, z| if i == j { z + 2.0 } else { z / 4.0 });
            let b = Dense::random(dtype, n, width);
            let [x] = apply(MatrixOp::TriangularSolve { lower, unit_diagonal }, dtype, &[&a, &b]);
            let read = a.map(|i, j, z| match i == j {
                true if unit_diagonal => 1.0.into(),
                on_diagonal => z * f64::from(on_diagonal || (j < i) == lower),
            });
            read.times(&Dense::of(&x)).assert_near(&b, dtype);
        }
    }
}

#[test]
fn lu_factors_give_the_permuted_rows_back() {
    for (dtype, (m, n)) in cases(&SHAPES) {
        let a = Dense::random(dtype, m, n);
        let [packed, _, rows] = apply(MatrixOp::Lu, dtype, &[&a]);
        let (packed, rows, k) = (Dense::of(&packed), rows.to_i64s().unwrap(), m.min(n));
        let lower = Dense::new(m, k, |i, j| if j < i { packed.at(i, j) } else { f64::from(i == j).into() });
        let upper = Dense::new(k, n, |i, j| packed.at(i, j) * f64::from(j >= i));
        lower.times(&upper).assert_near(&a.map(|i, j, _| a.at(rows[i] as usize, j)), dtype);
        assert!(lower.elements.iter().all(|z| z.norm() <= 1.0 + 1e-6));
    }
}

#[test]
fn qr_factors_give_their_matrix_back() {
    for (dtype, (m, n)) in cases(&SHAPES) {
        let a = Dense::random(dtype, m, n);
        let [packed, scales] = apply(MatrixOp::Qr, dtype, &[&a]);
        for columns in [m.min(n), m] {
            let [q] = run(Algorithm::Matrix(MatrixOp::HouseholderProduct { columns }), &[&packed, &scales]);
            let (q, packed) = (Dense::of(&q), Dense::of(&packed));
            q.assert_orthonormal(dtype);
            q.times(&Dense::new(columns, n, |i, j| packed.at(i, j) * f64::from(j >= i)))
                .assert_near(&a, dtype);
        }
    }
}

/// Besides a random matrix: low rank, zeros on the diagonal, steep grading, and sizes whose squares overflow.
fn awkward_matrices(dtype: DType, m: usize, n: usize) -> Vec<Dense> {
    let random = Dense::random(dtype, m, n);
    vec![
        Dense::random(dtype, m, 2).times(&Dense::random(dtype, 2, n)),
        random.map(|_, _, _| 0.0.into()),
        random.map(|_, _, _| 1.0.into()),
        random.map(|i, j, _| f64::from(j == i + 1 || (i == j && i % 3 == 1)).into()),
        random.map(|i, j, z| z * 0.5f64.powi((i + j) as i32)),
        random.map(|_, _, z| z * 1e30),
        random,
    ]
}

#[test]
fn eigenvectors_diagonalise_their_matrix() {
    for (dtype, n) in cases(&SIZES) {
        for half in awkward_matrices(dtype, n, n) {
            let a = half.map(|i, j, z| z + half.at(j, i).conj());
            let [values, vectors] = apply(MatrixOp::Eigh { vectors: true }, dtype, &[&a.lower_only()]);
            assert_eq!(apply::<1>(MatrixOp::Eigh { vectors: false }, dtype, &[&a])[0], values);
            let (values, v) = (values.to_f64s().unwrap(), Dense::of(&vectors));
            assert!(values.is_sorted());
            v.assert_orthonormal(dtype);
            v.times(&Dense::diagonal(n, n, &values)).times(&v.adjoint()).assert_near(&a, dtype);
        }
    }
}

#[test]
fn singular_vectors_diagonalise_their_matrix() {
    for (dtype, (m, n)) in cases(&SHAPES) {
        let wanted = [SingularVectors::Thin, SingularVectors::Full].into_iter().cycle();
        for (a, vectors) in zip(awkward_matrices(dtype, m, n), wanted) {
            let [values, u, v] = apply(MatrixOp::Svd { vectors }, dtype, &[&a]);
            assert_eq!(apply::<1>(MatrixOp::Svd { vectors: SingularVectors::None }, dtype, &[&a])[0], values);
            let (values, u, v) = (values.to_f64s().unwrap(), Dense::of(&u), Dense::of(&v));
            assert!(values.iter().rev().is_sorted() && values.iter().all(|&value| value >= 0.0));
            u.assert_orthonormal(dtype);
            v.assert_orthonormal(dtype);
            u.times(&Dense::diagonal(u.columns, v.columns, &values))
                .times(&v.adjoint())
                .assert_near(&a, dtype);
        }
    }
}

#[test]
fn vectors_keep_their_signs_when_the_matrix_changes_a_little() {
    let ops = [MatrixOp::Svd { vectors: SingularVectors::Thin }, MatrixOp::Eigh { vectors: true }];
    for (op, seed) in zip(ops.into_iter().cycle(), 0..1200) {
        let n = [2, 3, 7][seed as usize % 3];
        let numbers = noise(seed, 2 * n * n);
        let [before, after] = [-1e-9, 1e-9].map(|step| {
            let a = Dense::new(n, n, |i, j| (numbers[i * n + j] + step * numbers[(n + i) * n + j]).into());
            match op {
                MatrixOp::Svd { .. } => apply::<3>(op, DType::F64, &[&a])[1].to_f64s().unwrap(),
                _ => apply::<2>(op, DType::F64, &[&a])[1].to_f64s().unwrap(),
            }
        });
        assert!(zip(before, after).all(|(x, y)| (x - y).abs() < 1e-4), "{op:?} of size {n}, seed {seed}");
    }
}

#[test]
fn tridiagonal_solutions_satisfy_their_systems() {
    for (dtype, n) in cases(&SIZES) {
        for (pivoting, boost) in [(Pivoting::None, 4.0), (Pivoting::Partial, 0.0), (Pivoting::Perturbed, 0.0)]
        {
            let bands = Dense::random(dtype, 3, n).map(|i, _, z| if i == 1 { z + boost } else { z });
            let a =
                Dense::new(n, n, |i, j| if i.abs_diff(j) <= 1 { bands.at(i + 1 - j, i) } else { 0.0.into() });
            let b = a.times(&Dense::random(dtype, n, 2));
            let [x] = apply(MatrixOp::TridiagonalSolve { pivoting }, dtype, &[&bands, &b]);
            a.times(&Dense::of(&x)).assert_near(&b, dtype);
        }
    }
}

#[test]
fn reflectors_are_applied_as_their_product_is() {
    for (dtype, (m, n)) in cases(&SHAPES) {
        let [packed, scales] = apply(MatrixOp::Qr, dtype, &[&Dense::random(dtype, m, n)]);
        let [q] = run(Algorithm::Matrix(MatrixOp::HouseholderProduct { columns: m }), &[&packed, &scales]);
        for (adjoint, width) in [(false, 2), (true, 2), (true, 17)] {
            let (c, q) = (Dense::random(dtype, m, width), Dense::of(&q));
            let op = Algorithm::Matrix(MatrixOp::HouseholderApply { adjoint });
            let [product] = run(op, &[&packed, &scales, &c.tensor(dtype)]);
            Dense::of(&product).assert_near(&if adjoint { q.adjoint() } else { q }.times(&c), dtype);
        }
    }
}

#[test]
fn pivoted_qr_takes_the_marked_column_and_then_the_longest() {
    for ((dtype, (m, n)), scale) in zip(cases(&SHAPES), [1.0, 1e30, 1e-30].into_iter().cycle()) {
        let a = Dense::random(dtype, m, n).map(|_, _, z| z * scale);
        let marks = Tensor::vector((0..n).map(|j| i32::from(j + 1 == n)).collect());
        let [packed, scales, order] =
            run(Algorithm::Matrix(MatrixOp::PivotedQr), &[&a.tensor(dtype), &marks]);
        let [q] = run(Algorithm::Matrix(MatrixOp::HouseholderProduct { columns: m }), &[&packed, &scales]);
        let (r, order) = (Dense::of(&packed).map(|i, j, z| z * f64::from(j >= i)), order.to_i64s().unwrap());
        Dense::of(&q).times(&r).assert_near(&a.map(|i, j, _| a.at(i, order[j] as usize)), dtype);
        assert!(order.first().is_none_or(|&first| first as usize == n - 1));
        assert!((1..m.min(n)).map(|i| -r.at(i, i).norm()).is_sorted());
    }
}

#[test]
fn hessenberg_and_tridiagonal_forms_give_their_matrix_back() {
    for ((dtype, n), scale) in zip(cases(&SIZES[1..]), [1.0, 1e30, 1e-30].into_iter().cycle()) {
        let general = Dense::random(dtype, n, n).map(|_, _, z| z * scale);
        let hermitian = general.map(|i, j, z| z + general.at(j, i).conj());
        for (op, a) in [(MatrixOp::Hessenberg, general), (MatrixOp::Tridiagonal, hermitian)] {
            let mirrored = op == MatrixOp::Tridiagonal;
            let [packed, scales] = apply(op, dtype, &[&if mirrored { a.lower_only() } else { a.clone() }]);
            let packed = Dense::of(&packed);
            let vectors = Dense::new(n - 1, n - 1, |i, j| packed.at(i + 1, j)).tensor(dtype);
            let [q] =
                run(Algorithm::Matrix(MatrixOp::HouseholderProduct { columns: n - 1 }), &[&vectors, &scales]);
            let q = Dense::of(&q);
            let q = Dense::new(
                n,
                n,
                |i, j| if i * j == 0 { f64::from(i == j).into() } else { q.at(i - 1, j - 1) },
            );
            let h = packed.map(|i, j, z| z * f64::from(i <= j + 1));
            let h = h.map(|i, j, z| if mirrored && j > i { h.at(j, i) } else { z });
            q.times(&h).times(&q.adjoint()).assert_near(&a, dtype);
        }
    }
}

/// Also a cycle, on which plain shifts stall; a Jordan block; repeated rotations; and a triangle with its rows mixed.
fn unsymmetric_matrices(dtype: DType, n: usize) -> Vec<Dense> {
    let random = Dense::random(dtype, n, n);
    if n > 20 {
        return vec![random];
    }
    let special = [
        random.map(|i, j, _| f64::from((j + 1) % n == i).into()),
        random.map(|i, j, _| f64::from(j == i || j + 1 == i).into()),
        random.map(|i, j, _| (f64::from(i ^ 1 == j) * (i as f64 - j as f64) + f64::from(j == i + 2)).into()),
        random.map(|i, j, z| z * f64::from(i * 7 % n <= j * 7 % n || i + j < 3)),
    ];
    [awkward_matrices(dtype, n, n), special.into()].concat()
}

#[test]
fn a_schur_form_gives_its_matrix_back() {
    for (dtype, n) in cases(&SIZES) {
        for a in unsymmetric_matrices(dtype, n) {
            let [t, z] = apply(MatrixOp::Schur, dtype, &[&a]).map(|x| Dense::of(&x));
            z.assert_orthonormal(dtype);
            z.times(&t).times(&z.adjoint()).assert_near(&a, dtype);
            for (i, j) in
                (0..n).flat_map(|i| (0..i).map(move |j| (i, j))).filter(|&(i, j)| t.at(i, j) != 0.0.into())
            {
                assert!(!dtype.is_complex() && i == j + 1 && (j == 0 || t.at(j, j - 1) == 0.0.into()));
                assert!(t.at(i, i) == t.at(j, j) && t.at(i, j).re.signum() != t.at(j, i).re.signum());
            }
        }
    }
}

#[test]
fn general_eigenvectors_are_stretched_by_their_values() {
    for (dtype, n) in cases(&SIZES) {
        for a in unsymmetric_matrices(dtype, n) {
            let [values, left, right] = apply(MatrixOp::Eig { left: true, right: true }, dtype, &[&a]);
            assert_eq!(apply::<1>(MatrixOp::Eig { left: false, right: false }, dtype, &[&a])[0], values);
            let values = Dense::of(&values);
            for (a, v, values) in [(a.adjoint(), left, values.adjoint()), (a, right, values)] {
                // The residual is measured against the matrix.
                let (v, product) = (Dense::of(&v), a.times(&Dense::of(&v)));
                a.map(|i, j, z| z + product.at(i, j) - v.at(i, j) * values.elements[j])
                    .assert_near(&a, dtype);
                for j in 0..n {
                    let column = Dense::new(n, 1, |i, _| v.at(i, j));
                    assert!((column.adjoint().times(&column).at(0, 0).re - 1.0).abs() < 1e-6);
                    let largest = column.elements.iter().map(|z| z.norm()).fold(0.0, f64::max);
                    assert!(column.elements.iter().any(|z| z.im == 0.0 && z.norm() > largest - 1e-6));
                }
            }
        }
    }
}

#[test]
fn balancing_keeps_the_eigenvalues_of_a_badly_scaled_matrix() {
    let a = Dense::random(DType::F64, 6, 6);
    let [plain, scaled] = [a.clone(), a.map(|i, j, z| z * 1e12f64.powi(i as i32 - j as i32))].map(|a| {
        let [values] = apply(MatrixOp::Eig { left: false, right: false }, DType::F64, &[&a]);
        let mut values = Dense::of(&values);
        values.elements.sort_by(|x, y| x.re.total_cmp(&y.re));
        values
    });
    scaled.assert_near(&plain, DType::F64);
}

#[test]
fn a_matrix_that_is_not_finite_has_no_spectrum() {
    for (dtype, bad) in cases(&[f64::NAN, f64::INFINITY]) {
        let a = Dense::random(dtype, 4, 4).map(|i, j, z| if (i, j) == (1, 2) { bad.into() } else { z });
        for op in [MatrixOp::Schur, MatrixOp::Eig { left: false, right: true }] {
            assert!(
                apply::<2>(op, dtype, &[&a]).iter().all(|x| Dense::of(x).elements.iter().all(|z| z.is_nan()))
            );
        }
    }
}
