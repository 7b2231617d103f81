//! BERT's normalisation, from a table of what each character becomes.

use tensorkiln_error::Result;
use tensorkiln_host::kit::{Splits, map_strings};
use tensorkiln_host::{Call, Registry};
use tensorkiln_tensor::{ByteString, DType, Tensor};

use crate::chars;
use crate::darts::Darts;
use crate::flatbuffer::{Model, Table, damaged};

pub fn register(ops: &mut Registry) {
    Normalizer::add_op(ops, "FastBertNormalize", Normalizer::normalize);
}

/// A rule with this bit has the place of a replacement in the pool, above six bits for its length.
const CHANGES: u32 = 1 << 30;

struct Normalizer {
    rules: Darts,
    ascii_rules: [u32; 128],
    pool: ByteString,
}

impl Model for Normalizer {
    const INPUT: &str = "fast_bert_normalizer_model";

    fn read(root: Table) -> Result<Self> {
        let rules = Darts(root.vector(1)?);
        let mut ascii_rules = std::array::from_fn(|byte| rule_for(&rules, &[byte as u8]));
        ascii_rules[0] = root.scalar(2)?;
        Ok(Self { rules, ascii_rules, pool: root.bytes(3)? })
    }
}

fn rule_for(rules: &Darts, character: &[u8]) -> u32 {
    rules.walk(rules.root(), character).and_then(|end| rules.value(end)).unwrap_or(0)
}

impl Normalizer {
    fn normalize(&self, cx: &mut Call) -> Result<()> {
        let (input, wants_offsets) = (cx.input_of_rank("input_values", 1)?, cx.attr("get_offsets")?);
        let (mut offsets, mut rows, pool) = (Vec::new(), Splits::default(), &self.pool[..]);
        let normal = map_strings(&input, cx.budget, |text, output| {
            let mut copied = 0;
            for (_, bytes) in chars::all(text) {
                let ascii_rule = self.ascii_rules.get(usize::from(text[bytes.start])).copied();
                let rule = ascii_rule.unwrap_or_else(|| rule_for(&self.rules, &text[bytes.clone()]));
                if rule & CHANGES == 0 {
                    continue;
                }
                let (start, len) = ((rule % CHANGES / 64) as usize, (rule % 64) as usize);
                let replacement =
                    pool.get(start..start + len).ok_or_else(|| damaged("a rule has no text"))?;
                output.append(&text[copied..bytes.start])?;
                output.append(replacement)?;
                if wants_offsets {
                    offsets.extend(copied as i64..bytes.start as i64);
                    offsets.resize(offsets.len() + len, bytes.start as i64);
                }
                copied = bytes.end;
            }
            if wants_offsets {
                offsets.extend(copied as i64..=text.len() as i64);
            }
            rows.end_row(offsets.len());
            cx.budget.admit(size_of_val(&offsets[..]))?;
            cx.budget.poll()?;
            output.append(&text[copied..])
        })?;
        cx.set_all([normal, Tensor::vector(offsets), rows.tensor(DType::I64)?])
    }
}
