//! The page. It has no script and fetches nothing, and `html!` escapes every name.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use tensorkiln::unstable::arrays::TensorExt;
use tensorkiln::unstable::reports::{Cut, Listing, Row, Section, StepReport, Unit, Version};
use tensorkiln::{Device, Error, Tensor};

use super::charts;
use crate::print::{byte_count, counted, scaled};
use crate::timing::{Measurement, Timing};

/// More steps on the host than this, in a row, start out folded away.
const SHOWN_ON_HOST: usize = 4;

pub struct Page<'a> {
    pub model: String,
    pub signature: Option<&'a str>,
    pub device: Device,
    pub inputs: &'a [(String, Tensor)],
    pub outputs: &'a [(String, Tensor)],
    pub failure: Option<&'a Error>,
    pub measurement: Option<&'a Measurement>,
    pub units: &'a [Unit],
}

impl Page<'_> {
    pub fn render(&self) -> Markup {
        let totals = Totals::of(self.units);
        let timings =
            self.measurement.iter().flat_map(|it| &it.steps).map(|it| (Arc::as_ptr(&it.step), it)).collect();
        let mut plan =
            Plan { timings, call: self.measurement.map(|it| it.call), totals: &totals, clusters: 0 };
        let tensors = |tensors: &[(String, Tensor)]| {
            html! {
                @for (name, tensor) in tensors { span { (name) " " code { (tensor.label()) } } }
            }
        };
        let figure = |value: String, label: &str| html! { li { b { (value) } " " (label) } };
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                    title { (self.model) " · Tensorkiln" }
                    style { (PreEscaped(include_str!("page.css"))) }
                }
                body {
                    header {
                        p.brand { "Tensorkiln " (env!("CARGO_PKG_VERSION")) " on " (self.device) }
                        h1 { (self.model) }
                        dl {
                            @if let Some(signature) = self.signature { dt { "Signature" } dd { (signature) } }
                            @if !self.inputs.is_empty() { dt { "Inputs" } dd { (tensors(self.inputs)) } }
                            @if !self.outputs.is_empty() { dt { "Outputs" } dd { (tensors(self.outputs)) } }
                        }
                        ul.figures {
                            (figure(totals.nodes.to_string(), "nodes"))
                            (figure(totals.clusters.to_string(), if totals.clusters == 1 { "cluster" } else { "clusters" }))
                            (figure(totals.on_host.to_string(), "on the host"))
                            (figure(totals.kernels.to_string(), if totals.kernels == 1 { "kernel" } else { "kernels" }))
                            (figure(byte_count(totals.arena_bytes), "arena"))
                            @if let Some(it) = self.measurement {
                                @let in_kernels: Duration = it.kernels().map(Timing::total).sum();
                                (figure(format!("{:.1?}", it.call), &format!("a call, {in_kernels:.1?} in kernels")))
                            }
                        }
                        @if let Some(error) = self.failure {
                            .failure { "The call on zeros failed, so this is only the plan up to there." pre { (error) } }
                        }
                    }
                    main { (plan.units(self.units)) }
                    footer {
                        "A cluster is a group of nodes that are compiled together, and a kernel is a piece of its code. "
                        @if self.measurement.is_none() { "Give inputs to see times." }
                        @else { "Times are medians, and include the cost of measuring them." }
                    }
                }
            }
        }
    }
}

#[derive(Default)]
struct Totals {
    nodes: usize,
    clusters: usize,
    on_host: usize,
    kernels: usize,
    /// The most that one cluster needs, since they share it.
    arena_bytes: usize,
}

impl Totals {
    fn of(units: &[Unit]) -> Self {
        let (mut totals, mut pending) = (Self::default(), Vec::from_iter(units));
        while let Some(unit) = pending.pop() {
            match unit {
                Unit::Cluster { nodes, versions, .. } => {
                    let listings = || versions.iter().filter_map(|version| version.listing.as_deref());
                    totals.nodes += nodes.len();
                    totals.clusters += 1;
                    totals.kernels += listings().map(kernel_count).max().unwrap_or(0);
                    totals.arena_bytes =
                        listings().map(|it| it.arena_bytes).fold(totals.arena_bytes, usize::max);
                }
                Unit::OnHost(..) | Unit::Control(..) => {
                    (totals.nodes, totals.on_host) = (totals.nodes + 1, totals.on_host + 1)
                }
                Unit::Placed(_) => {}
            }
            if let Unit::Control(_, sections) | Unit::Placed(sections) = unit {
                pending.extend(sections.iter().flat_map(|section| &section.units));
            }
        }
        totals
    }
}

