//! Decoding, encoding, resizing and cropping images, and choosing among boxes.

mod codecs;
mod crop;
mod decode;
mod encode;
mod jpeg;
mod nms;
mod random_crop;
mod resample;
mod resize;
mod webp;

pub(crate) fn register(ops: &mut crate::Registry) {
    crop::register(ops);
    decode::register(ops);
    encode::register(ops);
    nms::register(ops);
    random_crop::register(ops);
    resize::register(ops);
}
