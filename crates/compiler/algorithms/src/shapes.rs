//! Shape inference: the one place that says which operands an algorithm accepts.

use std::iter::repeat_n;

use tensorkiln_error::{Result, invalid};
use tensorkiln_tensor::{DType, Shape};

use crate::{Algorithm, Distribution, FftKind, Fold, MatrixOp, Scan, SingularVectors};

/// The type and dimensions of each result, or `None` for operands that do not fit.
type Inferred = Option<Vec<(DType, Vec<usize>)>>;

impl Algorithm {
    pub fn result_shapes(&self, operands: &[&Shape]) -> Result<Vec<Shape>> {
        let results =
            infer(self, operands).ok_or_else(|| invalid!("{self:?} is not defined for {operands:?}"))?;
        results.iter().map(|(dtype, dims)| Shape::new(*dtype, dims)).collect()
    }
}

fn infer(algorithm: &Algorithm, operands: &[&Shape]) -> Inferred {
    match (algorithm, operands) {
        (&Algorithm::ArgReduce { axis, .. }, [x]) if is_ordered(x) && axis < x.rank() => {
            Some(vec![(DType::I64, [&x.dims()[..axis], &x.dims()[axis + 1..]].concat())])
        }
        (&Algorithm::Scan(Scan { fold, axis, .. }), [x]) => {
            let (integer, float) = (x.dtype().is_integer(), is_wide_float(x.dtype()));
            let defined = match fold {
                Fold::Sum | Fold::Product => integer || float || x.dtype().is_complex(),
                Fold::Max | Fold::Min => integer || float,
                Fold::LogSumExp => float,
            };
            (defined && axis < x.rank()).then(|| vec![like(x)])
        }
        (Algorithm::Sort { keys }, [first, ..]) => {
            let fits = first.rank() > 0 && operands.iter().all(|x| x.dims() == first.dims());
            let ordered = operands.get(..keys.len())?.iter().all(|key| is_ordered(key));
            (fits && ordered).then(|| operands.iter().map(|x| like(x)).collect())
        }
        (&Algorithm::TopK { k, .. }, [x]) => {
            let (&size, batch) = x.dims().split_last()?;
            let dims = [batch, &[k]].concat();
            (is_ordered(x) && k <= size).then(|| vec![(x.dtype(), dims.clone()), (DType::I64, dims)])
        }
        (Algorithm::SearchSorted { .. }, [sorted, values]) => {
            let fits = sorted.dims().split_last()?.1 == values.dims().split_last()?.1;
            (fits && is_ordered(sorted) && sorted.dtype() == values.dtype())
                .then(|| vec![(DType::I64, values.dims().to_vec())])
        }
        (&Algorithm::Fft { kind, length }, [x]) => {
            let (&size, batch) = x.dims().split_last()?;
            let dtype = match kind {
                FftKind::Real => x.dtype().complex()?,
                _ if !x.dtype().is_complex() => return None,
                FftKind::InverseReal => x.dtype().real(),
                FftKind::Forward | FftKind::Inverse => x.dtype(),
            };
            let (from, to) = kind.sizes(length);
            (size == from).then(|| vec![(dtype, [batch, &[to]].concat())])
        }
        (&Algorithm::Matrix(op), [a, rest @ ..]) => matrix(op, a, rest),
        (Algorithm::Special(function), [x, rest @ ..]) => {
            let fits = operands.len() == function.arity() && rest.iter().all(|other| other == x);
            (fits && is_wide_float(x.dtype())).then(|| vec![like(x)])
        }
        (&Algorithm::Random { distribution, count }, [state, parameters @ ..]) => {
            random(distribution, count, parameters).filter(|_| like(state) == (DType::U64, vec![3]))
        }
        _ => None,
    }
}

