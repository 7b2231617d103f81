//! Between encoded text and code points.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;
use tensorkiln_error::{Result, ensure};
use tensorkiln_graph::Node;
use tensorkiln_tensor::{ByteString, Tensor};
use unicode_script::{Script, UnicodeScript};

use super::charset::Charset;
use crate::indices::Splits;
use crate::text::{StringsBuilder, map_strings};
use crate::{Call, Registry};

pub(super) fn register(ops: &mut Registry) {
    for op in ["UnicodeDecode", "UnicodeDecodeWithOffsets"] {
        ops.add_prepared(op, Coding::new, decode);
    }
    ops.add_prepared("UnicodeEncode", Coding::new, encode);
    ops.add_prepared("UnicodeTranscode", Coding::new, transcode);
    ops.add("UnicodeScript", script);
}

/// ISO 15924 names, in the order of ICU's `UScriptCode`.
const SCRIPTS: &str = "\
    Zyyy Zinh Arab Armn Beng Bopo Cher Copt Cyrl Dsrt Deva Ethi Geor Goth Grek Gujr Guru Hani Hang Hebr \
    Hira Knda Kana Khmr Laoo Latn Mlym Mong Mymr Ogam Ital Orya Runr Sinh Syrc Taml Telu Thaa Thai Tibt \
    Cans Yiii Tglg Hano Buhd Tagb Brai Cprt Limb Linb Osma Shaw Tale Ugar Hrkt Bugi Glag Khar Sylo Talu \
    Tfng Xpeo Bali Batk Blis Brah Cham Cirt Cyrs Egyd Egyh Egyp Geok Hans Hant Hmng Hung Inds Java Kali \
    Latf Latg Lepc Lina Mand Maya Mero Nkoo Orkh Perm Phag Phnx Plrd Roro Sara Syre Syrj Syrn Teng Vaii \
    Visp Xsux Zxxx Zzzz Cari Jpan Lana Lyci Lydi Olck Rjng Saur Sgnw Sund Moon Mtei Armi Avst Cakm Kore \
    Kthi Mani Phli Phlp Phlv Prti Samr Tavt Zmth Zsym Bamu Lisu Nkgb Sarb Bass Dupl Elba Gran Kpel Loma \
    Mend Merc Narb Nbat Palm Sind Wara Afak Jurc Mroo Nshu Shrd Sora Takr Tang Wole Hluw Khoj Tirh Aghb \
    Mahj Ahom Hatr Modi Mult Pauc Sidd Adlm Bhks Marc Newa Osge Hanb Jamo Zsye Gonm Soyo Zanb Dogr Gong \
    Maka Medf Rohg Sogd Sogo Elym Hmnp Nand Wcho Chrs Diak Kits Yezi Cpmn Ougr Tnsa Toto Vith Kawi Nagm \
    Aran Gara Gukh Krai Onao Sunu Todr Tutg";

struct Coding {
    input: Charset,
    output: Charset,
    strict: bool,
    /// `None` drops what would be replaced.
    replacement: Option<u32>,
    replace_controls: bool,
}

impl Coding {
    fn new(node: &Node) -> Result<Self> {
        let charset = |name| node.attrs.optional(name)?.map_or(Ok(Charset::Utf8), Charset::named);
        let (errors, replacement): (&str, usize) = (node.attr("errors")?, node.attr("replacement_char")?);
        ensure!(replacement <= char::MAX as usize, "the replacement {replacement} is not a code point");
        Ok(Self {
            input: charset("input_encoding")?,
            output: charset("output_encoding")?,
            strict: errors == "strict",
            replacement: (errors != "ignore").then_some(replacement as u32),
            replace_controls: node.attrs.optional("replace_control_characters")?.unwrap_or(false),
        })
    }

    /// The character, unless it is to be replaced.
    fn accepted(&self, c: Option<char>) -> Option<u32> {
        c.filter(|&c| !(self.replace_controls && c < ' ')).map(u32::from)
    }

    fn write(&self, code: Option<u32>, output: &mut Vec<u8>) {
        if let Some(code) = code.or(self.replacement) {
            self.output.encode(char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER), output);
        }
    }

    fn check(&self, fault: Option<usize>, text: &[u8]) -> Result<()> {
        let Some(offset) = fault.filter(|_| self.strict) else { return Ok(()) };
        Err(tensorkiln_error::invalid!("the text is malformed at byte {offset} of {}", text.len()))
    }
}

fn decode(coding: &Coding, cx: &mut Call) -> Result<()> {
    let (mut codes, mut offsets, mut splits) = (Vec::new(), Vec::new(), Splits::default());
    for text in cx.input("input")?.as_slice::<ByteString>()? {
        let mut fault = None;
        coding.input.decode(text, &mut |c, offset| {
            fault = fault.or(c.is_none().then_some(offset));
            if let Some(code) = coding.accepted(c).or(coding.replacement) {
                codes.push(code as i32);
                offsets.push(offset as i64);
            }
        });
        coding.check(fault, text)?;
        splits.end_row(codes.len());
    }
    let outputs = [splits.tensor(cx.attr("Tsplits")?)?, Tensor::vector(codes), Tensor::vector(offsets)];
    cx.set_all(outputs.into_iter().take(cx.node.output_count))
}

fn encode(coding: &Coding, cx: &mut Call) -> Result<()> {
    let (codes, bounds) = (cx.ints("input_values")?, cx.input("input_splits")?);
    let (mut output, mut text) = (StringsBuilder::new(cx.budget), Vec::new());
    for row in Splits::read(&bounds, codes.len())?.rows() {
        for &code in &codes[row] {
            let c = char::from_u32(code as u32);
            ensure!(c.is_some() || !coding.strict, "{code} is not the code point of a character");
            coding.write(c.map(u32::from), &mut text);
        }
        output.join([text.drain(..)], b"")?;
    }
    cx.output(output.finish_vector()?)
}

fn transcode(coding: &Coding, cx: &mut Call) -> Result<()> {
    let mut converted = Vec::new();
    cx.output(map_strings(&cx.input("input")?, cx.budget, |text, output| {
        let mut fault = None;
        coding.input.decode(text, &mut |c, offset| {
            let code = coding.accepted(c);
            fault = fault.or(code.is_none().then_some(offset));
            coding.write(code, &mut converted);
        });
        coding.check(fault, text)?;
        output.append(converted.drain(..).as_slice())
    })?)
}

fn script(cx: &mut Call) -> Result<()> {
    let input = cx.input("input")?;
    let scripts = input.as_slice::<i32>()?.iter().map(|&code| match script_of(code) {
        Some(script) => number_of(script),
        None => -1,
    });
    cx.output(Tensor::from_vec(input.dims(), scripts.collect())?)
}

/// Nothing for a number that is no code point.
pub fn script_of(code: i32) -> Option<Script> {
    match u8::try_from(code) {
        Ok(b'a'..=b'z' | b'A'..=b'Z') => Some(Script::Latin),
        Ok(..0x80) => Some(Script::Common),
        _ => (0..=0x10_ffff)
            .contains(&code)
            .then(|| char::from_u32(code as u32).map_or(Script::Unknown, |c| c.script())),
    }
}

fn number_of(script: Script) -> i32 {
    static NUMBERS: LazyLock<FxHashMap<&str, i32>> = LazyLock::new(|| SCRIPTS.split(' ').zip(0..).collect());
    *NUMBERS.get(script.short_name()).unwrap_or_else(|| &NUMBERS["Zzzz"])
}
