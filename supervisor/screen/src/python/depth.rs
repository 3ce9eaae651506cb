//! Bounds the height of a Python syntax tree from its tokens, before the tree is built. Walking and
//! dropping the tree both recurse, and `1+1+...` is as tall as it is long.

use ruff_python_ast::token::TokenKind;
use ruff_python_parser::Mode;
use ruff_python_parser::lexer::lex;

use crate::MAX_DEPTH;

/// The most operators, attributes and calls that may be chained in one expression.
const MAX_CHAIN: usize = 1000;

/// One pair of brackets, or the statement itself.
#[derive(Default)]
struct Level {
    /// Operators since the last comma.
    chain: usize,
    /// A lambda reaches past the commas of its parameters.
    lambdas: usize,
    /// The tallest bracket since the last comma.
    inner: usize,
    tallest: usize,
}

pub(super) fn is_too_deep(source: &str, depth: usize) -> bool {
    let mut lexer = lex(source, Mode::Module);
    let (mut level, mut outer) = (Level::default(), Vec::new());
    let mut indents = 0_usize;
    loop {
        match lexer.next_token() {
            TokenKind::EndOfFile => return false,
            TokenKind::Indent => indents += 1,
            TokenKind::Dedent => indents = indents.saturating_sub(1),
            TokenKind::Newline | TokenKind::Semi => level = Level::default(),
            TokenKind::Comma => (level.chain, level.inner) = (0, 0),
            TokenKind::Lambda => level.lambdas += 1,
            kind @ (TokenKind::Lpar | TokenKind::Lsqb | TokenKind::Lbrace) => {
                level.chain += usize::from(kind != TokenKind::Lbrace);
                outer.push(std::mem::take(&mut level));
            }
            TokenKind::Rpar | TokenKind::Rsqb | TokenKind::Rbrace => {
                if let Some(enclosing) = outer.pop() {
                    let closed = std::mem::replace(&mut level, enclosing);
                    level.inner = level.inner.max(closed.tallest + 1);
                }
            }
            TokenKind::Identifier
            | TokenKind::Int
            | TokenKind::Float
            | TokenKind::String
            | TokenKind::FStringStart
            | TokenKind::FStringMiddle
            | TokenKind::FStringEnd
            | TokenKind::Comment
            | TokenKind::NonLogicalNewline => {}
            _ => level.chain += 1,
        }
        level.tallest = level.tallest.max(level.chain + level.lambdas + level.inner);
        if depth + indents + outer.len() > MAX_DEPTH || level.tallest > MAX_CHAIN {
            return true;
        }
    }
}
