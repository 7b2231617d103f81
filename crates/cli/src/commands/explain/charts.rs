//! The charts of one program. They share an axis, along which its steps run.

use std::ops::Range;
use std::time::Duration;

use maud::{Markup, html};
use tensorkiln::unstable::reports::{Listing, Row};

use crate::print::{byte_count, counted, scaled};

/// The class that gives a kind of step its colour.
pub fn colour(row: &Row) -> &'static str {
    match row.step.kind {
        "conv" | "matmul" => "product",
        "pipeline" => "pipeline",
        "loop" | "bands" => "fused",
        _ => "other",
    }
}

/// A bar for each step: its time if that was measured, and else its arithmetic.
pub fn work(listing: &Listing, anchor: &str, times: Option<&[Duration]>) -> Markup {
    let (title, amounts, label): (_, Vec<_>, fn(f64) -> String) = match times {
        Some(times) => ("Time", times.iter().map(Duration::as_secs_f64).collect(), |seconds| {
            format!("{:.1?}", Duration::from_secs_f64(seconds))
        }),
        None => ("Arithmetic", listing.rows.iter().map(|row| row.step.flops as f64).collect(), |flops| {
            scaled(flops as usize, "FLOP")
        }),
    };
    let most = amounts.iter().copied().fold(0.0, f64::max);
    let bars = amounts.iter().enumerate().filter(|&(_, &amount)| amount > 0.0).map(|(step, &amount)| {
        let note = format!("{} {}: {}", listing.rows[step].step.kind, step + 1, label(amount));
        block(listing, anchor, step..step + 1, 0.0..amount / most, &note)
    });
    chart(listing, "work", &format!("{title} of each kernel"), &label(most), bars)
}

/// A block for each temporary: as wide as it lives, and as high as it is large.
pub fn memory(listing: &Listing, anchor: &str) -> Markup {
    let part = |bytes: usize| bytes as f64 / listing.arena_bytes as f64;
    let blocks = listing.temporaries.iter().map(|temporary| {
        let (bytes, first, last) = (&temporary.bytes, *temporary.steps.start(), *temporary.steps.end());
        let note = format!("{} at offset {}, from {first} to {last}", byte_count(bytes.len()), bytes.start);
        block(listing, anchor, first - 1..last, part(bytes.start)..part(bytes.end), &note)
    });
    let total = byte_count(listing.temporaries.iter().map(|temporary| temporary.bytes.len()).sum());
    let title =
        format!("Memory plan: {} in one arena, {total} in all", counted(listing.temporaries.len(), "buffer"));
    chart(listing, "memory", &title, &byte_count(listing.arena_bytes), blocks)
}

/// Nothing, if there are no blocks.
fn chart(
    listing: &Listing,
    class: &str,
    title: &str,
    top: &str,
    blocks: impl Iterator<Item = Markup>,
) -> Markup {
    let mut blocks = blocks.peekable();
    html! {
        @if blocks.peek().is_some() {
            figure.(class) {
                figcaption { (title) }
                .scale { span { (top) } span { "0" } }
                svg viewBox={ "0 0 " (listing.rows.len()) " 100" } preserveAspectRatio="none" {
                    @for block in blocks { (block) }
                }
                .axis { span { "1" } span { "kernels, in order" } span { (listing.rows.len()) } }
            }
        }
    }
}

/// It has the colour of its first step, and links to that step's row. `height` is within 0 to 1.
fn block(listing: &Listing, anchor: &str, steps: Range<usize>, height: Range<f64>, note: &str) -> Markup {
    let percent = |part: f64| format!("{:.2}", 100.0 * part);
    html! {
        a href={ "#" (anchor) "-" (steps.start + 1) } {
            rect.(colour(&listing.rows[steps.start])) x=(steps.start) width=(steps.len())
                y=(percent(1.0 - height.end)) height=(percent(height.end - height.start)) { title { (note) } }
        }
    }
}
