//! A random computation under construction. Recipes add to it, and one that fails is undone.

use fastrand::Rng;
use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_tensor::{DType, Dims, Shape, Tensor};

use super::data::{Flavour, random_tensor};
use super::doubt::Traced;
use super::trace::trace_instruction;
use super::{RandomProgram, arithmetic, control, layers, structure};
use crate::{Builder, Value};

type Recipe = fn(&mut Scope) -> Result<Vec<Value>>;

/// Each recipe, with how often it is picked.
const RECIPES: &[(usize, Recipe)] = &[
    (10, arithmetic::chain),
    (3, arithmetic::probe),
    (3, arithmetic::convert),
    (4, arithmetic::reduce),
    (2, arithmetic::normalize_rows),
    (9, structure::views),
    (2, structure::pad),
    (2, structure::concat),
    (2, structure::dynamic_block),
    (2, structure::gather),
    (2, structure::scatter),
    (3, layers::dot),
    (3, layers::conv),
    (1, layers::channels_first_network),
    (2, layers::pool),
    (2, control::counted_loop),
    (1, control::recurrence),
    (1, control::case),
    (1, control::check),
];

#[derive(Clone)]
pub(super) struct Scope {
    pub ir: Builder,
    pub rng: Rng,
    /// How many regions are around this one.
    pub depth: usize,
    /// About how many elements a new array may have.
    pub size: usize,
    /// The values that recipes may build on, oldest first.
    pub pool: Vec<Value>,
    /// The number of the current trip, in a loop's body.
    pub counter: Option<Value>,
    arguments: Vec<Traced>,
    traced: Vec<Traced>,
    traced_instructions: usize,
}

pub(super) fn generate(seed: u64) -> RandomProgram {
    let mut rng = Rng::with_seed(seed);
    let (size, recipes) = match rng.usize(..24) {
        0 => (100_000, 2),
        1..4 => (6_000, 4),
        4..12 => (600, 10),
        _ => (60, 14),
    };
    let mut scope = Scope::new(rng, size, 0);
    let mut made = Vec::new();
    while made.is_empty() {
        let count = scope.rng.usize(1..=recipes);
        made = scope.run_recipes(count);
    }
    // Every unused value is a result, so that all of the work is checked; a few used ones are too.
    let mut used = vec![false; scope.ir.values().len()];
    scope.ir.instructions().iter().flat_map(|x| &x.operands).for_each(|operand| used[operand.index()] = true);
    let last = made[made.len() - 1];
    made.retain(|&value| value == last || !used[value.index()] || scope.one_in(3));
    if scope.one_in(8) {
        made.extend(scope.rng.choice(&scope.pool));
    }
    RandomProgram {
        seed,
        tolerances: made.iter().map(|result| scope.traced[result.index()].tolerance).collect(),
        arguments: scope.arguments.into_iter().map(|argument| argument.tensor).collect(),
        computation: scope.ir.finish(&made),
    }
}

impl Scope {
    fn new(rng: Rng, size: usize, depth: usize) -> Self {
        let (arguments, traced, pool) = Default::default();
        Self {
            ir: Builder::new(),
            rng,
            depth,
            size,
            pool,
            counter: None,
            arguments,
            traced,
            traced_instructions: 0,
        }
    }

    /// A region whose parameters are like `operands`, and are traced with their values.
    pub fn nested(&mut self, operands: &[Value]) -> Result<(Scope, Vec<Value>)> {
        let mut nested = Self::new(self.rng.fork(), self.size.min(2_000), self.depth + 1);
        for &operand in operands {
            nested.arguments.push(self.traced(operand)?.clone());
            nested.pool.push(nested.ir.parameter(self.ir.shape(operand).clone()));
        }
        let parameters = nested.pool.clone();
        Ok((nested, parameters))
    }

