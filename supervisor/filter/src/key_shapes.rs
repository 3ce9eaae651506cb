//! Decides whether what follows a prefix is a key.

/// A token is judged by this much of it, which bounds the work for each prefix.
const JUDGED: usize = 96;
const MAX_PART: usize = 4096;
const MAX_PEM: usize = 64 * 1024;
/// The most between two lines of a PEM body: headers, quotes, or the file names that grep adds.
const MAX_PEM_GAP: usize = 200;
const FIELD_MARKS: &str = "-_.~+/=%";

#[derive(Clone, Copy)]
pub enum Shape {
    /// At least this many letters, digits and these marks, which look random.
    Token(usize, &'static str),
    /// At least this many lower-case letters.
    Letters(usize),
    /// `=` or `:` and a value of at least this length.
    Field(usize),
    Authorization,
    Jwt,
    Pem,
    UrlPassword,
}

/// Where a key is, counted from the end of its prefix.
pub struct Found {
    /// `None` if the prefix is part of the key.
    pub start: Option<usize>,
    pub end: usize,
    /// If set, the key goes on for as long as there are letters, digits and these marks.
    pub goes_on: Option<&'static str>,
}

/// The verdict depends on bytes still to come.
pub struct Undecided;

/// The text after a prefix.
pub struct Reader<'a> {
    text: &'a [u8],
    at_end: bool,
    pub at: usize,
    /// Where the value of a labelled key starts, once the reader is there.
    pub value_start: Option<usize>,
}

pub fn is_token_byte(byte: u8, marks: &str) -> bool {
    byte.is_ascii_alphanumeric() || marks.bytes().any(|mark| mark == byte)
}

/// Tells a key from a placeholder (`xxxx`, `YOUR_KEY_HERE`) and from a name in code.
fn looks_random(text: &[u8]) -> bool {
    let count = |is: fn(&u8) -> bool| text.iter().filter(|byte| is(byte)).count();
    let distinct = text.iter().fold(0u128, |seen, byte| seen | 1 << (byte & 127)).count_ones();
    let is_mixed = count(u8::is_ascii_uppercase).min(count(u8::is_ascii_lowercase)) * 5 >= text.len();
    distinct >= 6 && (count(u8::is_ascii_digit) > 0 || is_mixed)
}

impl Shape {
    /// Whether the prefix is only a label, which stays in the output.
    pub fn is_labelled(self) -> bool {
        matches!(self, Self::Field(_) | Self::Authorization | Self::UrlPassword)
    }
}

impl<'a> Reader<'a> {
    pub fn new(text: &'a [u8], at_end: bool) -> Self {
        Self { text, at_end, at: 0, value_start: None }
    }

    pub fn read(&mut self, shape: Shape) -> Result<Option<Found>, Undecided> {
        match shape {
            Shape::Token(least, marks) => {
                let body = self.token(JUDGED, marks)?;
                // An AWS key id has only capitals and six of the digits, so one in thirty has no digit.
                let is_capitals = least == 16 && body.len() == 16 && body.iter().all(u8::is_ascii_uppercase);
                let is_key = looks_random(body) || (is_capitals && body.iter().any(|&byte| byte != body[0]));
                Ok(self.found(body.len() >= least && is_key, Some(marks)))
            }
            Shape::Letters(least) => {
                let body = self.take(least, |byte| byte.is_ascii_lowercase())?;
                Ok(self.found(body.len() == least, Some("")))
            }
            Shape::Field(least) => {
                Ok(if self.separator()? { self.value(least, looks_random)? } else { None })
            }
            Shape::Authorization => self.authorization(),
            Shape::Jwt => {
                let is_signed = self.token(MAX_PART, "-_")?.len() >= 8 && self.eat(b".")?;
                let has_claims =
                    is_signed && (self.eat(b".")? || self.token(16, "-_")?.len() == 16 || self.eat(b".")?);
                Ok(self.found(has_claims, Some("-_.")))
            }
            Shape::Pem => self.pem(),
            Shape::UrlPassword => self.url_password(),
        }
    }

