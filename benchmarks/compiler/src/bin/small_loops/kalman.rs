//! A Kalman filter of four states, two of which are measured. It keeps every estimate.

use std::array::from_fn;
use std::hint::black_box;

use tensorkiln_error::Result;
use tensorkiln_hlo::{Builder, Value};
use tensorkiln_tensor::{DType, Tensor};

use crate::{Loop, signal};

pub const LOOP: Loop = Loop { name: "Kalman filter", input: || signal(&[10_000, 2]), by_hand, in_ir };

type Matrix<const ROWS: usize, const COLUMNS: usize> = [[f64; COLUMNS]; ROWS];

const MOTION: Matrix<4, 4> =
    [[1.0, 0.0, 0.1, 0.0], [0.0, 1.0, 0.0, 0.1], [0.0, 0.0, 0.9, 0.05], [0.0, 0.0, -0.05, 0.9]];
const SENSOR: Matrix<2, 4> = [[1.0, 0.1, 0.0, 0.0], [0.0, 1.0, 0.0, 0.2]];
const DRIFT: Matrix<4, 4> =
    [[0.01, 0.0, 0.0, 0.0], [0.0, 0.01, 0.0, 0.0], [0.0, 0.0, 0.1, 0.0], [0.0, 0.0, 0.0, 0.1]];
const NOISE: Matrix<2, 2> = [[0.5, 0.1], [0.1, 0.5]];

#[inline(always)]
fn dot<const M: usize, const K: usize, const N: usize>(a: Matrix<M, K>, b: Matrix<K, N>) -> Matrix<M, N> {
    from_fn(|row| from_fn(|column| (0..K).map(|k| a[row][k] * b[k][column]).sum()))
}

#[inline(always)]
fn transposed<const M: usize, const N: usize>(a: Matrix<M, N>) -> Matrix<N, M> {
    from_fn(|row| from_fn(|column| a[column][row]))
}

#[inline(always)]
fn plus<const M: usize, const N: usize>(a: Matrix<M, N>, sign: f64, b: Matrix<M, N>) -> Matrix<M, N> {
    from_fn(|row| from_fn(|column| a[row][column] + sign * b[row][column]))
}

fn by_hand(measurements: &[f64]) -> Vec<f64> {
    // A model's matrices are data, whose ones and zeros the compiler does not get to see.
    let (motion, sensor, drift, noise) = black_box((MOTION, SENSOR, DRIFT, NOISE));
    let (mut mean, mut covariance) = ([[0.0]; 4], drift);
    let mut estimates = Vec::with_capacity(2 * measurements.len());
    for &[u, v] in measurements.as_chunks().0 {
        let (guess, spread) =
            (dot(motion, mean), plus(dot(dot(motion, covariance), transposed(motion)), 1.0, drift));
        let cross = dot(spread, transposed(sensor));
        let [[a, b], [c, d]] = plus(dot(sensor, cross), 1.0, noise);
        let gain = dot(cross, [[d, -b], [-c, a]].map(|row| row.map(|it| it / (a * d - b * c))));
        mean = plus(guess, 1.0, dot(gain, plus([[u], [v]], -1.0, dot(sensor, guess))));
        covariance = plus(spread, -1.0, dot(gain, dot(sensor, spread)));
        estimates.extend(mean.as_flattened());
    }
    estimates
}

fn constant<const M: usize, const N: usize>(ir: &mut Builder, matrix: Matrix<M, N>) -> Result<Value> {
    Ok(ir.constant(Tensor::from_vec(&[M, N], matrix.as_flattened().to_vec())?))
}

fn inverse(ir: &mut Builder, matrix: Value) -> Result<Value> {
    let mut element = |row, column| ir.slice(matrix, &[row, column], &[1, 1]);
    let (a, b, c, d) = (element(0, 0)?, element(0, 1)?, element(1, 0)?, element(1, 1)?);
    let (ad, bc, minus_b, minus_c) = (ir.mul(a, d)?, ir.mul(b, c)?, ir.neg(b)?, ir.neg(c)?);
    let adjugate = ir.concat(&[d, minus_b, minus_c, a], 0).and_then(|it| ir.reshape(it, &[2, 2]))?;
    ir.sub(ad, bc).and_then(|determinant| ir.div(adjugate, determinant))
}

fn in_ir(ir: &mut Builder, measurements: Value) -> Result<Value> {
    let steps = ir.dims(measurements)[0];
    let first = [ir.zeros(DType::F64, &[4, 1])?, constant(ir, DRIFT)?, ir.zeros(DType::F64, &[steps, 4])?];
    let last = ir.repeat(steps, &[measurements], &first, |ir, step, measurements, state| {
        let (motion, sensor, drift, noise) =
            (constant(ir, MOTION)?, constant(ir, SENSOR)?, constant(ir, DRIFT)?, constant(ir, NOISE)?);
        let (motion_t, sensor_t) = (ir.transpose_matrices(motion)?, ir.transpose_matrices(sensor)?);
        let place = [step, ir.integer(DType::I64, 0)?];
        let seen =
            ir.dynamic_slice(measurements[0], &place, &[1, 2]).and_then(|it| ir.reshape(it, &[2, 1]))?;

        let guess = ir.dot(motion, state[0])?;
        let spread =
            ir.dot(motion, state[1]).and_then(|it| ir.dot(it, motion_t)).and_then(|it| ir.add(it, drift))?;
        let cross = ir.dot(spread, sensor_t)?;
        let doubt = ir.dot(sensor, cross).and_then(|it| ir.add(it, noise))?;
        let gain = inverse(ir, doubt).and_then(|it| ir.dot(cross, it))?;
        let surprise = ir.dot(sensor, guess).and_then(|it| ir.sub(seen, it))?;
        let mean = ir.dot(gain, surprise).and_then(|it| ir.add(guess, it))?;
        let learnt = ir.dot(sensor, spread).and_then(|it| ir.dot(gain, it))?;
        let row = ir.reshape(mean, &[1, 4])?;
        Ok(vec![mean, ir.sub(spread, learnt)?, ir.dynamic_update_slice(state[2], row, &place)?])
    })?;
    Ok(last[2])
}
