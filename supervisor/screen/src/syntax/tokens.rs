//! Operators, words and reserved words, as tokens for brush's grammar.

use brush_parser::ast::CompoundList;
use brush_parser::{ParserOptions, SourceSpan, Token};

use super::heredoc::Pending;
use super::redirects::descriptor;
use super::words::Position;
use super::{Descriptor, Error, Item, Kind, Lexer, Piece, Program, Result, Word};
use super::{bare, is_assignment};

const INVALID: Error = Error::Syntax("it is not valid shell syntax");

const OPERATORS: [&str; 9] = [";;&", ";;", ";&", ";", "&&", "&", "||", "|&", "|"];

#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Line,
    Parenthesis,
    Source,
}

/// What the next word is, which decides whether it can be a reserved word.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Expect {
    Command,
    /// After an assignment or a redirection, and before the command's name.
    Name,
    Argument,
    LoopVariable,
    MenuVariable,
    LoopIn,
    CaseSubject,
    CaseIn,
    FirstPattern,
    Pattern,
    FunctionName,
    CoprocessName,
    CoprocessBody,
}

enum Open {
    /// With the index of its first token.
    Case(usize),
    Other,
}

pub(super) struct Tokens {
    list: Vec<Token>,
    pub items: Vec<Item>,
    pub heredocs: Vec<Pending>,
    pub expect: Expect,
    /// The constructs that are still open.
    open: Vec<Open>,
    /// Whether the command goes on past a newline.
    unfinished: bool,
    /// Items carry the positions, so every token shares one empty span.
    span: SourceSpan,
}

impl Tokens {
    pub fn operator(&mut self, text: &str) {
        self.list.push(Token::Operator(text.into(), self.span.clone()));
    }

    fn keyword(&mut self, text: &str) {
        self.list.push(Token::Word(text.into(), self.span.clone()));
    }

    pub fn item(&mut self, start: usize, end: usize, kind: Kind) {
        self.list.push(Token::Word(format!("%{}", self.items.len()), self.span.clone()));
        self.items.push(Item { span: start..end, kind });
    }

    /// `((...))` and `[[...]]` are compound commands, so brush is shown a group.
    fn compound_item(&mut self, start: usize, end: usize, kind: Kind) {
        self.keyword("{");
        self.item(start, end, kind);
        self.operator(";");
        self.keyword("}");
        self.expect = Expect::Command;
    }

    fn follows_pipe(&self) -> bool {
        matches!(self.list.last(), Some(Token::Operator(text, _)) if text == "|" || text == "|&")
    }
}

impl Lexer {
    /// The next complete line. Bash runs each before it reads on, so a later error undoes nothing.
    pub fn next_line(&mut self) -> Result<Option<Program>> {
        if self.peek().is_none() {
            return Ok(None);
        }
        let depth = self.depth;
        let program = self.program(End::Line);
        self.depth = depth;
        program.map(Some)
    }

    /// The commands up to the `)` that ends a substitution.
    pub(super) fn substitution(&mut self) -> Result<Program> {
        self.nested(|lexer| lexer.program(End::Parenthesis))
    }

    pub(super) fn whole_program(&mut self) -> Result<Program> {
        self.program(End::Source)
    }

    fn program(&mut self, end: End) -> Result<Program> {
        let mut tokens = Tokens {
            list: Vec::with_capacity(16),
            items: Vec::with_capacity(8),
            heredocs: Vec::new(),
            expect: Expect::Command,
            open: Vec::new(),
            unfinished: false,
            span: SourceSpan::default(),
        };
        loop {
            self.skip_blanks_and_comment();
            match self.peek() {
                None if end == End::Parenthesis => return Err(Error::Syntax("a `$(` is not closed")),
                None => {
                    self.unterminated_heredoc |= !tokens.heredocs.is_empty();
                    break;
                }
                Some(b'\n') => {
                    self.newline(&mut tokens, end)?;
                    if end == End::Line && tokens.open.is_empty() && !tokens.unfinished {
                        break;
                    }
                }
                Some(b')') if end == End::Parenthesis && tokens.open.is_empty() => {
                    if !tokens.heredocs.is_empty() {
                        return Err(Error::Syntax("a here-document starts in `$(...)` and ends outside it"));
                    }
                    self.at += 1;
                    break;
                }
                Some(byte) => {
                    tokens.unfinished = false;
                    self.token(byte, &mut tokens)?;
                }
            }
        }
        if !tokens.open.is_empty() {
            return Err(INVALID);
        }
        Ok(Program { source: self.source.clone(), lists: parse(&tokens.list)?, items: tokens.items })
    }