/// Renders units in the order in which they run.
struct Plan<'a> {
    timings: HashMap<*const StepReport, &'a Timing>,
    call: Option<Duration>,
    totals: &'a Totals,
    /// How many have been rendered.
    clusters: usize,
}

impl Plan<'_> {
    fn units(&mut self, units: &[Unit]) -> Markup {
        let groups = units.chunk_by(|a, b| matches!((a, b), (Unit::OnHost(..), Unit::OnHost(..))));
        html! {
            @for group in groups {
                @match &group[0] {
                    Unit::Cluster { nodes, cuts, versions } => (self.cluster(nodes, cuts, versions)),
                    Unit::OnHost(..) => (self.on_host(group)),
                    Unit::Control(cut, sections) => details.unit.host open {
                        summary { h2 { "On the executor" } (reason(cut)) }
                        (self.sections(sections))
                    },
                    Unit::Placed(sections) => (self.sections(sections)),
                }
            }
        }
    }

    fn sections(&mut self, sections: &[Section]) -> Markup {
        html! { @for it in sections { section { h3 { (it.title) } (self.units(&it.units)) } } }
    }

    fn cluster(&mut self, nodes: &[String], cuts: &[Cut], versions: &[Version]) -> Markup {
        self.clusters += 1;
        let anchor = format!("c{}", self.clusters);
        let time_of = |version: &Version| {
            version.listing.as_ref().map(|it| it.rows.iter().map(|row| self.time(row)).sum::<Duration>())
        };
        let time: Duration = versions.iter().filter_map(time_of).sum();
        let shown = versions.iter().rev().max_by_key(|version| time_of(version));
        let listing = shown.and_then(|version| version.listing.as_deref());
        let kernels = listing.map_or(0, kernel_count);
        let is_major = match self.call {
            _ if self.totals.clusters == 1 => true,
            Some(call) => time > call / 5,
            None => kernels > self.totals.kernels / 5,
        };
        let in_kernels: HashSet<_> = listing
            .iter()
            .flat_map(|it| &it.rows)
            .flat_map(|row| &row.step.nodes)
            .map(|node| &**node)
            .collect();
        let others = nodes.iter().filter(|node| !in_kernels.contains(node.as_str())).cloned().collect_vec();
        html! {
            details.unit open[is_major] {
                summary {
                    h2 { "Cluster " (self.clusters) }
                    span.facts {
                        (counted(nodes.len(), "node"))
                        @match (shown, listing) {
                            (_, Some(_)) => { " in " (counted(kernels, "kernel")) }
                            (Some(version), _) if version.has_code => ", not compiled for the CPU",
                            (Some(_), _) => ", no code needed",
                            (None, _) => ", not reached",
                        }
                        @if !time.is_zero() { ", " (format!("{time:.1?}")) }
                    }
                    @for cut in cuts { (reason(cut)) }
                }
                @if let Some(inputs) = shown.map(|version| &version.inputs).filter(|inputs| !inputs.is_empty()) {
                    p.takes {
                        "Takes " @for input in inputs { code { (input) } " " }
                        @if versions.len() > 1 { "in this one of its " (versions.len()) " versions" }
                    }
                }
                @if let Some(listing) = listing { (self.program(listing, &anchor)) }
                @if !others.is_empty() {
                    details.others open[listing.is_none()] {
                        summary {
                            (counted(others.len(), "node"))
                            @if listing.is_some() { " in no kernel: weights, views, control flow, or folded away" }
                        }
                        (names(&others))
                    }
                }
            }
        }
    }

    fn program(&self, listing: &Listing, anchor: &str) -> Markup {
        let times = self.call.map(|_| listing.rows.iter().map(|row| self.time(row)).collect_vec());
        let amount = |amount: usize, unit| html! { td.number { @if amount > 0 { (scaled(amount, unit)) } } };
        html! {
            @if listing.rows.len() > 1 { (charts::work(listing, anchor, times.as_deref())) }
            (charts::memory(listing, anchor))
            table {
                thead { tr {
                    th {} th { "Kernel" } th { "Shapes and operations" } th { "TensorFlow nodes" }
                    th.number { "Work" } th.number { "Data" }
                    @if self.call.is_some() { th.number { "Time" } th.number { "Share" } }
                } }
                tbody {
                    @for (number, row) in (1..).zip(&listing.rows) {
                        @let continues = number > 1 && listing.rows[number - 2].step.nodes == row.step.nodes;
                        tr #{ (anchor) "-" (number) } .continued[continues] {
                            td.number.faint { (number) }
                            td.kind { span.faint { ("│ ".repeat(row.depth)) } i.(charts::colour(row)) {} (row.step.kind) }
                            td { @for stage in &row.step.stages { code.stage { (stage) } } }
                            td { @if !continues { (fused_nodes(&row.step.nodes)) } }
                            (amount(row.step.flops, "FLOP")) (amount(row.step.bytes, "B"))
                            @if let Some(call) = self.call { (self.time_cells(row, call)) }
                        }
                    }
                }
            }
        }
    }

    fn time_cells(&self, row: &Row, call: Duration) -> Markup {
        let Some(timing) = self.timing(row) else { return html! { td {} td {} } };
        html! {
            td.number {
                (format!("{:.1?}", timing.total()))
                @if timing.runs != 1.0 { br; span.faint { (format!("{:.0} runs", timing.runs)) } }
            }
            td.number { (format!("{:.1}%", 100.0 * timing.total().div_duration_f64(call))) }
        }
    }

    fn timing(&self, row: &Row) -> Option<&Timing> {
        self.timings.get(&Arc::as_ptr(&row.step)).copied()
    }

    fn time(&self, row: &Row) -> Duration {
        self.timing(row).map(Timing::total).unwrap_or_default()
    }

    fn on_host(&self, units: &[Unit]) -> Markup {
        let steps = units.iter().filter_map(|unit| match unit {
            Unit::OnHost(cut, report) => Some((cut, report)),
            _ => None,
        });
        let timings =
            steps.clone().filter_map(|(_, report)| self.timings.get(&Arc::as_ptr(report.as_ref()?)));
        let time: Duration = timings.map(|timing| timing.total()).sum();
        html! {
            details.unit.host open[units.len() <= SHOWN_ON_HOST] {
                summary {
                    h2 { "On the host" }
                    span.facts {
                        (ops(steps.clone().map(|(cut, _)| cut.node.as_str())))
                        @if !time.is_zero() { ", " (format!("{time:.1?}")) }
                    }
                }
                @for (cut, _) in steps { (reason(cut)) }
            }
        }
    }
}

