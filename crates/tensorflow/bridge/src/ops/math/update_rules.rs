//! The optimisers, as the documentation of TensorFlow's training ops defines them.

use super::optimizer::Update;
use crate::formula::Term;

pub(super) struct Optimizer {
    pub name: &'static str,
    /// What comes before the name in its ops' names.
    pub prefixes: &'static [&'static str],
    /// How many of the first inputs are variables.
    pub variables: usize,
    pub rule: fn(&mut Update),
}

const DENSE: &[&str] = &["Apply", "ResourceApply"];
const ALL: &[&str] = &["Apply", "ResourceApply", "SparseApply", "ResourceSparseApply"];

const fn row(
    name: &'static str,
    prefixes: &'static [&str],
    variables: usize,
    rule: fn(&mut Update),
) -> Optimizer {
    Optimizer { name, prefixes, variables, rule }
}

pub(super) const OPTIMIZERS: &[Optimizer] = &[
    row("GradientDescent", DENSE, 1, |u| u["var"] = u["var"] - u["grad"] * u["alpha"]),
    row("ProximalGradientDescent", ALL, 1, |u| proximal_step(u, u["alpha"])),
    row("Momentum", ALL, 2, momentum),
    row("KerasMomentum", &["ResourceApply", "ResourceSparseApply"], 2, keras_momentum),
    row("Adagrad", ALL, 2, adagrad),
    row("AdagradV2", ALL, 2, adagrad),
    row("AdagradDA", ALL, 3, adagrad_dual_averaging),
    row("ProximalAdagrad", ALL, 2, proximal_adagrad),
    row("Adadelta", ALL, 3, adadelta),
    row("RMSProp", ALL, 3, rms_prop),
    row("CenteredRMSProp", ALL, 4, rms_prop),
    row("Adam", DENSE, 3, adam),
    row("AdamWithAmsgrad", &["ResourceApply"], 4, adam),
    row("AdaMax", DENSE, 3, ada_max),
    row("Ftrl", ALL, 3, ftrl),
    row("FtrlV2", ALL, 3, ftrl),
    row("AddSign", DENSE, 2, add_sign),
    row("PowerSign", DENSE, 2, power_sign),
];

/// Moves a running average towards `sample`.
fn average<'s>(u: &mut Update<'_, 's>, slot: &str, sample: Term<'s>, decay: &str) {
    u[slot] = u[slot] + (sample - u[slot]) * (1.0 - u[decay]);
}

/// Moves `x` towards zero by `amount`, but not past it, if the L1 penalty is on.
fn shrink<'s>(u: &Update<'_, 's>, x: Term<'s>, amount: Term<'s>) -> Term<'s> {
    u["l1"].gt(0).select(x.sign() * (x.abs() - amount).max(0), x)
}

fn proximal_step<'s>(u: &mut Update<'_, 's>, rate: Term<'s>) {
    u["var"] = shrink(u, u["var"] - u["grad"] * rate, rate * u["l1"]) / (1.0 + u["l2"] * rate);
}

fn is_nesterov(u: &Update) -> bool {
    u.flag("use_nesterov") == Some(true)
}

fn momentum(u: &mut Update) {
    u["accum"] = u["accum"] * u["momentum"] + u["grad"];
    let direction = if is_nesterov(u) { u["accum"] * u["momentum"] + u["grad"] } else { u["accum"] };
    u["var"] = u["var"] - direction * u["lr"];
}

fn keras_momentum(u: &mut Update) {
    let push = u["grad"] * u["lr"];
    u["accum"] = u["accum"] * u["momentum"] - push;
    u["var"] = u["var"] + if is_nesterov(u) { u["accum"] * u["momentum"] - push } else { u["accum"] };
}

fn adagrad(u: &mut Update) {
    if u.flag("update_slots") == Some(true) {
        u["accum"] = u["accum"] + u["grad"].square();
    }
    let size = if u.has("epsilon") { u["accum"].sqrt() + u["epsilon"] } else { u["accum"].sqrt() };
    u["var"] = u["var"] - u["grad"] * u["lr"] / size;
}

