//! What can end a sentence.

use std::sync::LazyLock;

use unicode_linebreak::{BreakClass, break_property};

use crate::chars::{self, CharSet};

/// What a token is, or what text starts with.
#[derive(Clone, Copy, Default)]
pub struct Mark {
    /// How far it reaches, in tokens or bytes.
    pub len: usize,
    pub is_terminal: bool,
    pub is_ellipsis: bool,
    pub is_acronym: bool,
    pub is_emoticon: bool,
    pub is_opening_bracket: bool,
    pub is_closing_bracket: bool,
    /// A closing bracket or a quotation mark.
    pub is_closing: bool,
    pub is_punctuation: bool,
}

impl Mark {
    fn of_char(c: Option<char>) -> Self {
        static TERMINAL: CharSet =
            CharSet::new(r"[\p{Sentence_Terminal}\x{37E}\x{55C}\x{55E}\x{17D4}\x{2024}\x{2026}]");
        static PUNCTUATION: CharSet = CharSet::new(r"[\pP\p{Dash}\p{Hyphen}`<>~\x{166D}]");
        let plain = Self { len: 1, ..Self::default() };
        let Some(c) = c.filter(|&c| !c.is_ascii_alphanumeric() && c != ' ') else { return plain };
        let class = break_property(c.into());
        let is_closing_bracket = matches!(class, BreakClass::ClosePunctuation | BreakClass::CloseParenthesis)
            || matches!(c, '>' | '\u{fd3f}');
        Self {
            is_terminal: TERMINAL.contains(c),
            is_ellipsis: c == '…',
            is_opening_bracket: class == BreakClass::OpenPunctuation || matches!(c, '<' | '\u{fd3e}'),
            is_closing_bracket,
            is_closing: is_closing_bracket
                || class == BreakClass::Quotation
                || matches!(c, '`' | '＂' | '＇'),
            is_punctuation: PUNCTUATION.contains(c),
            ..plain
        }
    }

    /// The token must not be empty.
    pub fn of_token(token: &[u8]) -> Self {
        let (c, len) = chars::first(token);
        let mark = Self::of_char(c.filter(|_| len == token.len()));
        match token {
            b"..." => Self { is_terminal: true, is_ellipsis: true, ..mark },
            b"''" => Self { is_closing: true, ..mark },
            _ => mark,
        }
    }

    /// The text must not be empty.
    pub fn starting(text: &[u8]) -> Self {
        let (c, char_len) = chars::first(text);
        let (mark, ellipsis, emoticon) = (Self::of_char(c), ellipsis_len(text), emoticon_len(text));
        let is_initial = |pair: &&[u8]| matches!(pair, [b'A'..=b'Z', b'.']);
        let acronym = Some(2 * text.chunks(2).take_while(is_initial).count()).filter(|&len| len > 2);
        let own = match text {
            [b'\'', b'\'', ..] => 2,
            _ if mark.is_terminal || mark.is_closing => char_len,
            _ => 1,
        };
        Self {
            len: emoticon.or(acronym).or(ellipsis).unwrap_or(own),
            is_ellipsis: ellipsis.is_some(),
            is_acronym: acronym.is_some(),
            is_emoticon: emoticon.is_some(),
            ..mark
        }
    }
}

pub fn ellipsis_len(text: &[u8]) -> Option<usize> {
    ["...", "…"].iter().find(|dots| text.starts_with(dots.as_bytes())).map(|dots| dots.len())
}

/// Those that tensorflow-text knows. The first that fits counts.
const EMOTICONS: &str = r"
    :(:) :) :( :o) :] :3 :> =] =) :} :^) :-D :-))))) :-)))) :-))) :-)) :-) >:[ :-( :-c :c :-< :< :-[ :[ :{ ;( :-|| :@
    >:( :'-( :'( :'-) :') D:< >:O :-O :-o :* :-* :^* ;-) ;) *-) *) ;-] ;] ;^) :-, >:P :-P :p =p :-p :P =P ;p ;-p ;P ;-P
    >:\ >:/ :-/ :-. :/ :\ =/ =\ :| :-| :$ :-# :# O:-) 0:-) 0:) 0;^) >:) >;) >:-) }:-) }:) 3:-) >_>^ ^<_< |;-) |-O :-J
    :-& :& #-) <3 8-) ^_^ :D =D O=) }=) B) B-) =| -_- o_o; u_u :-\ :s :S :-s :-S ;* ;-*=( >.< >:-( >=( ;_; T_T ='( >_<
    D: :o =o o.o :O =O O.O x_x X-( X( X-o X-O :X) (=^.^=) (=^..^=) =^_^= -<@% (]:{ <\3 ~@~ 8'( XD DX";

pub fn emoticon_len(text: &[u8]) -> Option<usize> {
    static BY_FIRST_BYTE: LazyLock<[Vec<&[u8]>; 256]> = LazyLock::new(|| {
        let mut lists = [const { Vec::new() }; 256];
        EMOTICONS.split_whitespace().map(str::as_bytes).for_each(|it| lists[usize::from(it[0])].push(it));
        lists
    });
    BY_FIRST_BYTE[usize::from(*text.first()?)].iter().find(|it| text.starts_with(it)).map(|it| it.len())
}
