//! The layers of graphs that TensorFlow 1 quantised. Each tensor of integers comes with the range of floats that it
//! stands for. A last bit can change a level, so the formulas round where TensorFlow's do.

mod coding;
mod layers;
mod products;
mod ranges;

pub(super) fn register(ops: &mut crate::Registry) {
    layers::register(ops);
    products::register(ops);
    ranges::register(ops);
}
