//! Splits arguments into options and operands, the way `getopt_long` does.

use serde::Deserialize;

use crate::arg::Arg;
use crate::paths;

/// A list of words, written in the tables as one string with blanks between them.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "String")]
pub(crate) struct Names(Vec<String>);

impl From<String> for Names {
    fn from(text: String) -> Self {
        Self(text.split_whitespace().map(Into::into).collect())
    }
}

impl Names {
    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, word: &str) -> bool {
        self.iter().any(|name| name == word)
    }

    /// Like [`Self::has`], with `*` in a name standing for anything.
    pub fn matches(&self, word: &str) -> bool {
        self.iter().any(|name| paths::matches(name, word))
    }

    /// Like [`Self::has`], but a long option may be abbreviated.
    pub fn has_option(&self, option: &str) -> bool {
        let is_long = option.len() > 2 && option.starts_with("--");
        self.iter().any(|name| name == option || is_long && name.starts_with(option))
    }
}

pub(crate) struct Opt {
    /// With its dashes: `-r`, also when bundled, or `--recursive`.
    pub name: String,
    pub value: Option<Arg>,
}

#[derive(Default)]
pub(crate) struct Parsed<'a> {
    pub options: Vec<Opt>,
    pub operands: Vec<&'a Arg>,
    /// How many operands come before `--`, if there is one.
    pub separator: Option<usize>,
}

impl<'a> Parsed<'a> {
    /// For programs that take options anywhere.
    pub fn new(args: &'a [Arg], takes_value: impl Fn(&str) -> bool) -> Self {
        let mut parsed = Self::default();
        let mut rest = args;
        loop {
            rest = parsed.take_options(rest, &takes_value);
            if parsed.separator.is_some() {
                parsed.operands.extend(rest);
                return parsed;
            }
            let Some((operand, after)) = rest.split_first() else { return parsed };
            parsed.operands.push(operand);
            rest = after;
        }
    }

    /// For programs whose options end at the first operand. Also returns the arguments from there on.
    pub fn leading(args: &'a [Arg], takes_value: impl Fn(&str) -> bool) -> (Self, &'a [Arg]) {
        let mut parsed = Self::default();
        let rest = parsed.take_options(args, &takes_value);
        (parsed, rest)
    }

    fn take_options(&mut self, args: &'a [Arg], takes_value: &impl Fn(&str) -> bool) -> &'a [Arg] {
        let mut rest = args.iter();
        while let Some(arg) =
            rest.as_slice().first().filter(|arg| arg.text.len() > 1 && arg.text.starts_with('-'))
        {
            rest.next();
            if arg.text == "--" {
                self.separator = Some(self.operands.len());
                break;
            }
            if arg.text.starts_with("--") {
                let (name, value) = match arg.text.split_once('=') {
                    Some((name, _)) => (name, Some(arg.after(name.len() + 1))),
                    None if takes_value(&arg.text) => (&*arg.text, rest.next().cloned()),
                    None => (&*arg.text, None),
                };
                self.options.push(Opt { name: name.into(), value });
                continue;
            }
            for (at, letter) in arg.text.char_indices().skip(1) {
                let name = String::from_iter(['-', letter]);
                if !takes_value(&name) {
                    self.options.push(Opt { name, value: None });
                    continue;
                }
                let end = at + letter.len_utf8();
                let value = if end < arg.text.len() { Some(arg.after(end)) } else { rest.next().cloned() };
                self.options.push(Opt { name, value });
                break;
            }
        }
        rest.as_slice()
    }

    pub fn has(&self, name: &str) -> bool {
        self.options.iter().any(|option| option.name == name)
    }

    pub fn has_any(&self, names: &Names) -> bool {
        self.options.iter().any(|option| names.has_option(&option.name))
    }

    pub fn values(&self, names: &Names) -> impl Iterator<Item = &Arg> {
        self.options
            .iter()
            .filter(|option| names.has_option(&option.name))
            .filter_map(|option| option.value.as_ref())
    }
}
