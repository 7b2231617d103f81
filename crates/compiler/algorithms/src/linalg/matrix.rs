//! Row-major matrices, views of their blocks, and the product.

use std::iter::zip;
use std::ops::{Index, IndexMut, Range};

use num_traits::{Float, Zero};

use super::Scalar;
use super::vector::{add_scaled, divide, sum_of};

pub struct Matrix<T> {
    pub rows: usize,
    pub columns: usize,
    pub elements: Vec<T>,
}

impl<T: Scalar> Matrix<T> {
    pub fn filled(rows: usize, columns: usize, value: T) -> Self {
        Self { rows, columns, elements: vec![value; rows * columns] }
    }

    pub fn identity(rows: usize, columns: usize) -> Self {
        let mut matrix = Self::filled(rows, columns, T::zero());
        (0..rows.min(columns)).for_each(|i| matrix[(i, i)] = T::one());
        matrix
    }

    pub fn copy_of(source: View<T>) -> Self {
        let mut matrix = Self::filled(source.rows, source.columns, T::zero());
        matrix.view_mut().assign(source);
        matrix
    }

    pub fn from_fn(rows: usize, columns: usize, element: impl Fn(usize, usize) -> T) -> Self {
        Self {
            rows,
            columns,
            elements: (0..rows * columns).map(|i| element(i / columns, i % columns)).collect(),
        }
    }

    pub fn cast<U: Scalar>(source: View<U>) -> Self {
        Self::from_fn(source.rows, source.columns, |i, j| source.at(i, j).cast())
    }

    /// If the squares of the largest elements would overflow or vanish, divides by a power of two near them. Returns
    /// the divisor.
    pub fn bring_into_range(&mut self) -> T {
        let largest = self.elements.iter().fold(T::Real::zero(), |most, x| most.max(x.magnitude()));
        let least = T::Real::min_positive_value().sqrt() / T::Real::epsilon();
        if !largest.is_normal() || (least..least.recip()).contains(&largest) {
            return T::one();
        }
        let divisor = T::from_f64(libm::ldexp(1.0, libm::ilogb(largest.into())));
        divide(&mut self.elements, divisor);
        divisor
    }

    /// Multiplies the elements that are at most `bands` to the right of the diagonal.
    pub fn scale_lower(&mut self, bands: usize, factor: T) {
        if factor != T::one() {
            (0..self.rows)
                .for_each(|i| self.row_mut(i).iter_mut().take(i + 1 + bands).for_each(|x| *x *= factor));
        }
    }

    pub fn conjugated(mut self) -> Self {
        self.elements.iter_mut().for_each(|x| *x = x.conjugate());
        self
    }

    /// Zeroes what is left of the diagonal.
    pub fn upper_triangle(mut self) -> Self {
        let columns = self.columns;
        (0..self.rows).for_each(|i| self.row_mut(i)[..i.min(columns)].fill(T::zero()));
        self
    }

    pub fn row(&self, i: usize) -> &[T] {
        &self.elements[i * self.columns..][..self.columns]
    }

    pub fn row_mut(&mut self, i: usize) -> &mut [T] {
        &mut self.elements[i * self.columns..][..self.columns]
    }

    pub fn view(&self) -> View<'_, T> {
        View::new(&self.elements, self.rows, self.columns)
    }

    pub fn view_mut(&mut self) -> ViewMut<'_, T> {
        ViewMut::new(&mut self.elements, self.rows, self.columns)
    }
}

impl<T> Index<(usize, usize)> for Matrix<T> {
    type Output = T;

    fn index(&self, (i, j): (usize, usize)) -> &T {
        &self.elements[i * self.columns + j]
    }
}

impl<T> IndexMut<(usize, usize)> for Matrix<T> {
    fn index_mut(&mut self, (i, j): (usize, usize)) -> &mut T {
        &mut self.elements[i * self.columns + j]
    }
}

#[derive(Clone, Copy)]
pub struct View<'a, T> {
    pub rows: usize,
    pub columns: usize,
    row_stride: usize,
    column_stride: usize,
    elements: &'a [T],
}

impl<'a, T: Copy> View<'a, T> {
    pub fn new(elements: &'a [T], rows: usize, columns: usize) -> Self {
        Self { rows, columns, row_stride: columns, column_stride: 1, elements }
    }

    pub fn at(self, i: usize, j: usize) -> T {
        self.elements[i * self.row_stride + j * self.column_stride]
    }

    /// Only for a view that is not transposed.
    pub fn row(self, i: usize) -> &'a [T] {
        debug_assert_eq!(self.column_stride, 1);
        &self.elements[i * self.row_stride..][..self.columns]
    }

    pub fn transposed(self) -> Self {
        let Self { rows, columns, row_stride, column_stride, elements } = self;
        Self { rows: columns, columns: rows, row_stride: column_stride, column_stride: row_stride, elements }
    }

    pub fn block(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        let start =
            (rows.start * self.row_stride + columns.start * self.column_stride).min(self.elements.len());
        Self { rows: rows.len(), columns: columns.len(), elements: &self.elements[start..], ..self }
    }

    /// Whether every element of a view that has any is inside its slice.
    fn is_in_bounds(self) -> bool {
        (self.rows - 1) * self.row_stride + (self.columns - 1) * self.column_stride < self.elements.len()
    }
}

