//! The signatures of TensorFlow 2.22's ops, which `tools/export_tensorflow_tables.py` takes from its registry,
//! and in a second table those of tensorflow-text 2.21 and of the decision forests' inference library.
//!
//! A line has six tab-separated columns: name, inputs, outputs, attrs, TensorFlow's `stateful` or `stateless`, and the
//! op's [`Effect`]. The last is edited in the table itself, and the tool keeps it.
//!
//! - An argument is `name:[&][N*]T`: `&` marks a reference, `N` is an attr, and `T` an attr or a type.
//! - An attr is `name:kind[>minimum][{allowed,..}][=default]`. Strings and tensors are percent-encoded.
//!
//! Lines are sorted, and one is parsed when its op is first met.

use std::cmp::Ordering;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use itertools::Itertools;
use parking_lot::RwLock;
use rustc_hash::FxHashMap;

use crate::{
    ArgDef, ArgType, Attr, AttrDef, AttrKind, DataType, Effect, FuncRef, Literal, OpDef, PartialShape,
};

const TABLE: &str = include_str!("../data/ops.tsv");
const LIBRARY_TABLE: &str = include_str!("../data/library_ops.tsv");

pub(crate) fn lookup(op: &str) -> Option<Arc<OpDef>> {
    static PARSED: LazyLock<RwLock<FxHashMap<&str, Arc<OpDef>>>> = LazyLock::new(RwLock::default);
    if let Some(def) = PARSED.read().get(op) {
        return Some(def.clone());
    }
    let line = find_line(TABLE, op).or_else(|| find_line(LIBRARY_TABLE, op))?;
    let def = Arc::new(parse_op(line).expect("a test parses every line"));
    PARSED.write().insert(name_of(line), def.clone());
    Some(def)
}

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    TABLE.lines().map(name_of)
}

pub(crate) fn is_of_a_library(op: &str) -> bool {
    find_line(LIBRARY_TABLE, op).is_some()
}

fn name_of(line: &str) -> &str {
    line.split_once('\t').map_or(line, |(name, _)| name)
}

