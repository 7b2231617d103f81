//! Windows that slide over padded axes, and the gradient of a maximum over them.

use std::fmt::Write;
use std::iter::zip;

use itertools::{Itertools, izip};
use tensorkiln_error::Result;
use tensorkiln_hlo::Window;
use tensorkiln_tensor::DType;

use super::product::sum_type;
use super::scalar::{type_name, widened};
use super::{Phase, code, digits, offset};
use crate::address::{Address, Dense};

/// A window over an axis of `size` elements, without the steps that are never taken, since those could overflow.
fn tamed(window: Window, size: usize) -> Window {
    let mut tame = window;
    tame.stride = if window.positions(size) > 1 { window.stride } else { 1 };
    tame.dilation = if window.size > 1 { window.dilation } else { 1 };
    tame.padding.interior = if size > 1 { window.padding.interior } else { 0 };
    tame
}

/// The largest number that [`coordinates`] computes with.
pub(super) fn largest_place(windows: &[Window], dims: &[usize]) -> usize {
    zip(windows, dims).map(|(window, &size)| window.padding.padded(size)).max().unwrap_or(0)
}

/// Statements that clear `is_inside` if the taps of the windows at these positions fall on padding, and expressions
/// for the coordinates under them.
pub(super) fn coordinates(
    windows: &[Window],
    dims: &[usize],
    positions: &[String],
    taps: &[String],
) -> (String, Vec<String>) {
    let (mut text, mut coordinates) = (String::new(), Vec::new());
    for (axis, (&window, &size, position, tap)) in izip!(windows, dims, positions, taps).enumerate() {
        let Window { stride, dilation, padding, .. } = tamed(window, size);
        let spacing = padding.interior + 1;
        _ = writeln!(
            text,
            "const U place{axis} = (U){position} * {stride}u + (U){tap} * {dilation}u - {}u;",
            padding.low
        );
        if padding.padded(size) > size {
            _ = writeln!(
                text,
                "is_inside &= place{axis} % {spacing}u == 0 && place{axis} <= {}u;",
                (size - 1) * spacing
            );
        }
        coordinates.push(format!("(I)(place{axis} / {spacing}u)"));
    }
    (text, coordinates)
}

/// Each window finds its largest element, and then each element adds up the shares of the windows that chose it.
pub(crate) fn scatter_to_max(
    windows: &[Window],
    [x, source]: [&Dense; 2],
    result: &Dense,
    scratch: &mut dyn FnMut(usize) -> Address,
) -> Result<Vec<Phase>> {
    let shape = source.shape.with_dtype(DType::I64);
    let chosen = Dense { address: scratch(shape.byte_size()), shape };
    let sizes = windows.iter().map(|window| window.size).collect_vec();
    let (taps, dtype) = (sizes.iter().fold(1usize, |taps, &size| taps.saturating_mul(size)), x.dtype());
    let each_tap =
        format!("#pragma unroll 4\nfor (U tap = 0; tap < {taps}u; ++tap) {{\nbool is_inside = true;");

    let mut choosing = Phase::for_each_item("window maxima", source.len(), source.len().saturating_mul(taps));
    choosing.counts_to(largest_place(windows, x.dims()));
    let (from, to) = (choosing.read(x.region()), choosing.write(chosen.region()));
    let (statements, under) =
        coordinates(windows, x.dims(), &digits("item", source.dims()), &digits("tap", &sizes));
    let element = widened(&format!("{from}[at]"), dtype);
    code!(choosing, "I best = -1;\n{} largest = {{}};", type_name(dtype.accumulator()));
    code!(choosing, "{each_tap}\n{statements}const I at = {};", offset(&under, x.strides()));
    code!(choosing, "if (is_inside && (best < 0 || largest < {element})) best = at, largest = {element};");
    code!(choosing, "}}\n{to}[item] = best;\n}}");

    let mut adding = Phase::for_each_item("window shares", x.len(), x.len().saturating_mul(taps));
    adding.counts_to(largest_place(windows, x.dims()));
    let (choices, shares, to) =
        (adding.read(chosen.region()), adding.read(source.region()), adding.write(result.region()));
    let (sum, mut positions) = (type_name(sum_type(dtype)), Vec::new());
    code!(adding, "{sum} sum = {{}};\n{each_tap}");
    for (axis, (&window, index, tap)) in
        izip!(windows, digits("item", x.dims()), digits("tap", &sizes)).enumerate()
    {
        let Window { stride, dilation, padding, .. } = tamed(window, x.dims()[axis]);
        let (spacing, last) = (padding.interior + 1, (source.dims()[axis] - 1) * stride);
        code!(
            adding,
            "const U start{axis} = (U){index} * {spacing}u + {}u - (U){tap} * {dilation}u;",
            padding.low
        );
        code!(adding, "is_inside &= start{axis} % {stride}u == 0 && start{axis} <= {last}u;");
        positions.push(format!("(I)(start{axis} / {stride}u)"));
    }
    code!(adding, "if (is_inside) {{\nconst I at = {};", offset(&positions, source.strides()));
    code!(adding, "if ({choices}[at] == (I)item) sum = op_add(sum, convert<{sum}>({shares}[at]));\n}}");
    code!(adding, "}}\n{to}[item] = convert<{}>(sum);\n}}", type_name(dtype));
    Ok(vec![choosing, adding])
}
