//! Operators, reserved words and redirections, as tokens for brush's grammar.

use brush_parser::{ParserOptions, SourceSpan, Token};

use super::heredoc::Pending;
use super::words::Position;
use super::{Descriptor, Error, Item, Kind, Lexer, Operation, Piece, Program, Redirect, Result, Word};
use super::{bare, is_assignment, is_name, is_number};

/// How many levels a `case` counts for. On a syntax error brush parses each enclosing `case` twice.
const CASE_LEVELS: usize = 10;

const OPERATORS: [&str; 9] = [";;&", ";;", ";&", ";", "&&", "&", "||", "|&", "|"];

#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Line,
    Parenthesis,
    Source,
}

/// What the next word is, which decides whether it can be a reserved word.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Expect {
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

struct Tokens {
    list: Vec<Token>,
    items: Vec<Item>,
    heredocs: Vec<Pending>,
    expect: Expect,
    /// The levels taken by each construct that is still open.
    open: Vec<usize>,
    /// Whether the command goes on past a newline.
    unfinished: bool,
    /// Items carry the positions, so every token shares one empty span.
    span: SourceSpan,
}

impl Tokens {
    fn operator(&mut self, text: &str) {
        self.list.push(Token::Operator(text.into(), self.span.clone()));
    }

    fn keyword(&mut self, text: &str) {
        self.list.push(Token::Word(text.into(), self.span.clone()));
    }

    fn item(&mut self, start: usize, end: usize, kind: Kind) {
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
        let tree = brush_parser::parse_tokens(&tokens.list, &ParserOptions::default())
            .map_err(|_| Error::Syntax("it is not valid shell syntax"))?;
        Ok(Program { source: self.source.clone(), lists: tree.complete_commands, items: tokens.items })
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
                if tokens.expect != Expect::Pattern {
                    self.close(tokens);
                }
                tokens.operator(")");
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

    fn open(&mut self, tokens: &mut Tokens, levels: usize) -> Result<()> {
        tokens.open.push(levels);
        self.descend(levels)
    }

    fn close(&mut self, tokens: &mut Tokens) {
        self.depth -= tokens.open.pop().unwrap_or(0);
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
        self.open(tokens, 1)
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
        let (next, levels) = match (tokens.expect, text) {
            (Expect::LoopIn, "in") => (Expect::Argument, 0),
            (Expect::LoopIn, "do") => (Expect::Command, 0),
            (Expect::CaseIn, "in") => (Expect::FirstPattern, 0),
            (Expect::CoprocessBody, "{") => (Expect::Command, 1),
            (Expect::FirstPattern, "esac") | (Expect::Command, "esac" | "fi" | "done" | "}") => {
                // Brush parses a last item twice unless it is terminated.
                if text == "esac" && tokens.expect == Expect::Command {
                    tokens.operator(";;");
                }
                self.close(tokens);
                (Expect::Command, 0)
            }
            (Expect::Command | Expect::CoprocessName, _) => match text {
                "if" | "while" | "until" | "{" => (Expect::Command, 1),
                "then" | "elif" | "else" | "do" | "!" | "in" | "]]" => (Expect::Command, 0),
                "for" => (Expect::LoopVariable, 1),
                "select" => (Expect::MenuVariable, 1),
                "case" => (Expect::CaseSubject, CASE_LEVELS),
                "function" => (Expect::FunctionName, 0),
                "coproc" => {
                    // No token marks its end, so it counts for the rest of the line.
                    self.descend(1)?;
                    (Expect::CoprocessName, 0)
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
        if levels > 0 {
            self.open(tokens, levels)?;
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

    fn redirect(&mut self, start: usize, descriptor: Descriptor, tokens: &mut Tokens) -> Result<()> {
        const SPELLINGS: [(&str, Operation); 12] = [
            ("<<<", Operation::Here),
            ("<<-", Operation::Here),
            ("<<", Operation::Here),
            ("<&", Operation::DuplicateInput),
            ("<>", Operation::Write),
            ("<", Operation::Read),
            (">>", Operation::Append),
            (">&", Operation::DuplicateOutput),
            (">|", Operation::Write),
            (">", Operation::Write),
            ("&>>", Operation::Append),
            ("&>", Operation::Write),
        ];
        const NO_TARGET: Error = Error::Syntax("a redirection has no target");
        let (spelling, operation) =
            SPELLINGS.into_iter().find(|(text, _)| self.eat(text)).ok_or(NO_TARGET)?;
        let descriptor = match (spelling, descriptor) {
            ("<>", Descriptor::Default) => Descriptor::Number(0),
            _ => descriptor,
        };
        self.skip_blanks_and_comment();
        // The dash that closes a descriptor is a token by itself: `<&-ls` runs `ls`.
        let mut target = if spelling.ends_with('&') && self.eat("-") {
            vec![Piece::Text { text: "-".into(), quoted: false }]
        } else {
            self.word(Position::Argument)?
        };
        match spelling {
            _ if target.is_empty() => return Err(NO_TARGET),
            "<<" | "<<-" => {
                let delimiter = std::mem::take(&mut target);
                tokens.heredocs.push(Pending::new(tokens.items.len(), &delimiter, spelling == "<<-")?);
            }
            _ => {}
        }
        tokens.operator(">");
        tokens.item(start, self.at, Kind::Redirect(Redirect { descriptor, operation, target }));
        if tokens.expect == Expect::Command {
            tokens.expect = Expect::Name;
        }
        Ok(())
    }
}

fn descriptor(text: &str) -> Option<Descriptor> {
    if is_number(text) {
        return text.parse::<i32>().ok().map(|number| Descriptor::Number(number.unsigned_abs()));
    }
    let name = text.strip_prefix('{')?.strip_suffix('}')?;
    is_name(name.split('[').next()?).then_some(Descriptor::Variable)
}
