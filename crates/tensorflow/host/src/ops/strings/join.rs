//! Joining strings.

use std::iter::repeat_n;

use itertools::{Itertools, chain};
use tensorkiln_error::{Result, ensure};
use tensorkiln_graph::Node;
use tensorkiln_tensor::{ByteString, Dims, element_count, row_major_strides};

use crate::indices::{self, Splits, group_positions, positions};
use crate::ops::selection::rows_by_id;
use crate::rows::{for_each_offset, row_layout, with_leading};
use crate::text::StringsBuilder;
use crate::{Call, Registry};

pub(super) fn register(ops: &mut Registry) {
    ops.add("StringJoin", join);
    ops.add("ReduceJoin", reduce_join);
    ops.add("UnsortedSegmentJoin", segment_join);
    ops.add_prepared("StringNGrams", NGrams::new, NGrams::run);
}

fn join(cx: &mut Call) -> Result<()> {
    let (inputs, separator) = (cx.inputs("inputs")?, cx.attr("separator")?);
    let dims = inputs.iter().map(|input| input.dims()).find(|dims| !dims.is_empty()).unwrap_or_default();
    for input in &inputs {
        ensure!(
            input.rank() == 0 || input.dims() == dims,
            "{} is neither a scalar nor of shape {dims:?}",
            input.shape()
        );
    }
    let columns: Vec<&[ByteString]> = inputs.iter().map(|input| input.as_slice()).try_collect()?;
    let mut output = StringsBuilder::new(cx.budget);
    for position in 0..dims.iter().product() {
        output.join(columns.iter().map(|column| &column[position.min(column.len() - 1)]), separator)?;
    }
    cx.output(output.finish(dims)?)
}

/// The axis that is listed first varies fastest.
fn reduce_join(cx: &mut Call) -> Result<()> {
    let (input, separator, keep_dims) =
        (cx.input("inputs")?, cx.attr("separator")?, cx.attr::<bool>("keep_dims")?);
    let listed = cx.input("reduction_indices")?.to_i64s()?;
    let joined: Dims = listed.iter().rev().map(|&axis| indices::axis(axis, input.rank())).try_collect()?;
    ensure!(joined.iter().all_unique(), "the axes {listed:?} repeat");
    let kept: Dims = (0..input.rank()).filter(|axis| !joined.contains(axis)).collect();
    let strides = row_major_strides(input.dims());
    let offsets = |axes: &[usize]| {
        let (dims, strides): (Dims, Dims) =
            axes.iter().map(|&axis| (input.dims()[axis], strides[axis])).unzip();
        let mut offsets = cx.budget.with_room(dims.iter().product())?;
        for_each_offset(&dims, &strides, &mut |offset| offsets.push(offset));
        Result::<_>::Ok(offsets)
    };
    let (strings, members) =
        (input.as_slice::<ByteString>()?, if input.is_empty() { Vec::new() } else { offsets(&joined)? });
    let mut output = StringsBuilder::new(cx.budget);
    for start in offsets(&kept)? {
        output.join(members.iter().map(|member| &strings[start + member]), separator)?;
    }
    let size = |axis| if joined.contains(&axis) { keep_dims.then_some(1) } else { Some(input.dims()[axis]) };
    cx.output(output.finish(&(0..input.rank()).filter_map(size).collect::<Dims>())?)
}

fn segment_join(cx: &mut Call) -> Result<()> {
    let (ids, count, separator) = (cx.input("segment_ids")?, cx.size("num_segments")?, cx.attr("separator")?);
    ensure!(ids.rank() > 0, "`segment_ids` cannot be a scalar");
    let rows = rows_by_id(&cx.input("inputs")?, &ids)?;
    let (strings, width, dims) =
        (rows.as_slice::<ByteString>()?, row_layout(&rows)?.1, with_leading(&[count], &rows));
    let mut output = StringsBuilder::with_count(element_count(&dims)?, cx.budget)?;
    let (order, segments) =
        group_positions(&positions(&ids.to_i64s()?, count, "segment_ids")?, count, cx.budget)?;
    for (segment, column) in segments.rows().cartesian_product(0..width) {
        // TensorFlow puts no separator after text that is still empty.
        let parts = order[segment].iter().map(|row| &strings[row * width + column]);
        output.join(parts.skip_while(|part| part.is_empty()), separator)?;
    }
    cx.output(output.finish(&dims)?)
}

struct NGrams {
    widths: Vec<usize>,
    separator: ByteString,
    left_pad: ByteString,
    right_pad: ByteString,
    /// `None` pads as far as each width allows.
    pad_width: Option<usize>,
    preserve_short: bool,
}

impl NGrams {
    fn new(node: &Node) -> Result<Self> {
        let (widths, pad_width): (Vec<usize>, i64) = (node.attr("ngram_widths")?, node.attr("pad_width")?);
        let limit = i32::MAX as usize;
        ensure!(
            widths.iter().all(|width| (1..=limit).contains(width)),
            "the n-gram widths {widths:?} are out of range"
        );
        ensure!(pad_width <= limit as i64, "the pad width {pad_width} is out of range");
        Ok(Self {
            widths,
            separator: node.attr("separator")?,
            left_pad: node.attr("left_pad")?,
            right_pad: node.attr("right_pad")?,
            pad_width: pad_width.try_into().ok(),
            preserve_short: node.attr("preserve_short_sequences")?,
        })
    }

    fn run(&self, cx: &mut Call) -> Result<()> {
        let (data, bounds) = (cx.input("data")?, cx.input("data_splits")?);
        if bounds.is_empty() {
            return cx.set_all([data, bounds]);
        }
        let (mut output, mut splits) = (StringsBuilder::new(cx.budget), Splits::default());
        for row in Splits::read(&bounds, data.len())?.rows() {
            let tokens = &data.as_slice::<ByteString>()?[row];
            // Empty rows give n-grams of padding alone, unless all rows are empty.
            for &width in self.widths.iter().filter(|_| !data.is_empty()) {
                self.write(tokens, width, &mut output)?;
            }
            if self.preserve_short && !tokens.is_empty() && output.count() == splits.total() {
                let padding = self
                    .pad_width
                    .ok_or_else(|| tensorkiln_error::invalid!("short rows need a pad width"))?;
                self.write(tokens, tokens.len() + 2 * padding, &mut output)?;
            }
            splits.end_row(output.count());
        }
        cx.set_all([output.finish_vector()?, splits.tensor(bounds.dtype())?])
    }

    fn write(&self, tokens: &[ByteString], width: usize, output: &mut StringsBuilder) -> Result<()> {
        /// Parts may be empty, so a limit on bytes alone does not bound the work.
        const MAX_PADDING: usize = 1 << 12;
        let padding = self.pad_width.unwrap_or(usize::MAX).min(width - 1);
        ensure!(padding <= MAX_PADDING, "n-grams may have {MAX_PADDING} tokens of padding, not {padding}");
        if padding == 0 {
            return tokens.windows(width).try_for_each(|gram| output.join(gram, &self.separator));
        }
        let padded: Vec<_> =
            chain!(repeat_n(&self.left_pad, padding), tokens, repeat_n(&self.right_pad, padding)).collect();
        padded.windows(width).try_for_each(|gram| output.join(gram, &self.separator))
    }
}
