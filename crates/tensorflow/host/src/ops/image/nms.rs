//! Non-maximum suppression: picking boxes by falling score, unless they overlap one already picked.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use itertools::Itertools;
use tensorkiln_error::{Result, ensure};
use tensorkiln_tensor::{DType, Tensor};

use crate::indices::index_vector;
use crate::number::Number;
use crate::rows::repeated;
use crate::{Call, Registry};

pub(super) fn register(ops: &mut Registry) {
    for (suffix, version) in ["", "V2", "V3", "V4", "V5"].into_iter().zip(1..) {
        ops.add(&format!("NonMaxSuppression{suffix}"), move |cx| by_iou(cx, version));
    }
    ops.add("NonMaxSuppressionWithOverlaps", by_overlaps);
    ops.add("CombinedNonMaxSuppression", combined);
}

fn real(cx: &Call, name: &str) -> Result<f32> {
    Ok(f32::load(&cx.input_of_rank(name, 0)?)?[0])
}

fn checked_iou(threshold: f32) -> Result<f32> {
    ensure!((0.0..=1.0).contains(&threshold), "the IOU threshold {threshold} is outside [0, 1]");
    Ok(threshold)
}

/// Of two boxes, each given by any two opposite corners.
fn intersection_over_union(a: &[f32; 4], b: &[f32; 4]) -> f32 {
    let span = |corners: &[f32; 4], axis: usize| {
        (corners[axis].min(corners[axis + 2]), corners[axis].max(corners[axis + 2]))
    };
    let area = |corners: &[f32; 4]| ((corners[2] - corners[0]) * (corners[3] - corners[1])).abs();
    let shared =
        |axis| (span(a, axis).1.min(span(b, axis).1) - span(a, axis).0.max(span(b, axis).0)).max(0.0);
    let intersection = shared(0) * shared(1);
    if intersection > 0.0 { intersection / (area(a) + area(b) - intersection) } else { 0.0 }
}

#[derive(Clone, Copy, PartialEq)]
struct Candidate {
    score: f32,
    index: usize,
    /// How many of the picked boxes have lowered its score already.
    compared: usize,
}

impl Eq for Candidate {}

/// Of equal scores, the first box is the greatest. No score is NaN, since each is above a threshold.
impl Ord for Candidate {
    fn cmp(&self, other: &Self) -> Ordering {
        self.score.partial_cmp(&other.score).unwrap_or(Ordering::Equal).then(other.index.cmp(&self.index))
    }
}

