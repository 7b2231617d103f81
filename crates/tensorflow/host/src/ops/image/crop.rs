//! `CropAndResize` and its gradients.

use std::iter::zip;

use itertools::Itertools;
use tensorkiln_error::{Result, ensure};
use tensorkiln_tensor::{Tensor, element_count};

use crate::indices::positions;
use crate::number::Number;
use crate::rows::repeated;
use crate::{Call, Registry};

pub(super) fn register(ops: &mut Registry) {
    ops.add("CropAndResize", crop_and_resize);
    ops.add("CropAndResizeGradImage", image_gradient);
    ops.add("CropAndResizeGradBoxes", boxes_gradient);
}

/// Where one row or column of a crop lies in the image.
#[derive(Clone, Copy)]
struct Sample {
    /// Its position in the crop.
    at: usize,
    /// The pixels on either side, and how far it is from the first to the second.
    sides: [usize; 2],
    fraction: f32,
}

struct Crops {
    boxes: Vec<([f32; 4], usize)>,
    image: [usize; 4],
    size: [usize; 2],
    nearest: bool,
}

impl Crops {
    fn new(cx: &Call, image: [usize; 4], size: [usize; 2]) -> Result<Self> {
        ensure!(
            !image[1..3].contains(&0) && !size.contains(&0),
            "images of shape {image:?} have no crops of size {size:?}"
        );
        element_count(&image)?;
        let (boxes, owners) = (cx.input("boxes")?, cx.input("box_ind")?);
        let fitting = owners.rank() == 1 && boxes.dims() == [owners.len(), 4];
        ensure!(
            fitting,
            "the boxes {} and their indices {} must be [n, 4] and [n]",
            boxes.shape(),
            owners.shape()
        );
        let corners = boxes.as_slice::<f32>()?;
        ensure!(corners.iter().all(|corner| corner.is_finite()), "the boxes must be finite");
        let boxes =
            zip(corners.as_chunks().0.iter().copied(), positions(&owners.to_i64s()?, image[0], "box_ind")?);
        Ok(Self { boxes: boxes.collect(), image, size, nearest: cx.attr::<&str>("method")? == "nearest" })
    }

    /// For the gradients, which are given in the shape of the crops.
    fn of_gradient(cx: &Call, image: [usize; 4]) -> Result<(Self, Tensor)> {
        let (grads, [_, height, width, _]) = cx.shaped("grads")?;
        let crops = Self::new(cx, image, [height, width])?;
        ensure!(
            grads.dims() == crops.dims(),
            "the gradients {} must have the shape {:?}",
            grads.shape(),
            crops.dims()
        );
        Ok((crops, grads))
    }

    fn dims(&self) -> [usize; 4] {
        [self.boxes.len(), self.size[0], self.size[1], self.image[3]]
    }

    /// The rows (axis 0) or columns (axis 1) of a crop that fall inside the image.
    fn samples(&self, corners: &[f32; 4], axis: usize) -> Vec<Sample> {
        let (start, end, count, last) =
            (corners[axis], corners[axis + 2], self.size[axis], self.image[axis + 1] - 1);
        let step = (end - start) * last as f32 / (count - 1) as f32;
        let samples = (0..count).filter_map(|at| {
            let exact = if count > 1 {
                start * last as f32 + at as f32 * step
            } else {
                0.5 * (start + end) * last as f32
            };
            let source = if self.nearest { exact.round() } else { exact };
            let sides = [source.floor(), source.ceil()].map(|side| (side as usize).min(last));
            (0.0..=last as f32).contains(&exact).then_some(Sample {
                at,
                sides,
                fraction: source - source.floor(),
            })
        });
        samples.collect()
    }

    /// Visits each crop's pixels: the box, the pixel's offset, those of the four around it in the image, and its samples.
    fn for_each(&self, mut visit: impl FnMut(usize, usize, [usize; 4], [Sample; 2])) {
        let [_, height, width, channels] = self.image;
        for (number, (corners, owner)) in self.boxes.iter().enumerate().filter(|_| channels > 0) {
            let columns = self.samples(corners, 1);
            for (y, &x) in self.samples(corners, 0).into_iter().cartesian_product(&columns) {
                let offset = |row: usize, column: usize| {
                    ((owner * height + y.sides[row]) * width + x.sides[column]) * channels
                };
                let own = ((number * self.size[0] + y.at) * self.size[1] + x.at) * channels;
                visit(number, own, [offset(0, 0), offset(0, 1), offset(1, 0), offset(1, 1)], [y, x]);
            }
        }
    }
}

fn crop_and_resize(cx: &mut Call) -> Result<()> {
    let (image, dims @ [_, _, _, channels]) = cx.shaped("image")?;
    let (crops, pixels) = (Crops::new(cx, dims, cx.extents("crop_size")?)?, f32::load(&image)?);
    let mut output = repeated(cx.attr::<f32>("extrapolation_value")?, &crops.dims(), cx.budget)?;
    crops.for_each(|_, own, around, [y, x]| {
        let (output, [a, b, c, d]) =
            (&mut output[own..][..channels], around.map(|offset| &pixels[offset..][..channels]));
        if crops.nearest {
            return output.copy_from_slice(a);
        }
        for (output, a, b, c, d) in itertools::izip!(output, a, b, c, d) {
            let (top, bottom) = (a + (b - a) * x.fraction, c + (d - c) * x.fraction);
            *output = top + (bottom - top) * y.fraction;
        }
    });
    cx.output(Tensor::from_vec(&crops.dims(), output)?)
}

fn image_gradient(cx: &mut Call) -> Result<()> {
    let dims @ [_, _, _, channels] = cx.extents("image_size")?;
    let (crops, grads) = Crops::of_gradient(cx, dims)?;
    let (grads, mut output) = (grads.as_slice::<f32>()?, repeated(0.0, &dims, cx.budget)?);
    crops.for_each(|_, own, around, [y, x]| {
        let weights =
            [1.0 - y.fraction, y.fraction].into_iter().cartesian_product([1.0 - x.fraction, x.fraction]);
        for (offset, (down, across)) in zip(around, weights) {
            zip(&mut output[offset..][..channels], &grads[own..])
                .for_each(|(sum, grad)| *sum += down * across * grad);
        }
    });
    cx.output(f32::store(output, cx.attr("T")?, &dims)?)
}

fn boxes_gradient(cx: &mut Call) -> Result<()> {
    let (image, dims) = cx.shaped("image")?;
    let (crops, grads) = Crops::of_gradient(cx, dims)?;
    let (grads, pixels, mut output) =
        (grads.as_slice::<f32>()?, f32::load(&image)?, vec![0.0; crops.boxes.len() * 4]);
    crops.for_each(|number, own, around, samples @ [y, x]| {
        for channel in 0..dims[3] {
            let [a, b, c, d] = around.map(|offset| pixels[offset + channel]);
            let slopes = [
                (1.0 - x.fraction) * (c - a) + x.fraction * (d - b),
                (1.0 - y.fraction) * (b - a) + y.fraction * (d - c),
            ];
            for axis in 0..2 {
                let grad = grads[own + channel] * slopes[axis] * (dims[axis + 1] - 1) as f32;
                let toward_end = if crops.size[axis] > 1 {
                    samples[axis].at as f32 / (crops.size[axis] - 1) as f32
                } else {
                    0.5
                };
                output[number * 4 + axis] += grad * (1.0 - toward_end);
                output[number * 4 + axis + 2] += grad * toward_end;
            }
        }
    });
    cx.output(Tensor::from_vec(&[crops.boxes.len(), 4], output)?)
}
