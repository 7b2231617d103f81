//! Arithmetic, and the layers and optimisers of neural networks.

mod activation;
mod argmax_pooling;
mod binary;
mod cast;
mod colour;
mod convolution;
mod drawing;
mod einsum;
mod fake_quant;
mod fractional_pooling;
mod fused;
mod layout;
mod logic;
mod matmul;
mod morphology;
mod neighbours;
mod normalization;
mod optimizer;
mod patches;
mod pooling;
mod quantize;
mod quantized;
mod recurrent;
mod reduction;
mod resize;
mod softmax;
mod unary;
mod uniform_quant;
mod update_rules;
mod warp;

use crate::Registry;

pub(crate) fn register(ops: &mut Registry) {
    activation::register(ops);
    argmax_pooling::register(ops);
    binary::register(ops);
    cast::register(ops);
    colour::register(ops);
    convolution::register(ops);
    drawing::register(ops);
    einsum::register(ops);
    fake_quant::register(ops);
    fractional_pooling::register(ops);
    fused::register(ops);
    logic::register(ops);
    matmul::register(ops);
    morphology::register(ops);
    neighbours::register(ops);
    normalization::register(ops);
    optimizer::register(ops);
    patches::register(ops);
    pooling::register(ops);
    quantize::register(ops);
    quantized::register(ops);
    recurrent::register(ops);
    reduction::register(ops);
    resize::register(ops);
    softmax::register(ops);
    unary::register(ops);
    uniform_quant::register(ops);
    warp::register(ops);
}
