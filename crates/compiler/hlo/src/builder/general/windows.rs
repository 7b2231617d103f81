use std::iter::zip;

use itertools::Itertools;
use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_tensor::{DType, Dims, Shape, element_count};

use crate::{Builder, Comparison, Computation, Op, Padding, Reduction, Value, Window};

/// Padding whose edges remove elements where they are negative, after the interior padding is added.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SignedPadding {
    pub low: i64,
    pub high: i64,
    /// One less than XLA's base dilation.
    pub interior: usize,
}

/// A [`Window`] whose padding may be negative.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GeneralWindow {
    pub size: usize,
    pub stride: usize,
    pub dilation: usize,
    pub padding: SignedPadding,
}

impl SignedPadding {
    fn added(self) -> Padding {
        Padding { low: self.low.max(0) as usize, high: self.high.max(0) as usize, interior: self.interior }
    }

    fn removed(self) -> [usize; 2] {
        [self.low, self.high].map(|edge| edge.min(0).unsigned_abs() as usize)
    }

    /// The size of an axis after padding, unless it would be negative.
    fn padded(self, size: usize) -> Option<usize> {
        self.removed().into_iter().try_fold(self.added().padded(size), usize::checked_sub)
    }
}

impl GeneralWindow {
    /// Leaves an axis as it is.
    pub const UNIT: Self =
        Self { size: 1, stride: 1, dilation: 1, padding: SignedPadding { low: 0, high: 0, interior: 0 } };

    fn with_padding(self, padding: Padding) -> Window {
        Window { size: self.size, stride: self.stride, dilation: self.dilation, padding }
    }
}

impl Builder {
    pub fn pad_general(&mut self, x: Value, fill: Value, padding: &[SignedPadding]) -> Result<Value> {
        let padded = self.pad(x, fill, padding.iter().map(|padding| padding.added()).collect())?;
        let dims: Option<Dims> =
            zip(padding, self.dims(x)).map(|(padding, size)| padding.padded(size)).collect();
        let dims = dims.ok_or_else(|| invalid!("{padding:?} removes more than {} has", self.shape(x)))?;
        self.slice(padded, &padding.iter().map(|padding| padding.removed()[0]).collect::<Dims>(), &dims)
    }

    /// Pads the axes whose padding is negative, and returns windows that do the rest.
    pub(super) fn crop_for_windows(
        &mut self,
        x: Value,
        fill: Value,
        windows: &[GeneralWindow],
    ) -> Result<(Value, Vec<Window>)> {
        let split = |window: &GeneralWindow| match window.padding.removed() {
            [0, 0] => (SignedPadding::default(), window.with_padding(window.padding.added())),
            _ => (window.padding, window.with_padding(Padding::NONE)),
        };
        let (now, later): (Vec<_>, Vec<_>) = windows.iter().map(split).unzip();
        Ok((self.pad_general(x, fill, &now)?, later))
    }

    /// Folds `body` over each window of `operands`, from the scalars `initial`. Padding is skipped.
    pub fn reduce_window_general(
        &mut self,
        operands: &[Value],
        initial: &[Value],
        windows: &[GeneralWindow],
        body: &Computation,
    ) -> Result<Vec<Value>> {
        let scalars = operands.iter().map(|&x| Shape::scalar(self.dtype(x))).collect_vec();
        let fits = self.shapes(initial) == scalars && body.shapes(body.results()) == scalars;
        ensure!(fits && !scalars.is_empty(), "the initial values and the body's results must be {scalars:?}");
        if let Some(reduction) = body.as_reduction() {
            let identity = self.constant(reduction.identity(scalars[0].dtype())?);
            let (x, windows) = self.crop_for_windows(operands[0], identity, windows)?;
            let reduced = self.reduce_window(reduction, x, windows)?;
            if self.as_constant(initial[0]) == self.as_constant(identity) {
                return Ok(vec![reduced]);
            }
            return Ok(vec![self.binary(reduction.combiner(), initial[0], reduced)?]);
        }
        self.fold_windows(operands, initial, windows, |ir, so_far, taps| {
            ir.map(body, &[so_far, taps].concat())
        })
    }