    /// Returns what the recipes made, as far as it is fit to be a result.
    pub fn run_recipes(&mut self, count: usize) -> Vec<Value> {
        let mut made = Vec::new();
        for _ in 0..count {
            let mut ticket = self.rng.usize(..RECIPES.iter().map(|(weight, _)| weight).sum::<usize>());
            let mut recipes = RECIPES
                .iter()
                .skip_while(|(weight, _)| ticket.checked_sub(*weight).map(|rest| ticket = rest).is_some());
            let (_, recipe) = recipes.next().expect("the ticket is below the total");
            made.extend(self.attempt(recipe).unwrap_or_default());
        }
        made
    }

    /// Runs `recipe`, and adds the values that it made to the pool. If none is fit for use, undoes it.
    pub fn attempt(&mut self, recipe: impl FnOnce(&mut Self) -> Result<Vec<Value>>) -> Option<Vec<Value>> {
        let before = self.clone();
        let outcome = recipe(self).and_then(|mut made| {
            self.catch_up()?;
            let count = made.len();
            made.retain(|value| self.traced[value.index()].is_telling());
            ensure!(count == 0 || !made.is_empty(), "nothing that the recipe made can be compared");
            Ok(made)
        });
        match &outcome {
            Ok(made) => {
                self.pool.extend(made.iter().filter(|value| self.traced[value.index()].magnitude < 1e4))
            }
            Err(_) => *self = Self { rng: self.rng.clone(), ..before },
        }
        outcome.ok()
    }

    fn catch_up(&mut self) -> Result<()> {
        for instruction in &self.ir.instructions()[self.traced_instructions..] {
            let limit = (4 * self.size).max(40_000);
            ensure!(instruction.results().all(|x| self.ir.shape(x).len() <= limit), "an array is too large");
            trace_instruction(&self.ir, instruction, &self.arguments, &mut self.traced)?;
            self.traced_instructions += 1;
        }
        Ok(())
    }

    pub fn traced(&mut self, value: Value) -> Result<&Traced> {
        self.catch_up()?;
        Ok(&self.traced[value.index()])
    }

    pub fn one_in(&mut self, odds: usize) -> bool {
        self.rng.usize(..odds) == 0
    }

