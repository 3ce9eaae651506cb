//! A word after expansion: as much of its value as can be known without running anything.

use std::rc::Rc;

/// Stands in a text for a stretch that is known only at run time. No real argument holds a NUL.
pub(crate) const HOLE: char = '\0';

/// Where a value comes from, from least to most telling.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Origin {
    #[default]
    Local,
    /// The results of `find`.
    Search,
    /// Downloaded or decoded, so the operator cannot read it on the card.
    Unseen,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Arg {
    /// The value or, when it is not `certain`, the best guess. Labels go by the guess; nothing is
    /// permitted on it.
    pub text: String,
    pub certain: bool,
    /// The pattern, with `\` escapes, if the value is one or more of its matches.
    pub pattern: Option<String>,
    /// Whether it may become several words at run time.
    pub splits: bool,
    /// Whether it is a number, whatever its value.
    pub numeric: bool,
    pub origin: Origin,
    /// What reading it yields, if it is a process substitution.
    pub feed: Option<Rc<Feed>>,
}

impl Arg {
    pub fn new(text: impl Into<String>) -> Self {
        let text = text.into();
        Self { certain: !text.contains(HOLE), text, ..Self::default() }
    }

    pub fn guess(text: impl Into<String>, origin: Origin) -> Self {
        Self { text: text.into(), origin, ..Self::default() }
    }

    pub fn unknown(origin: Origin) -> Self {
        Self::guess(HOLE, origin)
    }

    pub fn number() -> Self {
        Self { numeric: true, ..Self::unknown(Origin::Local) }
    }

    pub fn literal(&self) -> Option<&str> {
        (self.certain && self.pattern.is_none()).then_some(&self.text)
    }

    pub fn is(&self, text: &str) -> bool {
        self.literal() == Some(text)
    }

    /// The value after its first `length` bytes, as in `of=FILE`.
    pub fn after(&self, length: usize) -> Self {
        let (prefix, text) = self.text.split_at(length);
        let pattern = self.pattern.as_deref().map(|pattern| pattern.strip_prefix(prefix));
        Self {
            text: text.into(),
            certain: self.certain && pattern.is_none(),
            pattern: pattern.flatten().map(Into::into),
            feed: self.feed.clone(),
            ..*self
        }
    }

    /// The words as one text, as `eval` joins them.
    pub fn join(args: &[Self]) -> Self {
        let text = args.iter().map(|arg| arg.text.as_str()).collect::<Vec<_>>().join(" ");
        let origin = args.iter().map(|arg| arg.origin).max().unwrap_or_default();
        Self { certain: args.iter().all(|arg| arg.literal().is_some()), ..Self::guess(text, origin) }
    }
}

/// What flows through a pipe, a here-document or a substitution.
#[derive(Clone, Debug, Default)]
pub(crate) struct Feed {
    pub text: String,
    /// Whether `text` is exactly what flows, rather than a guess.
    pub certain: bool,
    pub origin: Origin,
    /// Files whose content is part of it.
    pub files: Vec<Arg>,
}

impl Feed {
    pub fn unknown(origin: Origin) -> Self {
        Self { text: format!("{HOLE}\n"), origin, ..Self::default() }
    }

    pub fn of(arg: Arg) -> Self {
        Self { certain: arg.literal().is_some(), text: arg.text, origin: arg.origin, files: Vec::new() }
    }

    pub fn size(&self) -> usize {
        self.text.len() + self.files.iter().map(|file| file.text.len() + 1).sum::<usize>()
    }

    pub fn append(&mut self, more: &Self) {
        self.text.push_str(&more.text);
        self.certain &= more.certain;
        self.origin = self.origin.max(more.origin);
        self.files.extend(more.files.iter().cloned());
    }
}
