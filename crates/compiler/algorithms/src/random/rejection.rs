//! Gamma, Poisson and binomial samples. `number` is the sample's, and picks its stretch of the generator.

use libm::lgamma;

use super::Philox;
use super::normal::Real;

const BLOCKS_PER_SAMPLE: u64 = 256;

/// From this mean on, counting events one by one is slower than rejection.
const LARGE_MEAN: f64 = 10.0;

/// Beyond this a count has no exact `f64`, and the tests of rejection lose their meaning.
const HUGE_MEAN: f64 = 1e18;

/// Single samples, the last of each block first.
struct Draws {
    philox: Philox,
    spare_uniform: Option<f64>,
    spare_normal: Option<f64>,
}

impl Draws {
    fn new(philox: Philox, skipped: u64) -> Self {
        Self { philox: philox.skipped(skipped), spare_uniform: None, spare_normal: None }
    }

    fn uniform(&mut self) -> f64 {
        draw(&mut self.spare_uniform, || f64::uniforms(&mut self.philox))
    }

    fn normal(&mut self) -> f64 {
        draw(&mut self.spare_normal, || f64::normals(&mut self.philox))
    }
}

fn draw(spare: &mut Option<f64>, block: impl FnOnce() -> [f64; 2]) -> f64 {
    spare.take().unwrap_or_else(|| {
        let [first, second] = block();
        *spare = Some(first);
        second
    })
}

/// Marsaglia and Tsang, "A simple method for generating gamma variables".
pub fn gamma([alpha]: [f64; 1], philox: Philox, number: u64) -> f64 {
    let mut draws = Draws::new(philox, number * BLOCKS_PER_SAMPLE);
    if alpha == 1.0 {
        return -(-draws.uniform()).ln_1p();
    }
    if alpha < 0.0 || alpha.is_nan() {
        return f64::NAN;
    }
    let d = alpha + if alpha < 1.0 { 2.0 / 3.0 } else { -1.0 / 3.0 };
    let c = 1.0 / 3.0 / d.sqrt();
    loop {
        let x = draws.normal();
        let v = (1.0 + c * x).powi(3);
        if v > 0.0 {
            let u = draws.uniform();
            if u < 1.0 - 0.0331 * x.powi(4) || u.ln() < 0.5 * x * x + d * (1.0 - v + v.ln()) {
                return d * v * if alpha < 1.0 { draws.uniform().powf(alpha.recip()) } else { 1.0 };
            }
        }
    }
}

/// Knuth's product of uniforms, or Hörmann's transformed rejection (PTRS).
pub fn poisson([rate]: [f64; 1], philox: Philox, number: u64) -> f64 {
    let mut draws = Draws::new(philox, number * BLOCKS_PER_SAMPLE);
    if rate < LARGE_MEAN {
        let (floor, mut product, mut events) = ((-rate).exp(), draws.uniform(), 0.0);
        while product > floor {
            product *= draws.uniform();
            events += 1.0;
        }
        return events;
    }
    if rate > HUGE_MEAN || rate.is_nan() {
        return rate;
    }
    let b = 0.931 + 2.53 * rate.sqrt();
    let hat = Hat { a: 0.02483 * b - 0.059, b, c: rate + 0.43, squeeze: 0.9277 - 3.6224 / (b - 2.0) };
    let scale = 1.1239 + 1.1328 / (b - 3.4);
    hat.sample(&mut draws, |k, height| (height * scale).ln() <= k * rate.ln() - rate - lgamma(k + 1.0))
}

/// A sum of geometric waiting times, or Hörmann's transformed rejection (BTRS).
pub fn binomial([trials, p]: [f64; 2], philox: Philox, number: u64) -> f64 {
    const BLOCKS_PER_SMALL_SAMPLE: u64 = 42;
    if trials <= 0.0 || p <= 0.0 {
        return 0.0;
    }
    if p > 0.5 {
        return trials - binomial([trials, 1.0 - p], philox, number);
    }
    let mean = trials * p;
    if mean < LARGE_MEAN {
        let mut draws = Draws::new(philox, number * BLOCKS_PER_SMALL_SAMPLE);
        let (mut waited, mut successes) = (0.0, -1.0);
        while waited <= trials {
            waited += (draws.uniform().ln() / (-p).ln_1p()).ceil();
            successes += 1.0;
        }
        return successes;
    }
    if mean > HUGE_MEAN || mean.is_nan() {
        return mean;
    }
    let deviation = (mean * (1.0 - p)).sqrt();
    let b = 1.15 + 2.53 * deviation;
    let hat = Hat { a: 0.0248 * b + 0.01 * p - 0.0873, b, c: mean + 0.5, squeeze: 0.92 - 4.2 / b };
    let (scale, mode) = ((2.83 + 5.1 / b) * deviation, ((trials + 1.0) * p).floor());
    let log_mass = |k: f64| k * (p / (1.0 - p)).ln() - lgamma(k + 1.0) - lgamma(trials - k + 1.0);
    let mut draws = Draws::new(philox, number * BLOCKS_PER_SAMPLE);
    hat.sample(&mut draws, |k, height| k <= trials && (height * scale).ln() <= log_mass(k) - log_mass(mode))
}

/// The curve above a distribution that transformed rejection draws from, with the names of Hörmann's papers.
struct Hat {
    a: f64,
    b: f64,
    c: f64,
    /// Near the middle, a draw below this is always accepted.
    squeeze: f64,
}

impl Hat {
    /// `accepts` takes a candidate and a random height under the curve there.
    fn sample(&self, draws: &mut Draws, accepts: impl Fn(f64, f64) -> bool) -> f64 {
        loop {
            let (u, v) = (draws.uniform() - 0.5, draws.uniform());
            let edge = 0.5 - u.abs();
            let k = ((2.0 * self.a / edge + self.b) * u + self.c).floor();
            if (edge >= 0.07 && v <= self.squeeze)
                || (k >= 0.0 && accepts(k, v / (self.a / (edge * edge) + self.b)))
            {
                return k;
            }
        }
    }
}