    pub fn choose<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.rng.usize(..options.len())]
    }

    pub fn dtype(&mut self, accepts: impl Fn(DType) -> bool) -> DType {
        loop {
            let dtype = match self.rng.usize(..10) {
                0..6 => DType::F32,
                6 => DType::I32,
                7 => self.choose(&[DType::I32, DType::Bool]),
                _ => self.choose(DType::ALL),
            };
            if accepts(dtype) {
                return dtype;
            }
        }
    }

    /// The size of one axis: often odd, sometimes a multiple of a vector's width, rarely zero.
    pub fn extent(&mut self, limit: usize) -> usize {
        let limit = limit.max(1);
        match self.rng.usize(..60) {
            0 => 0,
            1..6 => 1,
            6..16 if limit >= 8 => 8 * self.rng.usize(1..=limit / 8),
            _ => self.rng.usize(1..=limit),
        }
    }

    pub fn dims_of_rank(&mut self, rank: usize, mut size: usize) -> Dims {
        let mut dims = Dims::new();
        for remaining in (1..=rank).rev() {
            let even_share = (size as f64).powf(1.0 / remaining as f64) as usize;
            dims.push(self.extent((2 * even_share).min(size)));
            size /= dims[dims.len() - 1].max(1);
        }
        self.rng.shuffle(&mut dims);
        dims
    }

    pub fn dims(&mut self) -> Dims {
        let rank = self.choose(&[0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5]);
        self.dims_of_rank(rank, self.size)
    }

    /// Some of the axes below `rank`, ascending.
    pub fn axes(&mut self, rank: usize) -> Dims {
        (0..rank).filter(|_| self.rng.bool()).collect()
    }

    /// A parameter or a constant.
    pub fn input(&mut self, tensor: Tensor) -> Value {
        if self.depth > 0 || self.one_in(4) {
            return self.ir.constant(tensor);
        }
        let parameter = self.ir.parameter(tensor.shape().clone());
        self.arguments.push(Traced::exact(tensor));
        parameter
    }

    pub fn tensor(&mut self, dtype: DType, dims: &[usize], flavour: Flavour) -> Result<Tensor> {
        random_tensor(&mut self.rng, &Shape::new(dtype, dims)?, flavour)
    }

    pub fn fresh(&mut self, dtype: DType, dims: &[usize]) -> Result<Value> {
        let flavour = if self.one_in(6) { Flavour::Edges } else { Flavour::Plain };
        let tensor = self.tensor(dtype, dims, flavour)?;
        Ok(self.input(tensor))
    }

    /// Finite numbers, usually in a constant.
    pub fn weights(&mut self, dtype: DType, dims: &[usize]) -> Result<Value> {
        let tensor = self.tensor(dtype, dims, Flavour::Plain)?;
        Ok(if self.rng.bool() { self.ir.constant(tensor) } else { self.input(tensor) })
    }

    /// Integers from `0..end`, and now and then from just outside.
    pub fn indices(&mut self, dims: &[usize], end: usize) -> Result<Value> {
        let dtype = self.choose(&[DType::I32, DType::I32, DType::I32, DType::I64, DType::U8, DType::U64]);
        let margin = if self.one_in(3) { 2 } else { 0 };
        let range = -margin..end.max(1) as i64 + margin;
        let indices: Vec<_> =
            (0..dims.iter().product()).map(|_: usize| self.rng.i64(range.clone())).collect();
        Ok(self.input(Tensor::from_i64s(dtype, dims, &indices)?))
    }

    /// A value from the pool, more likely a recent one.
    pub fn existing(&mut self, accepts: impl Fn(&Shape) -> bool) -> Option<Value> {
        let fitting: Vec<_> =
            self.pool.iter().copied().filter(|&value| accepts(self.ir.shape(value))).collect();
        let among = if self.rng.bool() { 2 } else { fitting.len() };
        self.rng.choice(&fitting[fitting.len().saturating_sub(among)..]).copied()
    }

    /// An old or new value of an acceptable shape.
    pub fn pick(&mut self, accepts: impl Fn(&Shape) -> bool) -> Result<Value> {
        if let Some(value) = self.existing(&accepts).filter(|_| !self.one_in(8)) {
            return Ok(value);
        }
        for _ in 0..20 {
            let shape = Shape::new(self.dtype(|_| true), &self.dims())?;
            if accepts(&shape) {
                let value = self.fresh(shape.dtype(), shape.dims())?;
                self.pool.push(value);
                return Ok(value);
            }
        }
        Err(invalid!("no shape was acceptable"))
    }

    /// A value of exactly this shape: an old one, a broadcast, a transpose or a new one.
    pub fn shaped(&mut self, dtype: DType, dims: &[usize]) -> Result<Value> {
        let old = self.existing(|shape| shape.dtype() == dtype && shape.dims() == dims);
        match (old, self.rng.usize(..10)) {
            (Some(old), 0..4) => Ok(old),
            (_, 4..8) => {
                let axes = self.axes(dims.len());
                let kept: Dims =
                    axes.iter().map(|&axis| if self.one_in(6) { 1 } else { dims[axis] }).collect();
                let old = self.existing(|shape| shape.dtype() == dtype && shape.dims() == &kept[..]);
                let small = old.map_or_else(|| self.fresh(dtype, &kept), Ok)?;
                self.ir.broadcast(small, dims, &axes)
            }
            (_, 8) => {
                let reversed = self.fresh(dtype, &dims.iter().rev().copied().collect::<Dims>())?;
                self.ir.transpose(reversed, &(0..dims.len()).rev().collect::<Dims>())
            }
            (_, 9) if dtype.is_number() && !dims.is_empty() => {
                self.ir.iota(dtype, dims, self.rng.usize(..dims.len()))
            }
            _ => self.fresh(dtype, dims),
        }
    }

    pub fn like(&mut self, x: Value) -> Result<Value> {
        self.shaped(self.ir.dtype(x), &self.ir.dims(x))
    }
}