/// A binary search on the text itself, which needs no index and touches few pages.
fn find_line(mut lines: &'static str, op: &str) -> Option<&'static str> {
    while !lines.is_empty() {
        let start = lines[..lines.len() / 2].rfind('\n').map_or(0, |newline| newline + 1);
        let (line, after) = lines[start..].split_once('\n')?;
        match op.cmp(name_of(line)) {
            Ordering::Equal => return Some(line.trim_end()),
            Ordering::Less => lines = &lines[..start],
            Ordering::Greater => lines = after,
        }
    }
    None
}

fn parse_op(line: &str) -> Option<OpDef> {
    let (name, inputs, outputs, attrs, mark, effect) = line.split('\t').collect_tuple()?;
    let attrs: Vec<_> = attrs.split_whitespace().map(parse_attr).collect::<Option<_>>()?;
    let args =
        |column: &str| column.split_whitespace().map(|arg| parse_arg(arg, &attrs)).collect::<Option<_>>();
    let (inputs, outputs) = (args(inputs)?, args(outputs)?);
    let (is_stateful, effect) = (mark == "stateful", Effect::parse(effect)?);
    Some(OpDef { name: name.to_owned(), inputs, outputs, attrs, is_stateful, effect })
}

fn parse_arg(text: &str, attrs: &[AttrDef]) -> Option<ArgDef> {
    let (name, spec) = text.split_once(':')?;
    let (is_ref, spec) = spec.strip_prefix('&').map_or((false, spec), |rest| (true, rest));
    let (number_attr, ty) = spec.split_once('*').map_or((None, spec), |(n, ty)| (Some(n.to_owned()), ty));
    let ty = match attrs.iter().find(|attr| attr.name == ty && attr.kind == AttrKind::Type) {
        Some(attr) if attr.is_list => ArgType::ListAttr(attr.name.clone()),
        Some(attr) => ArgType::Attr(attr.name.clone()),
        None => ArgType::Fixed(DataType::from_name(ty)?),
    };
    Some(ArgDef { name: name.to_owned(), ty, number_attr, is_ref })
}

fn parse_attr(text: &str) -> Option<AttrDef> {
    fn split_suffix(text: &str, mark: char) -> (&str, Option<&str>) {
        text.split_once(mark).map_or((text, None), |(head, tail)| (head, Some(tail)))
    }
    let (text, default) = split_suffix(text, '=');
    let (text, allowed) = split_suffix(text, '{');
    let (text, minimum) = split_suffix(text, '>');
    let (name, kind) = text.split_once(':')?;
    let (kind, is_list) = AttrKind::parse(kind)?;
    let items = |text: &str| text.split(',').map(|item| parse_item(kind, item)).collect::<Option<Vec<_>>>();
    let default = match default {
        None => None,
        Some("") if is_list => Some(Attr::List(Arc::default())),
        Some(text) if is_list => Some(items(text)?.into()),
        Some(text) => Some(parse_item(kind, text)?),
    };
    let allowed = match allowed {
        Some(text) => items(text.strip_suffix('}')?)?,
        None => Vec::new(),
    };
    let minimum = minimum.map(str::parse).transpose().ok()?;
    Some(AttrDef { name: name.to_owned(), kind, is_list, default, minimum, allowed })
}

fn parse_item(kind: AttrKind, text: &str) -> Option<Attr> {
    Some(match kind {
        AttrKind::Int => Attr::Int(text.parse().ok()?),
        AttrKind::Float => Attr::Float(text.parse().ok()?),
        AttrKind::Bool => Attr::Bool(text.parse().ok()?),
        AttrKind::String => percent_decode(text)?.into(),
        AttrKind::Type => DataType::from_name(text)?.into(),
        AttrKind::Shape if text == "?" => PartialShape::UNKNOWN.into(),
        AttrKind::Shape => {
            let sizes = text.trim_matches(['(', ')']).split_terminator('x');
            PartialShape(Some(sizes.map(|size| size.parse().ok()).collect())).into()
        }
        AttrKind::Tensor => Literal::from_proto(percent_decode(text)?).into(),
        AttrKind::Func => FuncRef::new(text).into(),
    })
}

fn percent_decode(text: &str) -> Option<Bytes> {
    let mut pieces = text.split('%');
    let mut bytes = pieces.next()?.as_bytes().to_vec();
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(digits, 16).ok()?);
        bytes.extend(rest.bytes());
    }
    Some(bytes.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_op_is_found_and_accepts_its_own_defaults() {
        for name in names().chain(LIBRARY_TABLE.lines().map(name_of)) {
            let def = lookup(name).unwrap();
            assert_eq!(def.name, name);
            for attr in &def.attrs {
                assert!(attr.default.iter().all(|default| attr.check(default).is_ok()), "{name} {attr:?}");
            }
        }
        assert_eq!([lookup(""), lookup("Ab"), lookup("zzz")], [None, None, None]);
    }

    #[test]
    fn no_op_with_state_or_a_reference_is_pure() {
        for def in names().filter_map(lookup).filter(|def| def.effect == Effect::Pure) {
            assert!(!def.may_touch_state(), "{}", def.name);
        }
    }

    #[test]
    fn writes_are_told_from_reads() {
        for (effect, ops) in [
            (Effect::Pure, "ScatterNd TensorScatterAdd StatelessRandomUniform TensorListSetItem"),
            (Effect::Reads, "ReadVariableOp ResourceGather LookupTableFind LookupTableFindV2"),
            (Effect::Local, "Assert TensorArrayReadV2 TensorArrayWriteV3 StackPop StatefulPartitionedCall"),
            (Effect::Draws, "RandomUniform Multinomial"),
            (Effect::Writes, "AssignAddVariableOp Assign ScatterAdd ResourceApplyAdam LookupTableInsertV2"),
            (Effect::Writes, "RngReadAndSkip StatefulUniform DestroyResourceOp XlaRecv WriteFile"),
        ] {
            ops.split(' ').for_each(|op| assert_eq!(lookup(op).unwrap().effect, effect, "{op}"));
        }
    }
}
