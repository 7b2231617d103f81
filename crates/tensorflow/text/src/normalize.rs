//! Unicode's normal forms and case folding.

mod edits;
mod form;

use std::sync::Arc;

use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_graph::Node;
use tensorkiln_host::kit::{Splits, Variants, map_strings};
use tensorkiln_host::{Call, Registry};
use tensorkiln_tensor::{ByteString, Tensor};
use tensorkiln_value::Value;

use self::edits::Edits;
use self::form::Form;

pub fn register(ops: &mut Registry) {
    ops.add("CaseFoldUTF8", |cx| normalize(&Form::Folded, cx));
    ops.add_prepared("NormalizeUTF8", form_of, normalize);
    ops.add_prepared("NormalizeUTF8WithOffsetsMap", form_of, normalize_with_edits);
    ops.add("FindSourceOffsets", find_source_offsets);
}

fn form_of(node: &Node) -> Result<Form> {
    let name: &str = node.attr("normalization_form")?;
    Ok(match name.to_ascii_uppercase().as_str() {
        "NFC" => Form::Nfc,
        "NFD" => Form::Nfd,
        "NFKC" => Form::Nfkc,
        "NFKD" => Form::Nfkd,
        _ => return Err(invalid!("{name:?} is no normal form; the choices are NFC, NFD, NFKC and NFKD")),
    })
}

fn normalize(form: &Form, cx: &mut Call) -> Result<()> {
    let (input, mut normal) = (cx.input("input")?, Vec::new());
    let normalized = |text: &ByteString| {
        cx.budget.poll()?;
        normal.clear();
        form.rewrite(text, &mut normal, |_, stretch, normal| form.write(stretch, normal));
        // Most words are in their normal form already.
        if text[..] == normal { Ok(text.clone()) } else { ByteString::counted(normal.clone(), cx.budget) }
    };
    let texts = input.as_slice()?.iter().map(normalized).collect::<Result<_>>()?;
    cx.output(Tensor::from_vec(input.dims(), texts)?)
}

fn normalize_with_edits(form: &Form, cx: &mut Call) -> Result<()> {
    let (input, mut normal, mut maps) = (cx.input("input")?, Vec::new(), Vec::new());
    let output = map_strings(&input, cx.budget, |text, output| {
        cx.budget.poll()?;
        normal.clear();
        maps.push(Value::Variant(Arc::new(Edits::record(*form, text, &mut normal))));
        output.append(&normal)
    })?;
    cx.set_all([output.into(), Variants::value(input.dims(), maps)?])
}

/// A row with no offsets uses no map.
fn find_source_offsets(cx: &mut Call) -> Result<()> {
    let (maps, offsets) = (Variants::of(cx.value("offsets_map")?), cx.input("input_offsets_values")?);
    let splits = Splits::read(&cx.input("input_offsets_splits")?, offsets.len())?;
    let (rows, offsets) = (splits.rows().filter(|row| !row.is_empty()), offsets.as_slice::<i64>()?);
    let (row_count, map_count) = (rows.clone().count(), maps.items.len());
    ensure!(row_count == map_count, "there are {row_count} rows of offsets, but {map_count} maps");
    let mut found = Vec::with_capacity(offsets.len());
    for (row, map) in rows.zip(&maps.items) {
        let edits = if let Value::Variant(any) = map { any.downcast_ref::<Edits>() } else { None };
        let edits = edits.ok_or_else(|| invalid!("`offsets_map` does not come from normalising"))?;
        found.extend(offsets[row].iter().map(|&offset| edits.source_of(offset.max(0) as usize) as i64));
    }
    cx.output(Tensor::vector(found))
}
