//! What a module tells about where it came from. That only serves messages, so whatever cannot be read is left out.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::{Encoding, Entries, Entry};
use crate::bytecode::reader::Reader;
use crate::module::{Attribute, SourceLine};

/// The builtin dialect's codes for locations.
const CALL_SITE: u64 = 10;
const FILE_LINE_COLUMN: u64 = 11;
const FUSED: u64 = 12;
const NAMED: u64 = 14;
const FILE_RANGE: u64 = 22;

/// Locations refer to each other, and in a damaged file perhaps in a circle.
const MAX_VISITS: usize = 24;

impl Entries<'_> {
    /// The innermost line of the location with this index.
    pub fn source_line(&self, index: usize) -> Option<SourceLine> {
        let mut pending: SmallVec<[usize; 8]> = smallvec![index];
        for _ in 0..MAX_VISITS {
            let Entry::Encoded(Encoding::Builtin, mut bytes) = *self.attributes.get(pending.pop()?)? else {
                continue;
            };
            let code = bytes.number().ok()?;
            let mut next = || bytes.size().ok();
            match code {
                CALL_SITE => pending.extend([next()?, next()?].into_iter().rev()),
                FUSED | NAMED => pending.push(next().and(next())?),
                FILE_LINE_COLUMN => return Some((self.text(next()?)?, next()? as u64)),
                FILE_RANGE => return Some((self.text(next()?)?, next().and(next())? as u64)),
                _ => {}
            }
        }
        None
    }

    /// The first of the module's properties, which are optional.
    pub fn module_name(&self, properties: usize) -> Option<Attribute> {
        let Entry::Encoded(_, mut bytes) = *self.properties.get(properties)? else { return None };
        let (index, is_present) = bytes.flagged().ok()?;
        self.text(is_present.then_some(index)?).map(Attribute::Text)
    }

    fn text(&self, index: usize) -> Option<Arc<str>> {
        const STRING: u64 = 2;
        let read = |mut bytes: Reader| match bytes.number().ok()? {
            STRING => self.strings.get(bytes.size().ok()?).cloned(),
            _ => None,
        };
        match self.attributes.get(index)? {
            Entry::Decoded(Attribute::Text(text)) => Some(text.clone()),
            Entry::Encoded(Encoding::Builtin, bytes) => read(*bytes),
            _ => None,
        }
    }
}
