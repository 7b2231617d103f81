//! The serialised messages in attrs. Field numbers are those of XLA's `xla_data.proto`.

use prost::Message;
use tensorkiln_error::{Result, invalid};
use tensorkiln_hlo::{ConvLayout, DotDimensions, IndexDimensions};
use tensorkiln_tensor::Dims;

use crate::Lowering;

/// Signed numbers are read as unsigned, so a negative axis is just one more that is out of range.
#[derive(Message)]
struct DotNumbers {
    #[prost(uint32, repeated, tag = "1")]
    lhs_contracting: Vec<u32>,
    #[prost(uint32, repeated, tag = "2")]
    rhs_contracting: Vec<u32>,
    #[prost(uint32, repeated, tag = "3")]
    lhs_batch: Vec<u32>,
    #[prost(uint32, repeated, tag = "4")]
    rhs_batch: Vec<u32>,
}

/// `GatherDimensionNumbers` and `ScatterDimensionNumbers` have the same form.
#[derive(Message)]
struct IndexNumbers {
    #[prost(uint32, repeated, tag = "1")]
    block_axes: Vec<u32>,
    #[prost(uint32, repeated, tag = "2")]
    collapsed: Vec<u32>,
    #[prost(uint32, repeated, tag = "3")]
    index_map: Vec<u32>,
    #[prost(uint32, tag = "4")]
    index_vector_axis: u32,
    #[prost(uint32, repeated, tag = "5")]
    operand_batch: Vec<u32>,
    #[prost(uint32, repeated, tag = "6")]
    index_batch: Vec<u32>,
}

#[derive(Message)]
struct ConvolutionNumbers {
    #[prost(uint32, tag = "3")]
    kernel_input_feature: u32,
    #[prost(uint32, tag = "4")]
    kernel_output_feature: u32,
    #[prost(uint32, repeated, tag = "6")]
    kernel_spatial: Vec<u32>,
    #[prost(uint32, tag = "7")]
    input_batch: u32,
    #[prost(uint32, tag = "8")]
    input_feature: u32,
    #[prost(uint32, tag = "9")]
    output_batch: u32,
    #[prost(uint32, tag = "10")]
    output_feature: u32,
    #[prost(uint32, repeated, tag = "11")]
    input_spatial: Vec<u32>,
    #[prost(uint32, repeated, tag = "12")]
    output_spatial: Vec<u32>,
}

#[derive(Message)]
struct OpSharding {
    #[prost(uint64, repeated, tag = "3")]
    tile_assignment_dimensions: Vec<u64>,
}

fn decode<M: Message + Default>(cx: &Lowering, attr: &str) -> Result<M> {
    M::decode(cx.attr::<&[u8]>(attr)?).map_err(|error| invalid!("attr `{attr}` is damaged: {error}"))
}

fn axes(numbers: &[u32]) -> Dims {
    numbers.iter().map(|&axis| axis as usize).collect()
}

pub fn dot_dimensions(cx: &Lowering) -> Result<DotDimensions> {
    let numbers: DotNumbers = decode(cx, "dimension_numbers")?;
    Ok(DotDimensions {
        lhs_batch: axes(&numbers.lhs_batch),
        rhs_batch: axes(&numbers.rhs_batch),
        lhs_contracting: axes(&numbers.lhs_contracting),
        rhs_contracting: axes(&numbers.rhs_contracting),
    })
}

pub fn index_dimensions(cx: &Lowering) -> Result<IndexDimensions> {
    let numbers: IndexNumbers = decode(cx, "dimension_numbers")?;
    Ok(IndexDimensions {
        block_axes: axes(&numbers.block_axes),
        collapsed: axes(&numbers.collapsed),
        operand_batch: axes(&numbers.operand_batch),
        index_batch: axes(&numbers.index_batch),
        index_map: axes(&numbers.index_map),
        index_vector_axis: numbers.index_vector_axis as usize,
    })
}

/// Of the input, the kernel and the output.
pub fn conv_layouts(cx: &Lowering) -> Result<[ConvLayout; 3]> {
    let numbers: ConvolutionNumbers = decode(cx, "dimension_numbers")?;
    let layout = |batch: u32, feature: u32, spatial| ConvLayout {
        batch: batch as usize,
        feature: feature as usize,
        spatial: axes(spatial),
    };
    Ok([
        layout(numbers.input_batch, numbers.input_feature, &numbers.input_spatial),
        layout(numbers.kernel_output_feature, numbers.kernel_input_feature, &numbers.kernel_spatial),
        layout(numbers.output_batch, numbers.output_feature, &numbers.output_spatial),
    ])
}

/// How many tiles a sharding has along each axis. One that does not tile has no entries.
pub fn tile_counts(cx: &Lowering, attr: &str) -> Result<Vec<u64>> {
    Ok(decode::<OpSharding>(cx, attr)?.tile_assignment_dimensions)
}
