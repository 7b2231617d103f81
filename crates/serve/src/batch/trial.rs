//! Finds out whether a signature's rows are independent, which its shapes cannot say.
//!
//! A model that takes a mean over the first axis, say, would give each client a part of the others' data. So a
//! signature's first batches are run again with other neighbours, and must give the same rows.

use std::iter::{repeat_n, zip};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use itertools::Itertools;
use tensorkiln::unstable::arrays::{DTypeExt, TensorExt};
use tensorkiln::{Result, Tensor};

use super::Batch;

/// How many batches each output must pass.
const TRIALS: usize = 8;

/// As a part of the output's largest magnitude. A kernel may choose its algorithm by the values in a block.
const TOLERANCE: f64 = 1e-5;

/// What the trials of one signature have shown.
pub struct Trust {
    /// For each output, since a request may ask for only some.
    passed: Vec<AtomicUsize>,
    /// Likewise for padded requests, which say nothing of what flows from a row to those after it.
    passed_alone: Vec<AtomicUsize>,
    is_lost: AtomicBool,
}

impl Trust {
    pub fn new(outputs: usize) -> Self {
        let counts = || (0..outputs).map(|_| AtomicUsize::new(0)).collect();
        Self { passed: counts(), passed_alone: counts(), is_lost: AtomicBool::new(false) }
    }

    pub fn is_lost(&self) -> bool {
        self.is_lost.load(Relaxed)
    }
}

impl Batch<'_> {
    /// Whether `parts`, which this batch gave its calls, may be sent.
    pub fn passes_trial(
        &self,
        parts: &[Vec<Tensor>],
        run: impl Fn(Vec<Tensor>) -> Result<Vec<Tensor>>,
    ) -> bool {
        let function = &self.calls[0].function;
        let trust = &function.signature().trust;
        let counts = if self.calls.len() == 1 { &trust.passed_alone } else { &trust.passed };
        let passed = function.prepared.output_positions().iter().map(|&position| &counts[position]);
        if passed.clone().all(|passed| passed.load(Relaxed) >= TRIALS) {
            return !trust.is_lost();
        }
        match self.is_independent(parts, run) {
            Ok(true) => passed.for_each(|passed| _ = passed.fetch_add(1, Relaxed)),
            Ok(false) if !trust.is_lost.swap(true, Relaxed) => tracing::warn!(
                "signature {} of model {} is no longer batched: a row's outputs depend on more than its inputs",
                function.signature().name(),
                function.version.name
            ),
            Ok(false) => {}
            Err(_) => return false,
        }
        !trust.is_lost()
    }

    fn is_independent(
        &self,
        parts: &[Vec<Tensor>],
        run: impl Fn(Vec<Tensor>) -> Result<Vec<Tensor>>,
    ) -> Result<bool> {
        // An output may have as many rows as the batch by chance. With allowed sizes, no other size need run at all.
        let batching = self.calls[0].function.signature().batching.as_ref();
        let alone = match batching {
            Some(batching) if batching.is_rigid => Vec::new(),
            Some(batching) if !batching.allowed_sizes.is_empty() => {
                run(self.calls[0].inputs.clone()).unwrap_or_default()
            }
            _ => run(self.calls[0].inputs.clone())?,
        };
        if zip(&alone, &parts[0]).any(|(alone, part)| alone.shape() != part.shape()) {
            return Ok(false);
        }
        // The first and the last between them see what flows either way along the axis.
        for call in [0, self.calls.len() - 1].into_iter().dedup() {
            let copies = self.among(call, |row| Ok(row.clone()))?;
            let outputs = match copies == self.join()? {
                false => run(copies)?,
                // All rows are alike, as in a load test. Zeros differ from them, but need not be valid.
                true => match run(self.among(call, |row| Tensor::zeros(row.dtype(), row.shape()))?) {
                    Ok(outputs) => outputs,
                    Err(_) => continue,
                },
            };
            let Some(again) = self.split(&outputs) else { return Ok(false) };
            if !zip(&again[call], &parts[call]).all(|(again, part)| agree(again, part)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The batch's inputs with one call's rows in their place, and all others made from its first row.
    fn among(&self, call: usize, filler: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Vec<Tensor>> {
        let place = &self.places[call];
        let surrounded = |input: &Tensor| {
            let filler = filler(&input.rows(0..1)?)?;
            let (before, after) = (repeat_n(&filler, place.start), repeat_n(&filler, self.size - place.end));
            self.concatenate(input, before.chain([input]).chain(after))
        };
        self.calls[call].inputs.iter().map(surrounded).collect()
    }
}

fn agree(a: &Tensor, b: &Tensor) -> bool {
    let are_close = || {
        let (a, b) = (a.to_f64s().ok()?, b.to_f64s().ok()?);
        let largest = a.iter().filter(|x| x.is_finite()).fold(0.0, |largest: f64, x| largest.max(x.abs()));
        Some(
            zip(a, b)
                .all(|(a, b)| a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() <= TOLERANCE * largest),
        )
    };
    a == b
        || ((a.dtype(), a.shape()) == (b.dtype(), b.shape())
            && a.dtype().is_float()
            && are_close() == Some(true))
}
