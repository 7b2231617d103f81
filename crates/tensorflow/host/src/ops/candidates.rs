//! Drawing the classes that a sampled softmax or a contrastive loss compares with the true ones.

mod tables;

use std::sync::OnceLock;

use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_error::{Result, ensure};
use tensorkiln_tensor::{DType, Tensor};

use self::tables::{Counts, Unigrams};
use crate::draws::Draws;
use crate::indices::{index_vector, positions};
use crate::{Call, Registry};

pub(crate) fn register(ops: &mut Registry) {
    ops.add("UniformCandidateSampler", |cx| {
        let range = cx.attr("range_max")?;
        sample(cx, range, &Uniform(range))
    });
    ops.add("LogUniformCandidateSampler", |cx| {
        let range = cx.attr("range_max")?;
        sample(cx, range, &LogUniform { range, log_range: (range as f64).ln_1p() })
    });
    ops.add_prepared("FixedUnigramCandidateSampler", |_| Ok(OnceLock::new()), fixed);
    ops.add("LearnedUnigramCandidateSampler", learned);
    ops.add("ThreadUnsafeUnigramCandidateSampler", learned);
    ops.add("AllCandidateSampler", all);
    ops.add("ComputeAccidentalHits", accidental_hits);
}

/// A distribution over the classes.
trait Classes {
    fn draw(&self, draws: &mut Draws) -> usize;
    fn probability(&self, class: usize) -> f32;
}

struct Uniform(usize);

impl Classes for Uniform {
    fn draw(&self, draws: &mut Draws) -> usize {
        draws.long_below(self.0 as u64) as usize
    }

    fn probability(&self, _: usize) -> f32 {
        (1.0 / self.0 as f64) as f32
    }
}

/// Close to Zipf's law.
struct LogUniform {
    range: usize,
    log_range: f64,
}

impl Classes for LogUniform {
    fn draw(&self, draws: &mut Draws) -> usize {
        ((draws.long_fraction() * self.log_range).exp() as usize - 1) % self.range
    }

    fn probability(&self, class: usize) -> f32 {
        (((class as f64 + 2.0) / (class as f64 + 1.0)).ln() / self.log_range) as f32
    }
}

fn true_classes(cx: &Call) -> Result<(Tensor, [usize; 2])> {
    let ((classes, dims), count) = (cx.shaped("true_classes")?, cx.attr::<usize>("num_true")?);
    ensure!(dims[1] == count, "`true_classes` must have {count} columns, but is {}", classes.shape());
    Ok((classes, dims))
}

/// What one call of a sampler asks for.
struct Request {
    true_classes: Vec<usize>,
    dims: [usize; 2],
    count: usize,
    is_unique: bool,
}

impl Request {
    fn of(cx: &Call, range: usize) -> Result<Self> {
        let ((classes, dims), count, is_unique) =
            (true_classes(cx)?, cx.attr("num_sampled")?, cx.attr::<bool>("unique")?);
        ensure!(!is_unique || count <= range, "{count} distinct classes cannot be drawn from {range}");
        Ok(Self {
            true_classes: positions(classes.as_slice()?, range, "true_classes")?,
            dims,
            count,
            is_unique,
        })
    }

    /// How far TensorFlow moves the generator, which leaves room for rejections.
    fn blocks(&self) -> u64 {
        (self.count as u64).wrapping_mul(512)
    }

    /// The classes drawn, and how often each true class, and each of those, is expected among them.
    fn serve(&self, cx: &Call, classes: &impl Classes, draws: &mut Draws) -> Result<[Tensor; 3]> {
        let (mut drawn, mut seen, mut tries) = (cx.budget.with_room(self.count)?, FxHashSet::default(), 0);
        while drawn.len() < self.count {
            cx.budget.poll()?;
            ensure!(tries < i32::MAX as usize, "{tries} draws gave only {} distinct classes", drawn.len());
            tries += 1;
            drawn.extend(Some(classes.draw(draws)).filter(|&class| !self.is_unique || seen.insert(class)));
        }
        let expected = |&class: &usize| match classes.probability(class) {
            chance if tries == self.count => chance * tries as f32,
            chance => -(tries as f32 * (-chance).ln_1p()).exp_m1(),
        };
        Ok([
            Tensor::vector(drawn.iter().map(|&class| class as i64).collect()),
            Tensor::from_vec(&self.dims, self.true_classes.iter().map(expected).collect())?,
            Tensor::vector(drawn.iter().map(expected).collect()),
        ])
    }
}

fn sample(cx: &mut Call, range: usize, classes: &impl Classes) -> Result<()> {
    let request = Request::of(cx, range)?;
    let results = Draws::of_node(cx, request.blocks(), 0, |draws, _| request.serve(cx, classes, draws))?;
    cx.set_all(results)
}

fn fixed(kept: &OnceLock<Unigrams>, cx: &mut Call) -> Result<()> {
    let unigrams = match kept.get() {
        Some(unigrams) => unigrams,
        None => Unigrams::of(cx).map(|unigrams| kept.get_or_init(|| unigrams))?,
    };
    sample(cx, cx.attr("range_max")?, unigrams)
}

/// Draws in proportion to how often each class was a true one in earlier calls.
fn learned(cx: &mut Call) -> Result<()> {
    const LARGEST_RANGE: usize = 1 << 30;
    let range = cx.attr("range_max")?;
    ensure!(range <= LARGEST_RANGE, "`range_max` must be at most {LARGEST_RANGE}, but is {range}");
    let request = Request::of(cx, range)?;
    let results = Draws::of_node(cx, request.blocks(), range, |draws, tree| {
        let mut counts = Counts::new(tree)?;
        let results = request.serve(cx, &counts, draws)?;
        request.true_classes.iter().for_each(|&class| counts.add(class));
        Ok(results)
    })?;
    cx.set_all(results)
}

fn all(cx: &mut Call) -> Result<()> {
    let request = Request::of(cx, cx.attr("num_sampled")?)?;
    let ones = |dims: &[usize]| Tensor::from_vec(dims, crate::rows::repeated(1f32, dims, cx.budget)?);
    let mut classes = cx.budget.with_room(request.count)?;
    classes.extend(0..request.count as i64);
    let results = [Tensor::vector(classes), ones(&request.dims)?, ones(&[request.count])?];
    cx.set_all(results)
}

/// For each true class that was drawn: its row, its last place among the candidates, and a weight that masks it.
fn accidental_hits(cx: &mut Call) -> Result<()> {
    let (classes, [_, columns]) = true_classes(cx)?;
    let places: FxHashMap<_, _> = cx.ints("sampled_candidates")?.into_iter().zip(0i64..).collect();
    let hits = classes.as_slice::<i64>()?.iter().enumerate();
    let (rows, places): (Vec<_>, Vec<i64>) =
        hits.filter_map(|(at, class)| Some((at / columns, *places.get(class)?))).unzip();
    let weights = Tensor::vector(vec![f32::MIN; rows.len()]);
    cx.set_all([index_vector(DType::I32, rows)?, Tensor::vector(places), weights])
}