    fn take(&mut self, most: usize, accepts: impl Fn(u8) -> bool) -> Result<&'a [u8], Undecided> {
        let rest = &self.text[self.at..];
        let length = rest.iter().take(most).take_while(|&&byte| accepts(byte)).count();
        if length == rest.len() && length < most && !self.at_end {
            return Err(Undecided);
        }
        self.at += length;
        Ok(&rest[..length])
    }

    fn token(&mut self, most: usize, marks: &str) -> Result<&'a [u8], Undecided> {
        self.take(most, |byte| is_token_byte(byte, marks))
    }

    fn eat(&mut self, word: &[u8]) -> Result<bool, Undecided> {
        let rest = &self.text[self.at..];
        if rest.len() < word.len() && word.starts_with(rest) && !self.at_end {
            return Err(Undecided);
        }
        let is_there = rest.starts_with(word);
        self.at += if is_there { word.len() } else { 0 };
        Ok(is_there)
    }

    fn found(&self, is_key: bool, goes_on: Option<&'static str>) -> Option<Found> {
        is_key.then_some(Found { start: self.value_start, end: self.at, goes_on })
    }

    fn separator(&mut self) -> Result<bool, Undecided> {
        let between = self.take(24, |byte| b" \t\"'\\]:=,>".contains(&byte))?;
        Ok(between.iter().any(|byte| b":=,".contains(byte)))
    }

    fn value(&mut self, least: usize, is_key: fn(&[u8]) -> bool) -> Result<Option<Found>, Undecided> {
        self.value_start = Some(self.at);
        let value = self.token(JUDGED, FIELD_MARKS)?;
        Ok(self.found(value.len() >= least && is_key(value), Some(FIELD_MARKS)))
    }

    fn authorization(&mut self) -> Result<Option<Found>, Undecided> {
        if !self.separator()? {
            return Ok(None);
        }
        let start = self.at;
        self.value_start = Some(start);
        let scheme = self.token(12, "-")?.to_ascii_lowercase();
        let schemes =
            ["bearer", "basic", "token", "bot", "apikey", "api-key", "key", "negotiate", "ntlm", "oauth"];
        if schemes.iter().any(|known| known.as_bytes() == scheme)
            && !self.take(4, |byte| byte == b' ')?.is_empty()
        {
            return self.value(8, |value| looks_random(value) || value.len() >= 32);
        }
        // With no scheme, what follows a comma is the next name in a list of headers.
        if self.text[..start].contains(&b',') {
            return Ok(None);
        }
        self.at = start;
        self.value(20, |value| {
            looks_random(value) && value.iter().filter(|byte| byte.is_ascii_digit()).count() > 2
        })
    }

    fn url_password(&mut self) -> Result<Option<Found>, Undecided> {
        let in_authority = |byte: u8| byte > b' ' && !b"/?#\"<>`\\[]".contains(&byte);
        self.value_start = Some(0);
        let user = self.take(256, |byte| in_authority(byte) && byte != b':')?;
        if !self.eat(b":")? {
            return Ok(None);
        }
        // A long user name is often the token itself.
        let start = if user.len() >= 20 { 0 } else { self.at };
        let password_start = self.at;
        let rest = self.take(MAX_PART, in_authority)?;
        let password = &rest[..memchr::memrchr(b'@', rest).unwrap_or(0)];
        let examples = ["password", "passwd", "pass", "pwd", "%s"];
        let is_placeholder = matches!(
            password,
            [b'{', .., b'}'] | [b'$', b'{' | b'(', ..] | [b'%', b'(', ..]
        ) || matches!(password, [b'$', name @ ..] if name.iter().all(|&c| c.is_ascii_uppercase() || c == b'_'))
            || password.iter().all(|byte| b"*x.".contains(byte))
            || examples.iter().any(|example| example.as_bytes().eq_ignore_ascii_case(password));
        Ok((!is_placeholder).then_some(Found {
            start: Some(start),
            end: password_start + password.len(),
            goes_on: None,
        }))
    }

    /// A header with no body is code that handles keys. A body that is cut short ends at its last line.
    fn pem(&mut self) -> Result<Option<Found>, Undecided> {
        let in_label = |byte: u8| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b' ';
        let label = self.take(40, in_label)?;
        if memchr::memmem::find(label, b"PRIVATE KEY").is_none() || !self.eat(b"-----")? {
            return Ok(None);
        }
        let header_end = self.at;
        let mut end = header_end;
        while self.at < MAX_PEM.min(end + MAX_PEM_GAP) {
            if self.eat(b"-----")? {
                if end > header_end && self.eat(b"END ")? {
                    self.take(40, in_label)?;
                    self.take(5, |byte| byte == b'-')?;
                    end = self.at;
                }
                break;
            }
            let line = self.token(MAX_PEM, "+/=")?;
            if line.len() >= 32 && looks_random(line) {
                end = self.at;
            } else if line.is_empty() && self.take(1, |_| true)?.is_empty() {
                break;
            }
        }
        Ok((end > header_end).then_some(Found { start: None, end, goes_on: None }))
    }
}
