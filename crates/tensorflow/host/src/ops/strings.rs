//! Ops on byte strings.

mod charset;
mod edit;
mod format;
mod hash;
mod join;
mod pattern;
mod re2;
mod split;
mod unicode;

pub use self::pattern::from_input as compile_pattern;
pub use self::unicode::script_of;

pub(crate) fn register(ops: &mut crate::Registry) {
    edit::register(ops);
    format::register(ops);
    hash::register(ops);
    join::register(ops);
    pattern::register(ops);
    split::register(ops);
    unicode::register(ops);
}

/// Whether a byte starts a character in UTF-8.
fn starts_char(byte: u8) -> bool {
    byte & 0xc0 != 0x80
}
