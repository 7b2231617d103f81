//! The [`Algorithm`] ops, on any axis and any float type.

use itertools::Itertools;
use tensorkiln_error::{Result, ensure, internal};
use tensorkiln_tensor::{DType, Dims};

use crate::{Algorithm, Builder, Direction, FftKind, MatrixOp, Op, Scan, Special, Value, broadcast_dims};

impl Builder {
    /// Appends `algorithm`. Operands that are 16-bit floats are widened, and the results narrowed again.
    pub fn algorithm(&mut self, algorithm: Algorithm, operands: &[Value]) -> Result<Vec<Value>> {
        ensure!(!operands.is_empty(), "{algorithm:?} needs operands");
        let compares = matches!(algorithm, Algorithm::ArgReduce { .. } | Algorithm::Sort { .. })
            || matches!(algorithm, Algorithm::TopK { .. } | Algorithm::SearchSorted { .. });
        let narrow = self.dtype(operands[0]);
        if compares || narrow.accumulator() == narrow {
            return Ok(self.push_many(Op::Algorithm(algorithm), operands)?.into_vec());
        }
        let wide: Vec<_> =
            operands.iter().map(|&x| self.convert(x, self.dtype(x).accumulator())).try_collect()?;
        let results = self.push_many(Op::Algorithm(algorithm), &wide)?;
        results
            .into_iter()
            .map(|x| if self.dtype(x).is_float() { self.convert(x, narrow) } else { Ok(x) })
            .collect()
    }

    fn algorithm_giving<const N: usize>(
        &mut self,
        algorithm: Algorithm,
        operands: &[Value],
    ) -> Result<[Value; N]> {
        let results = self.algorithm(algorithm, operands)?;
        results.try_into().map_err(|results| internal!("expected {N} results, not {results:?}"))
    }

    /// `i64` indices: of the largest elements for `Descending`, and of the smallest for `Ascending`.
    pub fn arg_reduce(&mut self, x: Value, axis: usize, direction: Direction) -> Result<Value> {
        self.algorithm_giving(Algorithm::ArgReduce { direction, axis }, &[x]).map(|[indices]| indices)
    }

    pub fn scan(&mut self, x: Value, spec: Scan) -> Result<Value> {
        self.algorithm_giving(Algorithm::Scan(spec), &[x]).map(|[totals]| totals)
    }

    /// A stable sort by the first operands, one for each of `keys`.
    pub fn sort(&mut self, operands: &[Value], axis: usize, keys: &[Direction]) -> Result<Vec<Value>> {
        let sort = Algorithm::Sort { keys: keys.to_vec() };
        self.along_last_axis(operands, axis, |ir, rows| ir.algorithm(sort, rows))
    }

    /// The values and their `i64` indices.
    pub fn top_k(&mut self, x: Value, axis: usize, k: usize, direction: Direction) -> Result<[Value; 2]> {
        let top = self
            .along_last_axis(&[x], axis, |ir, rows| ir.algorithm(Algorithm::TopK { k, direction }, rows))?;
        Ok([top[0], top[1]])
    }

    pub fn search_sorted(&mut self, sorted: Value, values: Value, after_equal: bool) -> Result<Value> {
        self.algorithm_giving(Algorithm::SearchSorted { after_equal }, &[sorted, values])
            .map(|[places]| places)
    }

    /// A transform of the last axes, one for each of `lengths`. A real one keeps half of the very last axis.
    pub fn fft(&mut self, mut x: Value, kind: FftKind, lengths: &[usize]) -> Result<Value> {
        let rank = self.rank(x);
        ensure!(
            (1..=rank).contains(&lengths.len()),
            "cannot transform {} axes of {}",
            lengths.len(),
            self.shape(x)
        );
        let mut steps = (0..rank).rev().zip(lengths.iter().rev().copied()).collect_vec();
        let inverse = matches!(kind, FftKind::Inverse | FftKind::InverseReal);
        if inverse {
            steps.reverse();
        }
        for (axis, length) in steps {
            let complex = if inverse { FftKind::Inverse } else { FftKind::Forward };
            let fft = Algorithm::Fft { kind: if axis == rank - 1 { kind } else { complex }, length };
            x = self.along_last_axis(&[x], axis, |ir, rows| ir.algorithm(fft, rows))?[0];
        }
        Ok(x)
    }

    /// A matrix op that has `N` results.
    pub fn matrix_op<const N: usize>(&mut self, op: MatrixOp, operands: &[Value]) -> Result<[Value; N]> {
        self.algorithm_giving(Algorithm::Matrix(op), operands)
    }

    /// The complex eigenvalues of square matrices, and their right eigenvectors as columns if asked for.
    pub fn eig(&mut self, x: Value, vectors: bool) -> Result<(Value, Option<Value>)> {
        let results =
            self.algorithm(Algorithm::Matrix(MatrixOp::Eig { left: false, right: vectors }), &[x])?;
        Ok((results[0], results.get(1).copied()))
    }

    /// The `T` and `Z` of [`MatrixOp::Schur`]. Convert a real matrix to complex first if `T` must be triangular.
    pub fn schur(&mut self, x: Value) -> Result<[Value; 2]> {
        self.matrix_op(MatrixOp::Schur, &[x])
    }

    /// A special function of floats of one type, which broadcast.
    pub fn special(&mut self, function: Special, operands: &[Value]) -> Result<Value> {
        let operands = self.broadcast_together(operands)?;
        self.algorithm_giving(Algorithm::Special(function), &operands).map(|[result]| result)
    }

    /// Gives all the dimensions that NumPy's broadcasting would.
    pub fn broadcast_together(&mut self, values: &[Value]) -> Result<Vec<Value>> {
        let dims =
            values.iter().try_fold(Dims::new(), |dims, &x| broadcast_dims(&dims, self.shape(x).dims()))?;
        values.iter().map(|&x| self.broadcast_to(x, &dims)).collect()
    }

    /// Integers that compare as floats do in IEEE 754's total order; any other value itself.
    pub fn total_order_key(&mut self, x: Value) -> Result<Value> {
        let integer = match self.dtype(x) {
            DType::F16 | DType::BF16 => DType::I16,
            DType::F32 => DType::I32,
            DType::F64 => DType::I64,
            _ => return Ok(x),
        };
        let bits = self.bitcast(x, integer)?;
        let negative = self.lt(bits, 0)?;
        let mirrored = self.xor(bits, f64::INFINITY)?;
        self.select(negative, mirrored, bits)
    }

    /// Moves `axis` to the end for `build`, and back in its results.
    pub(super) fn along_last_axis(
        &mut self,
        operands: &[Value],
        axis: usize,
        build: impl FnOnce(&mut Self, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let last = operands.first().map_or(0, |&x| self.rank(x).saturating_sub(1));
        let rows: Vec<_> = operands.iter().map(|&x| self.move_axis(x, axis, last)).try_collect()?;
        build(self, &rows)?.into_iter().map(|x| self.move_axis(x, last, axis)).collect()
    }
}