    fn newline(&mut self, tokens: &mut Tokens, end: End) -> Result<()> {
        self.at += 1;
        for pending in std::mem::take(&mut tokens.heredocs) {
            let body = self.heredoc_body(&pending, end == End::Parenthesis)?;
            if let Kind::Redirect(redirect) = &mut tokens.items[pending.item].kind {
                redirect.target = body;
            }
        }
        tokens.operator("\n");
        if !matches!(tokens.expect, Expect::LoopIn | Expect::CaseIn | Expect::FirstPattern) {
            tokens.expect = Expect::Command;
        }
        Ok(())
    }

    fn token(&mut self, byte: u8, tokens: &mut Tokens) -> Result<()> {
        let start = self.at;
        match byte {
            b'(' => self.open_parenthesis(tokens),
            b')' => {
                self.at += 1;
                tokens.operator(")");
                if tokens.expect != Expect::Pattern {
                    self.close(tokens)?;
                }
                tokens.expect = Expect::Command;
                Ok(())
            }
            b'&' if self.sees("&>") => self.redirect(start, Descriptor::Default, tokens),
            b'<' | b'>' if !self.sees_process() => self.redirect(start, Descriptor::Default, tokens),
            b';' | b'&' | b'|' => {
                let operator = OPERATORS.into_iter().find(|operator| self.eat(operator)).unwrap_or(";");
                tokens.operator(operator);
                tokens.unfinished = matches!(operator, "&&" | "||" | "|&" | "|");
                tokens.expect = match operator {
                    ";;&" | ";;" | ";&" => Expect::FirstPattern,
                    "|" if tokens.expect == Expect::Pattern => Expect::Pattern,
                    _ => Expect::Command,
                };
                Ok(())
            }
            _ => self.word_token(tokens),
        }
    }

    fn open(&mut self, tokens: &mut Tokens, construct: Open) -> Result<()> {
        tokens.open.push(construct);
        self.descend()
    }

    /// A `case` is parsed as soon as it closes, and stays as one item. On a syntax error brush parses
    /// a `case` twice, which would double the time with each one around it.
    fn close(&mut self, tokens: &mut Tokens) -> Result<()> {
        if let Open::Case(first) = tokens.open.pop().ok_or(INVALID)? {
            let lists = parse(&tokens.list.split_off(first))?;
            tokens.compound_item(self.at, self.at, Kind::Case(lists));
        }
        self.depth -= 1;
        Ok(())
    }

    fn open_parenthesis(&mut self, tokens: &mut Tokens) -> Result<()> {
        let start = self.at;
        self.at += 1;
        if tokens.expect == Expect::FirstPattern {
            tokens.operator("(");
            tokens.expect = Expect::Pattern;
            return Ok(());
        }
        if let Some(expression) = self.arithmetic()? {
            if tokens.expect == Expect::LoopVariable {
                tokens.item(start, self.at, Kind::Arithmetic(expression));
                tokens.expect = Expect::LoopIn;
            } else {
                tokens.compound_item(start, self.at, Kind::Arithmetic(expression));
            }
            return Ok(());
        }
        tokens.operator("(");
        tokens.expect = Expect::Command;
        self.skip_blanks();
        if self.eat(")") {
            tokens.operator(")");
            tokens.unfinished = true;
            return Ok(());
        }
        // Brush reads any two opening parentheses in a row as arithmetic.
        tokens.operator("\n");
        self.open(tokens, Open::Other)
    }