fn matrix(op: MatrixOp, a: &Shape, rest: &[&Shape]) -> Inferred {
    let (batch, &[m, n]) = a.dims().split_last_chunk()?;
    let (dtype, k) = (a.dtype(), m.min(n));
    let others = if op == MatrixOp::PivotedQr { DType::I32 } else { dtype };
    if !is_wide_float(dtype.real()) || rest.iter().any(|other| other.dtype() != others) {
        return None;
    }
    let batched = |dtype: DType, dims: &[usize]| (dtype, [batch, dims].concat());
    let has_rows = |b: &Shape, rows| matches!(b.dims().strip_prefix(batch), Some(&[size, _]) if size == rows);
    Some(match (op, rest) {
        (MatrixOp::Cholesky, []) if m == n => vec![like(a)],
        (MatrixOp::TriangularSolve { .. }, [b]) if m == n && has_rows(b, m) => vec![like(b)],
        (MatrixOp::TridiagonalSolve { .. }, [b]) if m == 3 && has_rows(b, n) => vec![like(b)],
        (MatrixOp::Lu | MatrixOp::LapackLu, []) if i32::try_from(m).is_ok() => {
            vec![like(a), batched(DType::I32, &[k]), batched(DType::I32, &[m])]
        }
        (MatrixOp::Qr, []) => vec![like(a), batched(dtype, &[k])],
        (MatrixOp::HouseholderProduct { columns }, [scales]) => match scales.dims().strip_prefix(batch)? {
            &[count] if count <= n.min(columns) && columns <= m => vec![batched(dtype, &[m, columns])],
            _ => return None,
        },
        (MatrixOp::HouseholderApply { .. }, [scales, c]) => match scales.dims().strip_prefix(batch)? {
            &[count] if count <= k && has_rows(c, m) => vec![like(c)],
            _ => return None,
        },
        (MatrixOp::PivotedQr, [first]) if like(first) == batched(DType::I32, &[n]) => {
            i32::try_from(n).ok().map(|_| vec![like(a), batched(dtype, &[k]), like(first)])?
        }
        (MatrixOp::Hessenberg | MatrixOp::Tridiagonal, []) if m == n => {
            vec![like(a), batched(dtype, &[n.saturating_sub(1)])]
        }
        (MatrixOp::Schur, []) if m == n => vec![like(a), like(a)],
        (MatrixOp::Eig { left, right }, []) if m == n => {
            let complex = dtype.real().complex()?;
            let vectors = repeat_n(batched(complex, &[n, n]), usize::from(left) + usize::from(right));
            [batched(complex, &[n])].into_iter().chain(vectors).collect()
        }
        (MatrixOp::Eigh { vectors }, []) if m == n => {
            [batched(dtype.real(), &[n])].into_iter().chain(vectors.then(|| like(a))).collect()
        }
        (MatrixOp::Svd { vectors }, []) => {
            let values = batched(dtype.real(), &[k]);
            match vectors {
                SingularVectors::None => vec![values],
                SingularVectors::Thin => vec![values, batched(dtype, &[m, k]), batched(dtype, &[n, k])],
                SingularVectors::Full => vec![values, batched(dtype, &[m, m]), batched(dtype, &[n, n])],
            }
        }
        _ => return None,
    })
}

fn random(distribution: Distribution, count: usize, parameters: &[&Shape]) -> Inferred {
    use Distribution::*;
    let (dtype, arity) = match distribution {
        PhiloxWords | ThreeFryWords => (DType::U32, 0),
        Permutation => (DType::I64, 0),
        TruncatedNormalF32 => (DType::F32, 0),
        TruncatedNormalF64 => (DType::F64, 0),
        BoundedNormal => (Some(parameters.first()?.dtype()).filter(|&dtype| is_wide_float(dtype))?, 4),
        Gamma | Poisson => (DType::F64, 1),
        Binomial => (DType::F64, 2),
    };
    let columns = parameters.first().map_or(&[][..], |first| first.dims());
    let fits = parameters.iter().all(|x| (x.dtype(), x.rank(), x.dims()) == (dtype, 1, columns));
    (fits && parameters.len() == arity).then(|| vec![(dtype, [&[count], columns].concat())])
}

fn like(x: &Shape) -> (DType, Vec<usize>) {
    (x.dtype(), x.dims().to_vec())
}

fn is_ordered(x: &Shape) -> bool {
    !x.dtype().is_complex() && x.dtype() != DType::String
}

fn is_wide_float(dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::F64)
}
