//! The text form of protocol buffers (`.pbtxt`), which is translated to the binary form.

use std::sync::LazyLock;

use bytes::Bytes;
use miette::Diagnostic;
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};
use tensorkiln_error::{Result, bad_model};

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
    let text = &normalize(file)?;
    let parsed = DynamicMessage::parse_text_format(descriptor.clone(), text).map_err(|error| {
        let offset =
            error.labels().and_then(|mut labels| labels.next()).map_or(text.len(), |label| label.offset());
        let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        bad_model!("it is no {} in text form: line {line}: {error}", descriptor.name())
    })?;
    Ok(parsed.encode_to_vec().into())
}

/// Checks the nesting, and rewrites what TensorFlow's parser takes but this one does not: a list of messages with no
/// colon before it, and bytes that are not UTF-8 in comments and strings. Lines keep their numbers.
fn normalize(file: &[u8]) -> Result<String> {
    let (mut text, mut depth) = (Vec::with_capacity(file.len()), 0usize);
    // Where a `[` came right after a field's name, if only spaces have followed.
    let mut bare_list = None;
    let mut last = b' ';
    let mut bytes = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file).iter().copied();
    while let Some(byte) = bytes.next() {
        if byte == b'#' || byte.is_ascii_whitespace() {
            text.extend(if byte == b'#' { bytes.find(|&byte| byte == b'\n') } else { Some(byte) });
            continue;
        }
        if let (Some(bracket), b'{' | b'<' | b']') = (bare_list.take(), byte) {
            text.insert(bracket, b':');
        }
        text.push(byte);
        match byte {
            b'{' | b'<' if depth == MAX_NESTING => {
                return Err(bad_model!("it is nested more than {MAX_NESTING} deep"));
            }
            b'{' | b'<' => depth += 1,
            b'}' | b'>' => depth = depth.saturating_sub(1),
            b'[' if last.is_ascii_alphanumeric() => bare_list = Some(text.len() - 1),
            b'"' | b'\'' => copy_string(&mut bytes, byte, &mut text),
            _ => {}
        }
        last = byte;
    }
    Ok(String::from_utf8_lossy(&text).into_owned())
}

/// Copies up to and with the closing quote.
fn copy_string(bytes: &mut impl Iterator<Item = u8>, quote: u8, text: &mut Vec<u8>) {
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => text.extend([byte].into_iter().chain(bytes.next())),
            0x80.. => text.extend(format!("\\{byte:o}").bytes()),
            _ => text.push(byte),
        }
        if byte == quote {
            return;
        }
    }
}