    fn word_token(&mut self, tokens: &mut Tokens) -> Result<()> {
        let start = self.at;
        let before_name = matches!(tokens.expect, Expect::Command | Expect::Name | Expect::CoprocessName);
        let word = self.word(if before_name { Position::Command } else { Position::Argument })?;
        if let Some(text) = bare(&word) {
            if matches!(self.peek(), Some(b'<' | b'>'))
                && let Some(descriptor) = descriptor(text)
            {
                return self.redirect(start, descriptor, tokens);
            }
            if self.reserved_word(text, start, tokens)? {
                return Ok(());
            }
        }
        let expected = tokens.expect;
        tokens.unfinished = expected == Expect::FunctionName;
        tokens.expect = match expected {
            _ if before_name && is_assignment(&word) => Expect::Name,
            Expect::LoopVariable | Expect::MenuVariable => Expect::LoopIn,
            Expect::CaseSubject => Expect::CaseIn,
            Expect::FirstPattern | Expect::Pattern => Expect::Pattern,
            Expect::FunctionName => Expect::Command,
            Expect::CoprocessName => Expect::CoprocessBody,
            _ => Expect::Argument,
        };
        let kind = if expected == Expect::MenuVariable { Kind::Menu(word) } else { Kind::Word(word) };
        tokens.item(start, self.at, kind);
        Ok(())
    }

    /// Emits `text` if it is a reserved word here.
    fn reserved_word(&mut self, text: &str, start: usize, tokens: &mut Tokens) -> Result<bool> {
        let (next, opens) = match (tokens.expect, text) {
            (Expect::LoopIn, "in") => (Expect::Argument, None),
            (Expect::LoopIn, "do") => (Expect::Command, None),
            (Expect::CaseIn, "in") => (Expect::FirstPattern, None),
            (Expect::CoprocessBody, "{") => (Expect::Command, Some(Open::Other)),
            (Expect::FirstPattern, "esac") | (Expect::Command, "esac" | "fi" | "done" | "}") => {
                tokens.keyword(text);
                tokens.expect = Expect::Command;
                return self.close(tokens).map(|()| true);
            }
            (Expect::Command | Expect::CoprocessName, _) => match text {
                "if" | "while" | "until" | "{" => (Expect::Command, Some(Open::Other)),
                "then" | "elif" | "else" | "do" | "!" | "in" | "]]" => (Expect::Command, None),
                "for" => (Expect::LoopVariable, Some(Open::Other)),
                "select" => (Expect::MenuVariable, Some(Open::Other)),
                "case" => (Expect::CaseSubject, Some(Open::Case(tokens.list.len()))),
                "function" => (Expect::FunctionName, None),
                "coproc" => {
                    // No token marks its end, so it counts for the rest of the line.
                    self.descend()?;
                    (Expect::CoprocessName, None)
                }
                "time" if !tokens.follows_pipe() => return Ok(self.skip_time_options()),
                "[[" => {
                    let words = self.test_words()?;
                    tokens.compound_item(start, self.at, Kind::Test(words));
                    return Ok(true);
                }
                _ => return Ok(false),
            },
            _ => return Ok(false),
        };
        if let Some(construct) = opens {
            self.open(tokens, construct)?;
        }
        tokens.keyword(if text == "select" { "for" } else { text });
        tokens.expect = next;
        Ok(true)
    }

    /// The keyword `time` changes nothing that the screen judges. Returns whether a command follows.
    fn skip_time_options(&mut self) -> bool {
        for option in [["-p ", "-p\t"], ["-- ", "--\t"]] {
            self.skip_blanks();
            option.into_iter().any(|spelling| self.eat(spelling));
        }
        !matches!(self.peek(), None | Some(b'\n' | b';' | b')' | b'#'))
    }

    fn test_words(&mut self) -> Result<Vec<Word>> {
        let mut words: Vec<Word> = Vec::new();
        loop {
            self.skip_blanks_and_comment();
            let is_regex = words.last().is_some_and(|word| bare(word) == Some("=~"));
            let word = self.word(if is_regex { Position::Regex } else { Position::Argument })?;
            if bare(&word) == Some("]]") {
                return Ok(words);
            }
            if !word.is_empty() {
                words.push(word);
            } else if let Some(operator) =
                ["&&", "||", "(", ")", "<", ">"].into_iter().find(|op| self.eat(op))
            {
                words.push(vec![Piece::Text { text: operator.into(), quoted: false }]);
            } else if !self.eat("\n") {
                return Err(Error::Syntax("a `[[` is not closed"));
            }
        }
    }
}

fn parse(tokens: &[Token]) -> Result<Vec<CompoundList>> {
    let tree = brush_parser::parse_tokens(tokens, &ParserOptions::default());
    tree.map(|tree| tree.complete_commands).map_err(|_| INVALID)
}
