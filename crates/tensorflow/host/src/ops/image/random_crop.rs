//! Choosing a random part of an image that shows enough of some object, as Inception's training does. The arithmetic
//! is in `f32`, so that a seed gives TensorFlow's crop.

use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_tensor::Tensor;

use crate::draws::Draws;
use crate::indices::positions;
use crate::{Call, Registry};

pub(super) fn register(ops: &mut Registry) {
    ops.add("SampleDistortedBoundingBox", |cx| sample(cx, cx.attr("min_object_covered")?, false));
    ops.add("SampleDistortedBoundingBoxV2", |cx| sample(cx, cx.scalar("min_object_covered")?, false));
    ops.add("StatelessSampleDistortedBoundingBox", |cx| sample(cx, cx.scalar("min_object_covered")?, true));
}

/// Top, left, bottom and right.
#[derive(Clone, Copy)]
struct Rectangle([i64; 4]);

impl Rectangle {
    fn area(self) -> f32 {
        let [top, left, bottom, right] = self.0;
        ((bottom - top) * (right - left)) as f32
    }

    fn share_within(self, crop: Self) -> f32 {
        let common = |k: usize| (self.0[k + 2].min(crop.0[k + 2]) - self.0[k].max(crop.0[k])).max(0);
        (common(0) * common(1)) as f32 / self.area()
    }
}

/// A crop whose width is `aspect` times its height, and whose area is within bounds, if rounding allows one.
fn propose(
    draws: &mut Draws,
    [rows, columns]: [i64; 2],
    [least, most]: [f32; 2],
    aspect: f32,
) -> Option<Rectangle> {
    if rows == 0 || columns == 0 || least > most || aspect.is_nan() {
        return None;
    }
    let rounded = |x: f32| i64::from(x.round_ties_even() as i32);
    let width_for = |height: i64| rounded(height as f32 * aspect);
    let area_for = |height: i64| (height * width_for(height)) as f32;
    let [shortest, mut tallest] = [least, most].map(|area| rounded((area / aspect).sqrt()));
    if width_for(tallest) > columns {
        tallest = ((columns as f64 + 0.5 - 1e-7) / f64::from(aspect)) as i64;
        tallest -= i64::from(width_for(tallest) > columns);
    }
    let mut up_to = |limit: i64| if limit > 0 { draws.below(limit as u32).into() } else { 0 };
    let tallest = tallest.min(rows);
    let mut height = if shortest < tallest { shortest + up_to(tallest - shortest + 1) } else { tallest };
    height += i64::from(area_for(height) < least);
    height -= i64::from(area_for(height) > most);
    let width = width_for(height);
    let fits = (least..=most).contains(&area_for(height))
        && (1..=rows).contains(&height)
        && (1..=columns).contains(&width);
    fits.then(|| {
        let (top, left) = (up_to(rows - height), up_to(columns - width));
        Rectangle([top, left, top + height, left + width])
    })
}

fn range_attr(cx: &Call, name: &str, limit: f32) -> Result<[f32; 2]> {
    match cx.attr::<Vec<f32>>(name)?[..] {
        [low, high] if [low, high].iter().all(|&end| end > 0.0 && end <= limit) => Ok([low, high]),
        ref given => Err(invalid!("`{name}` must be two numbers in (0, {limit}], but is {given:?}")),
    }
}

fn objects(cx: &Call, size @ [rows, columns]: [i64; 2]) -> Result<Vec<Rectangle>> {
    let (boxes, [_, _, sides]) = cx.shaped("bounding_boxes")?;
    ensure!(sides == 4, "a box must have 4 coordinates, not {sides}");
    let coordinates = boxes.as_slice::<f32>()?;
    if let Some(outside) = coordinates.iter().find(|at| !(0.0..=1.0).contains(*at)) {
        return Err(invalid!("`bounding_boxes` holds {outside}, which is outside [0, 1]"));
    }
    if coordinates.is_empty() {
        ensure!(
            cx.attr("use_image_if_no_bounding_boxes")?,
            "there is no box, and `use_image_if_no_bounding_boxes` is not set"
        );
        return Ok(vec![Rectangle([0, 0, rows, columns])]);
    }
    let in_pixels =
        |sides: &[f32]| Rectangle(std::array::from_fn(|k| (sides[k] * size[k % 2] as f32) as i64));
    Ok(coordinates.chunks(4).map(in_pixels).filter(|object| object.area() >= 1.0).collect())
}

/// Gives the whole image if no attempt succeeds.
fn sample(cx: &mut Call, least_share: f32, is_stateless: bool) -> Result<()> {
    let (given, dtype) = (cx.ints("image_size")?, cx.attr("T")?);
    ensure!(given.len() == 3, "`image_size` must be 3 numbers, but is {given:?}");
    ensure!(least_share >= 0.0, "`min_object_covered` must not be negative, but is {least_share}");
    positions(&given[..2], i32::MAX as usize, "image_size")?;
    let (size @ [rows, columns], attempts) = ([given[0], given[1]], cx.attr::<usize>("max_attempts")?);
    ensure!(attempts > 0, "`max_attempts` must be positive");
    let areas = range_attr(cx, "area_range", 1.0)?.map(|share| share * columns as f32 * rows as f32);
    let ([narrowest, widest], objects) =
        (range_attr(cx, "aspect_ratio_range", f32::INFINITY)?, objects(cx, size)?);
    let search = |draws: &mut Draws| {
        for _ in 0..attempts {
            cx.budget.poll()?;
            let aspect = draws.fraction() * (widest - narrowest) + narrowest;
            if let Some(crop) = propose(draws, size, areas, aspect)
                && objects.iter().any(|object| object.share_within(crop) >= least_share)
            {
                return Ok(crop);
            }
        }
        Ok(Rectangle([0, 0, rows, columns]))
    };
    let Rectangle(sides @ [top, left, bottom, right]) = match is_stateless {
        true => search(&mut Draws::from_seed(cx)?)?,
        false => Draws::of_node(cx, attempts as u64, 0, |draws, _| search(draws))?,
    };
    cx.set_all([
        Tensor::from_i64s(dtype, &[3], &[top, left, 0])?,
        Tensor::from_i64s(dtype, &[3], &[bottom - top, right - left, -1])?,
        Tensor::from_vec(&[1, 1, 4], (0..4).map(|k| sides[k] as f32 / size[k % 2] as f32).collect())?,
    ])
}
