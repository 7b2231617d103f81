//! The text form of protocol buffers (`.pbtxt`), which is translated to the binary form.

use std::sync::LazyLock;

use bytes::Bytes;
use miette::Diagnostic;
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};
use tk_error::{Result, bad_model};

/// TensorFlow's own limit for binary messages. The parser recurses, and has none.
const MAX_NESTING: usize = 100;

/// Written by `tools/export_tensorflow_tables.py`.
static SCHEMA: LazyLock<DescriptorPool> = LazyLock::new(|| {
    DescriptorPool::decode(&include_bytes!("../data/schema.binpb")[..]).expect("the schema is valid")
});

/// The binary form has a control character within its first name or two.
pub(crate) fn is_text(file: &[u8]) -> bool {
    file.iter().take(4096).all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace())
}

/// The type of one of a SavedModel's messages, by a name such as `GraphDef`.
pub fn message_type(name: &str) -> MessageDescriptor {
    SCHEMA.get_message_by_name(&format!("tensorflow.{name}")).expect("the schema has it")
}

pub fn text_to_binary(file: &[u8], descriptor: MessageDescriptor) -> Result<Bytes> {
    let text =
        str::from_utf8(file).map_err(|error| bad_model!("it is neither binary nor UTF-8 text ({error})"))?;
    let text = text.trim_start_matches('\u{feff}');
    check_nesting(text)?;
    let parsed = DynamicMessage::parse_text_format(descriptor.clone(), text).map_err(|error| {
        let offset =
            error.labels().and_then(|mut labels| labels.next()).map_or(text.len(), |label| label.offset());
        let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        bad_model!("it is no {} in text form: line {line}: {error}", descriptor.name())
    })?;
    Ok(parsed.encode_to_vec().into())
}

fn check_nesting(text: &str) -> Result<()> {
    let mut depth = 0usize;
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'{' | b'<' if depth == MAX_NESTING => {
                return Err(bad_model!("it is nested more than {MAX_NESTING} deep"));
            }
            b'{' | b'<' => depth += 1,
            b'}' | b'>' => depth = depth.saturating_sub(1),
            b'#' => drop(bytes.find(|&byte| byte == b'\n')),
            quote @ (b'"' | b'\'') => {
                while let Some(inner) = bytes.next().filter(|&inner| inner != quote) {
                    if inner == b'\\' {
                        bytes.next();
                    }
                }
            }
            _ => {}
        }
    }
    Ok(())
}