fn kernel_count(listing: &Listing) -> usize {
    listing.rows.iter().filter(|row| row.is_kernel).count()
}

fn reason(Cut { node, reason }: &Cut) -> Markup {
    html! { span.cut { "Cut at " code { (node) } ": " (reason) "." } }
}

/// The nodes' ops and the first one's name, which open to all the names.
fn fused_nodes(nodes: &[Arc<str>]) -> Markup {
    html! {
        @if let Some(first) = nodes.first() {
            details { summary { (ops(nodes.iter().map(|node| &**node))) span.first { @for part in name_and_op(first).0.split_inclusive('/') { (part) wbr; } } } (names(nodes)) }
        }
    }
}

fn names(nodes: &[impl AsRef<str>]) -> Markup {
    html! { ul.names { @for node in nodes { li { (node.as_ref()) } } } }
}

/// Such as `Conv2D ×2, Relu`.
fn ops<'a>(nodes: impl IntoIterator<Item = &'a str>) -> String {
    let ops = nodes.into_iter().map(|node| name_and_op(node).1).collect_vec();
    let counts = ops.iter().counts();
    ops.iter()
        .unique()
        .map(|op| if counts[op] > 1 { format!("{op} ×{}", counts[op]) } else { op.to_string() })
        .join(", ")
}

fn name_and_op(node: &str) -> (&str, &str) {
    node.strip_suffix(')').and_then(|node| node.rsplit_once(" (")).unwrap_or((node, ""))
}
