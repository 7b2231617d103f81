//! Decoding, resizing and cropping images, and choosing among boxes.

mod codecs;
mod crop;
mod decode;
mod jpeg;
mod nms;
mod resample;
mod resize;

pub(crate) fn register(ops: &mut crate::Registry) {
    crop::register(ops);
    decode::register(ops);
    nms::register(ops);
    resize::register(ops);
}
