//! Regular expressions.

use regex::bytes::Regex;
use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_tensor::{ByteString, Tensor};

use super::re2;
use crate::last_used::LastUsed;
use crate::text::map_strings;
use crate::{Call, Registry};

pub(super) fn register(ops: &mut Registry) {
    ops.add_prepared("StaticRegexFullMatch", |node| compile(node.attr("pattern")?, true), full_match);
    ops.add_prepared(
        "RegexFullMatch",
        |_| Ok(LastUsed::default()),
        |last, cx| full_match(&*last.get(cx.input("pattern")?, |text| from_input(text, true))?, cx),
    );
    ops.add_prepared(
        "StaticRegexReplace",
        |node| compile(node.attr("pattern")?, false),
        |regex, cx| replace(regex, cx.attr("rewrite")?, cx),
    );
    ops.add_prepared(
        "RegexReplace",
        |_| Ok(LastUsed::default()),
        |last, cx| {
            let regex = last.get(cx.input("pattern")?, |text| from_input(text, false))?;
            replace(&regex, &cx.scalar::<ByteString>("rewrite")?, cx)
        },
    );
}

fn compile(pattern: &[u8], whole: bool) -> Result<Regex> {
    let text = str::from_utf8(pattern).map_err(|_| invalid!("it is not UTF-8"));
    let compiled = text.and_then(re2::translate).and_then(|translated| {
        let anchored = if whole { format!(r"\A(?:{translated})\z") } else { translated };
        // All but the last line of the message shows the translation, which the user never wrote.
        Regex::new(&anchored)
            .map_err(|error| invalid!("{}", error.to_string().rsplit("error: ").next().unwrap_or_default()))
    });
    compiled.map_err(|error| {
        error.context(format_args!("the pattern {:?} is invalid", String::from_utf8_lossy(pattern)))
    })
}

/// Compiles a scalar in RE2's syntax, to match a `whole` string or any part of one.
pub fn from_input(pattern: &Tensor, whole: bool) -> Result<Regex> {
    ensure!(pattern.rank() == 0, "a pattern must have rank 0, but is {}", pattern.shape());
    compile(&pattern.to_scalar::<ByteString>()?, whole)
}

fn full_match(regex: &Regex, cx: &mut Call) -> Result<()> {
    let input = cx.input("input")?;
    let matches = input.as_slice::<ByteString>()?.iter().map(|text| regex.is_match(text));
    cx.output(Tensor::from_vec(input.dims(), matches.collect())?)
}

enum Piece<'a> {
    Text(&'a [u8]),
    Group(usize),
}

/// `\0` to `\9` name groups and `\\` is a backslash. RE2 stops writing at any other escape.
fn pieces(mut rewrite: &[u8]) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    loop {
        let (piece, len) = match rewrite {
            [b'\\', digit @ b'0'..=b'9', ..] => (Piece::Group(usize::from(digit - b'0')), 2),
            [b'\\', b'\\', ..] => (Piece::Text(b"\\"), 2),
            [] | [b'\\', ..] => return pieces,
            _ => {
                let len = memchr::memchr(b'\\', rewrite).unwrap_or(rewrite.len());
                (Piece::Text(&rewrite[..len]), len)
            }
        };
        pieces.push(piece);
        rewrite = &rewrite[len..];
    }
}

fn replace(regex: &Regex, rewrite: &[u8], cx: &mut Call) -> Result<()> {
    let (input, global, pieces) = (cx.input("input")?, cx.attr::<bool>("replace_global")?, pieces(rewrite));
    let last_group = pieces
        .iter()
        .filter_map(|piece| if let Piece::Group(group) = piece { Some(*group) } else { None })
        .max();
    if last_group.is_some_and(|group| group >= regex.captures_len()) {
        // RE2 reports this by replacing nothing.
        return cx.output(input);
    }
    let mut groups = regex.capture_locations();
    cx.output(map_strings(&input, cx.budget, |text, output| {
        let (mut copied, mut from, mut last_end) = (0, 0, None);
        while from <= text.len() && (global || last_end.is_none()) {
            let found = match last_group {
                Some(_) => regex.captures_read_at(&mut groups, text, from),
                None => regex.find_at(text, from),
            };
            let Some(found) = found else { break };
            if found.is_empty() && Some(found.start()) == last_end {
                // An empty match may not touch the match before it: move on by a whole character.
                let next = text[from..text.len().min(from + 4)].utf8_chunks().next();
                from += next.and_then(|chunk| chunk.valid().chars().next()).map_or(1, char::len_utf8);
                continue;
            }
            output.append(&text[copied..found.start()])?;
            for piece in &pieces {
                output.append(match *piece {
                    Piece::Text(literal) => literal,
                    Piece::Group(group) => groups.get(group).map_or(&[], |(start, end)| &text[start..end]),
                })?;
            }
            (copied, from, last_end) = (found.end(), found.end(), Some(found.end()));
        }
        output.append(&text[copied..])
    })?)
}
