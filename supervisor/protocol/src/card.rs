//! The question put to the operator, and its one renderer.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Class, Finding, Preview, Rights, Severity, Tone, escape, format_duration, now_ms};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Card {
    pub id: String,
    /// All of it.
    pub command: String,
    pub language: String,
    pub cwd: String,
    pub workspace: String,
    pub client: String,
    pub uid: u32,
    pub session: String,
    pub profile: String,
    /// What is unusual about how it would run, such as `in the background`.
    pub manner: Vec<String>,
    pub class: Class,
    pub labels: Vec<String>,
    pub findings: Vec<Finding>,
    /// The parts of the command that caused the question.
    pub because: Vec<String>,
    pub rights: Rights,
    /// The answer holds only while these are unchanged.
    pub script_files: Vec<String>,
    pub expires_ms: u64,
    /// What an exact grant would allow, if one is on offer.
    pub exact: Option<String>,
    /// What a family grant would allow, if one is on offer.
    pub family: Option<String>,
    /// Only the operator sees it.
    #[schemars(skip)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preview: Option<Preview>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    Plain,
    Command,
    /// A part that caused the question.
    Cause,
    Alarm,
    Faint,
    Added,
    Removed,
}

impl From<Tone> for Style {
    fn from(tone: Tone) -> Self {
        match tone {
            Tone::Plain => Self::Plain,
            Tone::Heading => Self::Command,
            Tone::Added => Self::Added,
            Tone::Removed => Self::Removed,
            Tone::Alarm => Self::Alarm,
            Tone::Faint => Self::Faint,
        }
    }
}

impl Style {
    /// `text`, which is escaped already, in this style's ANSI colours if asked.
    pub fn paint(self, text: &str, colour: bool) -> String {
        let code = match self {
            Self::Plain => "0",
            Self::Command => "1",
            Self::Cause => "1;33",
            Self::Alarm => "1;31",
            Self::Faint => "2",
            Self::Added => "32",
            Self::Removed => "31",
        };
        if colour { format!("\x1b[{code}m{text}\x1b[0m") } else { text.into() }
    }
}

/// One line of a card: a short heading, then escaped text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    pub heading: &'static str,
    pub spans: Vec<(Style, String)>,
}

/// The width of the column of headings.
pub const HEADING_WIDTH: usize = 9;

/// Like the command, all that it wrote stands behind a bar.
fn preview_lines(Preview { ending, output, diff }: &Preview) -> Vec<Line> {
    let output = output.lines().map(|line| (Tone::Faint, escape::line(line)));
    let patches = diff.patch_lines();
    let barred = |(tone, text): (Tone, String)| Line {
        heading: "",
        spans: vec![(Style::Faint, "┊ ".into()), (tone.into(), text)],
    };
    let first = Line { heading: "preview", spans: vec![(Style::Plain, escape::line(ending))] };
    [first].into_iter().chain(output.chain(patches).chain(diff.summary()).map(barred)).collect()
}

impl Card {
    pub fn title(&self) -> String {
        let left = format_duration(self.expires_ms.saturating_sub(now_ms()) / 1000);
        escape::line(&format!("Request {} · {} · expires in {left}", self.id, self.class.name()))
    }

    /// The reasons come after the command, so that a long script cannot push them away from the prompt.
    pub fn lines(&self) -> Vec<Line> {
        let mut lines = self.command_lines();
        lines.extend(self.preview.iter().flat_map(preview_lines));
        let mut add = |heading, style, text: &str| {
            lines.push(Line { heading, spans: vec![(style, escape::line(text))] })
        };
        add("folder", Style::Plain, &self.cwd);
        if self.cwd != self.workspace {
            add("within", Style::Plain, &self.workspace);
        }

        let Self { client, uid, session, profile, .. } = self;
        add("client", Style::Plain, &format!("{client} (uid {uid}), session {session}, profile {profile}"));
        if !self.manner.is_empty() {
            add("runs", Style::Plain, &self.manner.join(", "));
        }
        for right in self.rights.worded() {
            add("asks to", Style::Alarm, &right);
        }
        for file in &self.script_files {
            add("script", Style::Plain, file);
        }
        let labelled = |part: &&String| self.findings.iter().any(|finding| finding.part == **part);
        for part in self.because.iter().filter(|part| {
            !["python", "file"].contains(&&*self.language) && **part != self.command && !labelled(part)
        }) {
            add("because", Style::Cause, &escape::start_of(part, 200));
        }
        for finding in &self.findings {
            let (heading, style) = if finding.severity == Severity::Note {
                ("note", Style::Plain)
            } else {
                ("danger", Style::Alarm)
            };
            add(heading, style, &format!("{}: {}", finding.label, finding.reason));
            add("", Style::Cause, &escape::start_of(&finding.part, 200));
        }
        for (kind, offer) in [("exact", &self.exact), ("family", &self.family)] {
            if let Some(wording) = offer {
                add(kind, Style::Faint, &format!("would allow {wording}"));
            }
        }
        lines
    }

    /// Each line of the command stands behind a bar, so that none can pass for one of the card's own.
    fn command_lines(&self) -> Vec<Line> {
        let causes: Vec<&str> = self
            .because
            .iter()
            .filter_map(|part| part.lines().next())
            .filter(|part| !part.is_empty())
            .collect();
        let text = self.command.strip_suffix('\n').unwrap_or(&self.command);
        let render = |(index, mut rest): (usize, &str)| {
            let mut spans = vec![(Style::Faint, "│ ".to_owned())];
            for cause in &causes {
                if let Some((before, after)) = rest.split_once(cause) {
                    spans.extend([
                        (Style::Command, escape::line(before)),
                        (Style::Cause, escape::line(cause)),
                    ]);
                    rest = after;
                }
            }
            spans.push((Style::Command, escape::line(rest)));
            let languages = ["bash", "python", "file"];
            let language = languages.into_iter().find(|name| *name == self.language).unwrap_or("command");
            Line { heading: if index == 0 { language } else { "" }, spans }
        };
        text.split('\n').enumerate().map(render).collect()
    }

    /// The whole card, with ANSI colours if asked.
    pub fn to_text(&self, colour: bool) -> String {
        let mut text = self.title() + "\n";
        for line in self.lines() {
            text += &format!("  {:HEADING_WIDTH$}", line.heading);
            for (style, span) in line.spans {
                text += &style.paint(&span, colour);
            }
            text.push('\n');
        }
        text
    }
}