    /// In an array of `initial` values shaped as `x`, combines each element of `source` into the place that wins its
    /// window. `select` says whether its first argument stays ahead of its second.
    pub fn select_and_scatter(
        &mut self,
        [x, source, initial]: [Value; 3],
        windows: &[GeneralWindow],
        select: &Computation,
        combine: &Computation,
    ) -> Result<Value> {
        let (dtype, dims) = (self.dtype(x), self.dims(x));
        ensure!(self.rank(initial) == 0, "the initial value must be a scalar, not {}", self.shape(initial));
        let verdict = select.shapes(select.results());
        ensure!(verdict == [Shape::scalar(DType::Bool)], "a selection gives {verdict:?}, not one bool");
        if select.sole_operation() == Some((&Op::Compare(Comparison::Ge), true))
            && combine.as_reduction() == Some(Reduction::Sum)
            && windows.iter().all(|window| window.padding.removed() == [0, 0])
        {
            let windows = windows.iter().map(|window| window.with_padding(window.padding.added())).collect();
            let sums = self.push(Op::ScatterToWindowMax { windows }, &[x, source])?;
            return self.add(initial, sums);
        }

        let places = self.iota(DType::I64, &[self.shape(x).len()], 0)?;
        let candidates = [x, self.reshape(places, &dims)?];
        let nobody = [self.zeros(dtype, &[])?, self.integer(DType::I64, -1)?];
        let winners = self.fold_windows(&candidates, &nobody, windows, |ir, leader, challenger| {
            let (ahead, exists) = (ir.map(select, &[leader[0], challenger[0]])?[0], ir.ge(leader[1], 0)?);
            let stays = ir.and(ahead, exists)?;
            zip(leader, challenger).map(|(&old, &new)| ir.select(stays, old, new)).collect()
        })?;
        let targets = self.expand_dims(winners[1], dims.len())?;
        let blank = self.broadcast_to(initial, &self.dims(places))?;
        let scattered = self.scatter_with(&[blank], targets, &[source], combine)?;
        self.reshape(scattered[0], &dims)
    }

    /// Calls `step` with the values so far and one element of every window, for each offset in a window in turn.
    fn fold_windows(
        &mut self,
        operands: &[Value],
        initial: &[Value],
        windows: &[GeneralWindow],
        step: impl FnOnce(&mut Builder, &[Value], &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let moves = windows.iter().all(|window| window.stride > 0 && window.dilation > 0);
        ensure!(moves, "the strides and dilations of {windows:?} must be positive");
        let inside = self.full(DType::Bool, &self.dims(operands[0]), 1.0)?;
        let padding = windows.iter().map(|window| window.padding).collect_vec();
        let mut padded = Vec::new();
        for &array in [inside].iter().chain(operands) {
            let zero = self.zeros(self.dtype(array), &[])?;
            padded.push(self.pad_general(array, zero, &padding)?);
        }
        let positions =
            |(window, size): (&GeneralWindow, _)| window.with_padding(Padding::NONE).positions(size);
        let dims: Dims = zip(windows, self.dims(padded[0])).map(positions).collect();
        let first: Vec<_> = initial.iter().map(|&value| self.broadcast_to(value, &dims)).try_collect()?;
        if dims.contains(&0) {
            return Ok(first);
        }
        let strides: Dims = windows.iter().map(|window| window.stride).collect();
        let span: Dims = zip(&dims, &strides).map(|(count, stride)| (count - 1) * stride + 1).collect();
        let offsets = element_count(&windows.iter().map(|window| window.size).collect::<Dims>())?;
        self.repeat(offsets, &padded, &first, |ir, mut offset, padded, so_far| {
            let mut starts = Vec::new();
            for window in windows.iter().rev() {
                let tap = ir.rem(offset, window.size)?;
                starts.insert(0, ir.mul(tap, window.dilation)?);
                offset = ir.div(offset, window.size)?;
            }
            let mut taps = Vec::new();
            for &array in padded {
                let reach = ir.dynamic_slice(array, &starts, &span)?;
                taps.push(ir.strided_slice(reach, &vec![0; dims.len()], &strides, &dims)?);
            }
            let next = step(ir, so_far, &taps[1..])?;
            zip(next, so_far).map(|(new, &old)| ir.select(taps[0], new, old)).collect()
        })
    }
}