impl PartialOrd for Candidate {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

struct Suppression {
    limit: usize,
    min_score: f32,
    max_overlap: f32,
    /// If positive, overlaps lower scores instead of removing boxes (Bodla et al., "Soft-NMS", 2017).
    sigma: f32,
}

impl Suppression {
    fn pick(
        &self,
        scores: impl Iterator<Item = f32>,
        overlap: impl Fn(usize, usize) -> f32,
    ) -> Vec<Candidate> {
        let candidates = scores.enumerate().filter(|&(_, score)| score > self.min_score);
        let mut queue: BinaryHeap<_> =
            candidates.map(|(index, score)| Candidate { score, index, compared: 0 }).collect();
        let mut picked = Vec::<Candidate>::new();
        while picked.len() < self.limit
            && let Some(next) = queue.pop()
        {
            // Overlapping boxes tend to have near scores, so the latest are compared first.
            let mut overlaps =
                picked[next.compared..].iter().rev().map(|other| overlap(next.index, other.index));
            if self.sigma == 0.0 {
                if !overlaps.any(|overlap| overlap > self.max_overlap) {
                    picked.push(next);
                }
                continue;
            }
            let lowered = overlaps.try_fold(next.score, |score, overlap| {
                Some(score * (-0.5 / self.sigma * overlap * overlap).exp())
                    .filter(|&score| score > self.min_score)
            });
            match lowered {
                Some(score) if score == next.score => picked.push(next),
                Some(score) => queue.push(Candidate { score, compared: picked.len(), ..next }),
                None => {}
            }
        }
        picked
    }
}

fn by_iou(cx: &mut Call, version: u8) -> Result<()> {
    let (boxes, scores) = (cx.input("boxes")?, cx.input_of_rank("scores", 1)?);
    ensure!(
        boxes.dims() == [scores.len(), 4],
        "the boxes {} do not fit the scores {}",
        boxes.shape(),
        scores.shape()
    );
    let suppression = Suppression {
        limit: cx.size("max_output_size")?,
        min_score: if version >= 3 { real(cx, "score_threshold")? } else { f32::MIN },
        max_overlap: checked_iou(if version >= 2 {
            real(cx, "iou_threshold")?
        } else {
            cx.attr("iou_threshold")?
        })?,
        sigma: if version >= 5 { real(cx, "soft_nms_sigma")? } else { 0.0 },
    };
    ensure!(suppression.sigma >= 0.0, "`soft_nms_sigma` must not be negative, but is {}", suppression.sigma);
    let corners = f32::load(&boxes)?;
    let (corners, _) = corners.as_chunks();
    let picked = suppression
        .pick(f32::load(&scores)?.iter().copied(), |a, b| intersection_over_union(&corners[a], &corners[b]));

    let len =
        if version >= 4 && cx.attr("pad_to_max_output_size")? { suppression.limit } else { picked.len() };
    let (mut indices, mut kept_scores) = (repeated(0, &[len], cx.budget)?, repeated(0.0, &[len], cx.budget)?);
    for (slot, candidate) in picked.iter().enumerate() {
        (indices[slot], kept_scores[slot]) = (candidate.index as i32, candidate.score);
    }
    if version >= 4 {
        cx.set_output("valid_outputs", Tensor::scalar(picked.len() as i32))?;
    }
    if version >= 5 {
        cx.set_output("selected_scores", f32::store(kept_scores, scores.dtype(), &[len])?)?;
    }
    cx.set_output("selected_indices", Tensor::vector(indices))
}

fn by_overlaps(cx: &mut Call) -> Result<()> {
    let (overlaps, (scores, [count])) = (cx.input("overlaps")?, cx.shaped("scores")?);
    ensure!(overlaps.dims() == [count, count], "the overlaps {} do not fit {count} scores", overlaps.shape());
    let (min_score, max_overlap) = (real(cx, "score_threshold")?, real(cx, "overlap_threshold")?);
    let (suppression, overlaps) = (
        Suppression { limit: cx.size("max_output_size")?, min_score, max_overlap, sigma: 0.0 },
        overlaps.as_slice::<f32>()?,
    );
    let picked = suppression.pick(scores.as_slice()?.iter().copied(), |a, b| overlaps[a * count + b]);
    cx.output(index_vector(DType::I32, picked.iter().map(|candidate| candidate.index))?)
}

/// Suppresses within each class of each image, and keeps each image's best boxes.
fn combined(cx: &mut Call) -> Result<()> {
    let ((boxes, box_dims), (scores, [batch, count, classes])) = (cx.shaped("boxes")?, cx.shaped("scores")?);
    let shared = box_dims == [batch, count, 1, 4];
    ensure!(
        shared || box_dims == [batch, count, classes, 4],
        "the boxes {} do not fit the scores {}",
        boxes.shape(),
        scores.shape()
    );
    let (limit, mut total) = (cx.size("max_output_size_per_class")?, cx.size("max_total_size")?);
    ensure!(limit > 0 && total > 0, "the limits on the number of boxes must be positive");
    if cx.attr("pad_per_class")? {
        total = total.min(limit.saturating_mul(classes));
    }
    let (min_score, max_overlap) = (real(cx, "score_threshold")?, checked_iou(real(cx, "iou_threshold")?)?);
    let (suppression, clip) =
        (Suppression { limit: limit.min(total), min_score, max_overlap, sigma: 0.0 }, cx.attr("clip_boxes")?);
    let (corners, all_scores) = (boxes.as_slice::<f32>()?.as_chunks::<4>().0, scores.as_slice::<f32>()?);

    let (mut kept_boxes, mut kept_scores) =
        (repeated([0.0; 4], &[batch, total], cx.budget)?, repeated(0.0, &[batch, total], cx.budget)?);
    let (mut kept_classes, mut counts) = (kept_scores.clone(), repeated(0, &[batch], cx.budget)?);
    for (image, scores) in all_scores.chunks((count * classes).max(1)).enumerate() {
        let corners =
            |index, class| &corners[(image * count + index) * box_dims[2] + if shared { 0 } else { class }];
        let picked = (0..classes).flat_map(|class| {
            let overlap = |a, b| intersection_over_union(corners(a, class), corners(b, class));
            let picked = suppression.pick(scores[class..].iter().step_by(classes).copied(), overlap);
            picked.into_iter().map(move |candidate| (candidate, class))
        });
        let best = picked.sorted_by(|a, b| b.0.score.total_cmp(&a.0.score));
        for (slot, (candidate, class)) in (image * total..(image + 1) * total).zip(best) {
            kept_boxes[slot] = corners(candidate.index, class)
                .map(|corner| if clip { corner.clamp(0.0, 1.0) } else { corner });
            (kept_scores[slot], kept_classes[slot]) = (candidate.score, class as f32);
            counts[image] += 1i32;
        }
    }
    cx.set_all([
        Tensor::from_vec(&[batch, total, 4], kept_boxes.into_flattened())?,
        Tensor::from_vec(&[batch, total], kept_scores)?,
        Tensor::from_vec(&[batch, total], kept_classes)?,
        Tensor::vector(counts),
    ])
}