pub struct ViewMut<'a, T> {
    pub rows: usize,
    pub columns: usize,
    stride: usize,
    elements: &'a mut [T],
}

impl<'a, T: Scalar> ViewMut<'a, T> {
    pub fn new(elements: &'a mut [T], rows: usize, columns: usize) -> Self {
        Self { rows, columns, stride: columns, elements }
    }

    pub fn view(&self) -> View<'_, T> {
        View { row_stride: self.stride, ..View::new(self.elements, self.rows, self.columns) }
    }

    pub fn row_mut(&mut self, i: usize) -> &mut [T] {
        &mut self.elements[i * self.stride..][..self.columns]
    }

    /// Two different rows.
    pub fn two_rows(&mut self, i: usize, j: usize) -> [&mut [T]; 2] {
        let range = |row: usize| row * self.stride..row * self.stride + self.columns;
        self.elements.get_disjoint_mut([range(i), range(j)]).expect("the rows differ")
    }

    pub fn swap_rows(&mut self, i: usize, j: usize) {
        if i != j {
            let [first, second] = self.two_rows(i, j);
            first.swap_with_slice(second);
        }
    }

    /// Adds `scale` times row `source` to row `target`, from column `start` on.
    pub fn add_row(&mut self, target: usize, scale: T, source: usize, start: usize) {
        let [target, source] = self.two_rows(target, source);
        add_scaled(&mut target[start..], scale, &source[start..]);
    }

    pub fn block(&mut self, rows: Range<usize>, columns: Range<usize>) -> ViewMut<'_, T> {
        let start = (rows.start * self.stride + columns.start).min(self.elements.len());
        let (rows, columns) = (rows.len(), columns.len());
        ViewMut { rows, columns, stride: self.stride, elements: &mut self.elements[start..] }
    }

    pub fn split_rows(&mut self, at: usize) -> (ViewMut<'_, T>, ViewMut<'_, T>) {
        let (columns, stride) = (self.columns, self.stride);
        let (top, bottom) = self.elements.split_at_mut((at * stride).min(self.elements.len()));
        let part = |rows, elements| ViewMut { rows, columns, stride, elements };
        (part(at, top), part(self.rows - at, bottom))
    }

    pub fn assign(&mut self, source: View<T>) {
        // Narrow enough that the cache lines of a transposed source are all used before they are evicted.
        const STRIP: usize = 8;
        if self.columns == 0 {
            return;
        }
        if source.column_stride == 1 {
            return (0..self.rows).for_each(|i| self.row_mut(i).copy_from_slice(source.row(i)));
        }
        let source = source.transposed();
        for top in (0..self.rows).step_by(STRIP * STRIP) {
            let rows = top..self.rows.min(top + STRIP * STRIP);
            for left in (0..self.columns).step_by(STRIP) {
                let columns = left..self.columns.min(left + STRIP);
                for i in rows.clone() {
                    zip(&mut self.row_mut(i)[columns.clone()], left..)
                        .for_each(|(slot, j)| *slot = source.at(j, i));
                }
            }
        }
    }

    /// `self += scale * a * b`.
    #[allow(unsafe_code)]
    pub fn add_product(&mut self, scale: T, a: View<T>, b: View<T>) {
        let sizes = [a.rows, a.columns, b.columns];
        assert_eq!(sizes, [self.rows, b.rows, self.columns]);
        if sizes.contains(&0) {
            return;
        }
        if b.columns == 1 && (a.column_stride, b.row_stride) == (1, 1) {
            let column = b.transposed().row(0);
            return (0..a.rows).for_each(|i| self.row_mut(i)[0] += scale * sum_of(a.row(i), column, T::mul));
        }
        assert!(
            a.is_in_bounds() && b.is_in_bounds() && self.view().is_in_bounds() && self.columns <= self.stride
        );
        let strided = |x: View<T>| (x.elements.as_ptr(), x.row_stride as isize, x.column_stride as isize);
        let target = (self.elements.as_mut_ptr(), self.stride as isize, 1);
        // SAFETY: the bounds were just checked, the target's rows do not overlap, and it is borrowed exclusively.
        unsafe { T::gemm(sizes, scale, strided(a), strided(b), target) }
    }
}

/// Consecutive ranges of at most `width` that cover `0..size`.
pub fn panels(size: usize, width: usize) -> impl DoubleEndedIterator<Item = Range<usize>> {
    (0..size).step_by(width).map(move |start| start..size.min(start + width))
}
