//! A long algorithm asks often whether it should end, and does so at once.

use std::cell::Cell;

use tensorkiln_algorithms::{Algorithm, Direction, FftKind, MatrixOp, SingularVectors};
use tensorkiln_error::{Error, ErrorKind};
use tensorkiln_tensor::Tensor;

use crate::noise;

/// The algorithm must ask at least `least` times. It is ended at its first question, its middle one and its last.
#[track_caller]
fn check(algorithm: Algorithm, operands: &[Tensor], least: usize) {
    let ended_at = |last: usize| {
        let asked = Cell::new(0);
        let poll = || {
            asked.update(|count| count + 1);
            if asked.get() == last { Err(Error::new(ErrorKind::Timeout, "late")) } else { Ok(()) }
        };
        (algorithm.evaluate(operands, &poll).err().map(|error| error.kind()), asked.get())
    };
    let (error, total) = ended_at(0);
    assert!(error.is_none() && total >= least, "{algorithm:?} asks {total} times");
    for last in [1, total / 2, total] {
        assert_eq!(ended_at(last), (Some(ErrorKind::Timeout), last), "{algorithm:?}");
    }
}

#[test]
fn a_factorisation_ends_part_of_the_way_through_one_matrix() {
    const SIZE: usize = 65;
    let mut elements = noise(1, SIZE * SIZE);
    elements.iter_mut().step_by(SIZE + 1).for_each(|diagonal| *diagonal += SIZE as f64);
    let matrix = || Tensor::from_vec(&[SIZE, SIZE], elements.clone()).unwrap();
    for op in [MatrixOp::Cholesky, MatrixOp::Lu, MatrixOp::Qr] {
        check(Algorithm::Matrix(op), &[matrix()], 3);
    }
    let solve = MatrixOp::TriangularSolve { lower: true, unit_diagonal: false };
    check(Algorithm::Matrix(solve), &[matrix(), matrix()], 3);
    let product = MatrixOp::HouseholderProduct { columns: SIZE };
    check(Algorithm::Matrix(product), &[matrix(), Tensor::vector(noise(2, SIZE))], 3);
    // One question for each column, and one for each sweep.
    for op in [MatrixOp::Eigh { vectors: true }, MatrixOp::Svd { vectors: SingularVectors::None }] {
        check(Algorithm::Matrix(op), &[matrix()], 2 * SIZE);
    }
    let small = [Tensor::from_vec(&[12, 12], noise(4, 144)).unwrap()];
    for op in [MatrixOp::Schur, MatrixOp::Eig { left: true, right: true }] {
        check(Algorithm::Matrix(op), &small, 24);
    }
    for op in [MatrixOp::Hessenberg, MatrixOp::Tridiagonal] {
        check(Algorithm::Matrix(op), &small, 11);
    }
    check(Algorithm::Matrix(MatrixOp::PivotedQr), &[small[0].clone(), Tensor::vector(vec![0; 12])], 12);
}

#[test]
fn sorts_and_transforms_end_between_rows() {
    let rows = [Tensor::from_vec(&[10, 16], noise(3, 160)).unwrap()];
    check(Algorithm::Sort { keys: vec![Direction::Ascending] }, &rows, 10);
    check(Algorithm::TopK { k: 3, direction: Direction::Descending }, &rows, 10);
    check(Algorithm::Fft { kind: FftKind::Real, length: 16 }, &rows, 10);
}

#[test]
fn a_very_long_row_is_sorted_in_parts() {
    let (len, asked) = ((1 << 21) + 3, Cell::new(0));
    let row = Tensor::vector((0..len).rev().collect::<Vec<u32>>());
    let count = || {
        asked.update(|count| count + 1);
        Ok(())
    };
    let sorted = Algorithm::Sort { keys: vec![Direction::Ascending] }.evaluate(&[row], &count).unwrap();
    assert!(asked.get() == 3 && sorted[0].as_slice::<u32>().unwrap().iter().copied().eq(0..len));
}