fn adagrad_dual_averaging(u: &mut Update) {
    let sum = u["gradient_accumulator"] + u["grad"];
    let squares = u["gradient_squared_accumulator"] + u["grad"].square();
    (u["gradient_accumulator"], u["gradient_squared_accumulator"]) = (sum, squares);
    let (steps, rate) = (u["global_step"], u["lr"]);
    u["var"] = -rate * shrink(u, sum, steps * u["l1"]) / (u["l2"] * steps * rate + squares.sqrt());
}

fn proximal_adagrad(u: &mut Update) {
    u["accum"] = u["accum"] + u["grad"].square();
    proximal_step(u, u["lr"] * u["accum"].rsqrt());
}

fn adadelta(u: &mut Update) {
    average(u, "accum", u["grad"].square(), "rho");
    let step = (u["accum_update"] + u["epsilon"]).sqrt() * (u["accum"] + u["epsilon"]).rsqrt() * u["grad"];
    average(u, "accum_update", step.square(), "rho");
    u["var"] = u["var"] - step * u["lr"];
}

fn rms_prop(u: &mut Update) {
    average(u, "ms", u["grad"].square(), "rho");
    let mut variance = u["ms"];
    if u.has("mg") {
        average(u, "mg", u["grad"], "rho");
        variance = variance - u["mg"].square();
    }
    u["mom"] = u["mom"] * u["momentum"] + u["grad"] * u["lr"] / (variance + u["epsilon"]).sqrt();
    u["var"] = u["var"] - u["mom"];
}

fn adam(u: &mut Update) {
    average(u, "m", u["grad"], "beta1");
    average(u, "v", u["grad"].square(), "beta2");
    let mut variance = u["v"];
    if u.has("vhat") {
        variance = variance.max(u["vhat"]);
        u["vhat"] = variance;
    }
    let rate = u["lr"] * (1.0 - u["beta2_power"]).sqrt() / (1.0 - u["beta1_power"]);
    let direction =
        if is_nesterov(u) { u["grad"] * (1.0 - u["beta1"]) + u["beta1"] * u["m"] } else { u["m"] };
    u["var"] = u["var"] - direction * rate / (variance.sqrt() + u["epsilon"]);
}

fn ada_max(u: &mut Update) {
    average(u, "m", u["grad"], "beta1");
    u["v"] = (u["beta2"] * u["v"]).max(u["grad"].abs());
    u["var"] = u["var"] - u["lr"] / (1.0 - u["beta1_power"]) * (u["m"] / (u["v"] + u["epsilon"]));
}

/// Follow the regularised leader (McMahan et al., 2013).
fn ftrl(u: &mut Update) {
    let (var, rate, old) = (u["var"], u["lr"], u["accum"]);
    u["accum"] = old + u["grad"].square();
    let mut gradient =
        if u.has("l2_shrinkage") { u["grad"] + 2.0 * u["l2_shrinkage"] * var } else { u["grad"] };
    let [before, mut after] = [old, u["accum"]].map(|squares| squares.pow(-u["lr_power"]));
    let (mut growth, mut l1, mut l2) = (after - before, u["l1"], u["l2"]);
    if u.flag("multiply_linear_by_lr") == Some(true) {
        [gradient, l1, l2] = [gradient, l1, l2].map(|term| term * rate);
    } else {
        [growth, after] = [growth, after].map(|term| term / rate);
    }
    let linear = u["linear"] + gradient - growth * var;
    u["linear"] = linear;
    u["var"] = linear.abs().gt(l1).select((l1 * linear.sign() - linear) / (after + 2.0 * l2), 0);
}

/// Updates the average gradient, and weighs whether the new one has its sign.
fn agreement<'s>(u: &mut Update<'_, 's>) -> Term<'s> {
    u["m"] = u["m"] * u["beta"] + u["grad"] * (1.0 - u["beta"]);
    u["sign_decay"] * u["grad"].sign() * u["m"].sign()
}

fn add_sign(u: &mut Update) {
    let boost = agreement(u) + u["alpha"];
    u["var"] = u["var"] - u["lr"] * boost * u["grad"];
}

fn power_sign(u: &mut Update) {
    let boost = (agreement(u) * u["logbase"]).exp();
    u["var"] = u["var"] - u["lr"] * boost * u["grad"];
}
