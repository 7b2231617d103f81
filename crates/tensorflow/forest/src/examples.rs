//! The features of a batch, which the ops get in one tensor for each type.

use itertools::Itertools;
use tensorkiln_error::{Result, ensure};
use tensorkiln_host::Call;
use tensorkiln_host::kit::Splits;
use tensorkiln_tensor::Tensor;

/// The category of a missing value, or the first item of a missing set.
pub const MISSING: i32 = -1;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Bank {
    Numbers,
    /// As floats.
    Booleans,
    Categories,
    Sets,
}

/// How many features each bank has.
pub type Widths = [usize; 4];

/// One input of a forest.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Feature {
    pub bank: Bank,
    pub position: usize,
    /// For categories and sets: how many values there are.
    pub categories: u32,
}

impl Feature {
    /// Its categories, of which 0 exists even in an empty vocabulary, and a missing value.
    pub fn code_count(self) -> usize {
        self.categories.max(1) as usize + 1
    }

    /// Any value outside the vocabulary is the category 0.
    #[inline]
    pub fn known(self, category: i32) -> i32 {
        if (MISSING.into()..i64::from(self.categories)).contains(&category.into()) { category } else { 0 }
    }
}

pub struct Examples {
    pub count: usize,
    widths: Widths,
    banks: [Tensor; 4],
    /// Divides the items of all sets, which go by example and then by feature.
    sets: Splits,
}

impl Examples {
    pub fn new(cx: &Call, widths: &Widths) -> Result<Self> {
        let matrix = |name, bank: Bank| -> Result<Tensor> {
            let (matrix, width) = (cx.input_of_rank(name, 2)?, widths[bank as usize]);
            ensure!(
                matrix.dims()[1] == width,
                "`{name}` is {}, but the forest has {width} of them",
                matrix.shape()
            );
            Ok(matrix)
        };
        let banks = [
            matrix("numerical_features", Bank::Numbers)?,
            matrix("boolean_features", Bank::Booleans)?,
            matrix("categorical_int_features", Bank::Categories)?,
            cx.input_of_rank("categorical_set_int_features_values", 1)?,
        ];
        let (set_count, items) = (widths[Bank::Sets as usize], &banks[Bank::Sets as usize]);
        let by_example = cx.input_of_rank("categorical_set_int_features_row_splits_dim_2", 1)?;
        let sizes =
            [banks[0].dims()[0], banks[1].dims()[0], banks[2].dims()[0], by_example.len().saturating_sub(1)];
        let count = sizes.into_iter().max().unwrap_or(0);
        let agree = sizes.iter().zip(widths).all(|(&size, &width)| size == count || (size, width) == (0, 0));
        ensure!(agree, "the kinds of features differ in their batch sizes: {}", sizes.iter().format(", "));
        let mut sets = Splits::default();
        if set_count > 0 {
            sets = Splits::read(&cx.input("categorical_set_int_features_row_splits_dim_1")?, items.len())?;
            let is_even = Splits::read(&by_example, sets.row_count())?.lengths().all(|len| len == set_count);
            ensure!(is_even, "each example must have {set_count} sets");
        }
        Ok(Self { count, widths: *widths, banks, sets })
    }

    /// A number or a boolean of each example, from one on. A missing one is NaN.
    pub fn floats(&self, feature: Feature, first: usize) -> Result<impl Iterator<Item = f32>> {
        let (all, width) =
            (self.banks[feature.bank as usize].as_slice()?, self.widths[feature.bank as usize]);
        Ok(all[first * width + feature.position..].iter().step_by(width).copied())
    }

    /// A function that gives the items of an example's set, or its category as a set of one.
    pub fn items<'a>(&'a self, feature: Feature) -> Result<impl Fn(usize) -> &'a [i32]> {
        let (all, width) =
            (self.banks[feature.bank as usize].as_slice()?, self.widths[feature.bank as usize]);
        Ok(move |example: usize| {
            let cell = example * width + feature.position;
            &all[if feature.bank == Bank::Sets { self.sets.row(cell) } else { cell..cell + 1 }]
        })
    }
}
