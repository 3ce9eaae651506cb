//! Bash source to a syntax tree.
//!
//! brush-parser supplies the grammar of lists, pipelines and compound commands. The tokens come from
//! the lexer here, for three reasons: it counts nesting before anything recurses; it reads each
//! substitution once, where brush leaves it as text to be parsed again at every level; and brush's
//! tokenizer can panic, and misreads comments, `case` and here-documents inside `$(...)`.
//!
//! Brush sees each word and redirection as a placeholder that indexes the [`Program`]'s items.

mod escapes;
mod heredoc;
mod lexer;
mod parameter;
mod redirects;
mod tokens;
mod words;

use std::ops::Range;
use std::rc::Rc;

use brush_parser::ast;

pub(crate) use escapes::decode_escapes;
pub(crate) use lexer::Lexer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Error {
    TooDeep,
    Syntax(&'static str),
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

pub(crate) struct Program {
    source: Rc<str>,
    pub lists: Vec<ast::CompoundList>,
    items: Vec<Item>,
}

impl Program {
    /// The item behind a word of the syntax tree. A reserved word that brush took as a name has none.
    pub fn item(&self, placeholder: &str) -> Option<&Item> {
        self.items.get(placeholder.strip_prefix('%')?.parse::<usize>().ok()?)
    }

    pub fn text(&self, span: &Range<usize>) -> &str {
        self.source.get(span.clone()).unwrap_or_default()
    }
}

pub(crate) struct Item {
    pub span: Range<usize>,
    pub kind: Kind,
}

pub(crate) enum Kind {
    Word(Word),
    Redirect(Redirect),
    /// `((...))`, alone or as the head of a `for`.
    Arithmetic(Word),
    /// The words of `[[ ... ]]`.
    Test(Vec<Word>),
    /// The variable of a `select`, which brush parses as a `for`.
    Menu(Word),
    /// A `case`, already parsed.
    Case(Vec<ast::CompoundList>),
}

pub(crate) struct Redirect {
    pub descriptor: Descriptor,
    pub operation: Operation,
    /// The file, descriptor or here-text.
    pub target: Word,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Descriptor {
    Default,
    Number(u32),
    /// `{name}>file`, which assigns to a variable.
    Variable,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Operation {
    Read,
    Write,
    Append,
    DuplicateInput,
    DuplicateOutput,
    Here,
}

pub(crate) type Word = Vec<Piece>;

pub(crate) enum Piece {
    Text {
        text: String,
        quoted: bool,
    },
    Parameter(Box<Parameter>),
    Command {
        program: Rc<Program>,
        quoted: bool,
    },
    Process {
        program: Rc<Program>,
        is_output: bool,
    },
    Arithmetic(Word),
    /// The brackets of `name[...]=`.
    Subscript(Word),
    /// The elements of `name=(...)`.
    Array(Vec<Word>),
    /// An extended pattern or a regular expression's group.
    Group(Word),
}

pub(crate) struct Parameter {
    pub name: String,
    pub quoted: bool,
    pub subscript: Option<Word>,
    pub modifier: Modifier,
    pub operand: Word,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Modifier {
    None,
    /// `:-`
    Default,
    /// `:=`
    Assign,
    /// `:?`
    Required,
    /// `${#name}`
    Length,
    /// `${name:offset}`, whose operand is arithmetic.
    Slice,
    /// Trimming, replacing or changing case.
    Edit,
    /// `${!name}` and `${name@P}`, which evaluate the value as code.
    Evaluate,
}

/// The text of a word that has no quoting or expansion.
pub(crate) fn bare(word: &[Piece]) -> Option<&str> {
    match word {
        [Piece::Text { text, quoted: false }] => Some(text),
        _ => None,
    }
}

pub(crate) fn is_name(text: &str) -> bool {
    !text.is_empty()
        && !text.starts_with(|c: char| c.is_ascii_digit())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

pub(crate) fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether a word has the form `name=`, `name+=` or `name[...]=`.
pub(crate) fn is_assignment(word: &[Piece]) -> bool {
    match word {
        [Piece::Text { quoted: false, .. }, Piece::Subscript(_), Piece::Text { text, quoted: false }, ..] => {
            text.starts_with('=') || text.starts_with("+=")
        }
        [Piece::Text { text, quoted: false }, ..] => {
            text.split_once('=').is_some_and(|(name, _)| is_name(name.strip_suffix('+').unwrap_or(name)))
        }
        _ => false,
    }
}
