//! Git's config syntax. Whatever this does not understand counts as an error, never as harmless.

use std::iter::Peekable;
use std::str::Chars;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Entry {
    /// Lower case, as is `key`.
    pub section: String,
    pub subsection: Option<String>,
    pub key: String,
    /// Absent for a bare key, which means true.
    pub value: Option<String>,
}

impl Entry {
    pub fn name(&self) -> String {
        let subsection = self.subsection.as_ref().map(|name| format!(".{name}")).unwrap_or_default();
        format!("{}{subsection}.{}", self.section, self.key)
    }

    pub fn text(&self) -> &str {
        self.value.as_deref().unwrap_or("true")
    }

    /// Whether this is one of `names`, which are separated by spaces. In `branch.*.remote` the star stands
    /// for any subsection, and in `color.*` for any key.
    pub fn is_one_of(&self, names: &str) -> bool {
        let key_of = |rest: &'_ str| match (&self.subsection, rest.strip_prefix("*.")) {
            (Some(_), Some(key)) => key == self.key,
            (None, None) => rest == self.key || rest == "*",
            _ => false,
        };
        names
            .split_whitespace()
            .filter_map(|name| name.split_once('.'))
            .any(|(section, rest)| section == self.section && key_of(rest))
    }
}

/// The entries up to the first error, and whether there was none.
pub fn parse(bytes: &[u8]) -> (Vec<Entry>, bool) {
    let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n");
    let mut entries = Vec::new();
    let complete = !text.contains('\0')
        && read_entries(&mut text.strip_prefix('\u{feff}').unwrap_or(&text).chars().peekable(), &mut entries)
            .is_some();
    (entries, complete)
}

type Input<'a> = Peekable<Chars<'a>>;

fn is_space(c: &char) -> bool {
    matches!(c, ' ' | '\t' | '\r')
}

fn take_while(input: &mut Input, wanted: impl Fn(&char) -> bool) -> String {
    std::iter::from_fn(|| input.next_if(&wanted)).collect()
}

fn read_entries(input: &mut Input, entries: &mut Vec<Entry>) -> Option<()> {
    let mut heading = None;
    while let Some(&c) = input.peek() {
        match c {
            '#' | ';' => drop(take_while(input, |&c| c != '\n')),
            '[' => heading = Some(read_heading(input)?),
            _ if c == '\n' || is_space(&c) => drop(input.next()),
            _ if c.is_ascii_alphabetic() => {
                let key = take_while(input, |&c| c.is_ascii_alphanumeric() || c == '-').to_ascii_lowercase();
                take_while(input, |&c| c == ' ' || c == '\t');
                let value = match input.next() {
                    None | Some('\n') => None,
                    Some('=') => Some(read_value(input)?),
                    Some(_) => return None,
                };
                let (section, subsection) = heading.clone()?;
                entries.push(Entry { section, subsection, key, value });
            }
            _ => return None,
        }
    }
    Some(())
}

fn read_heading(input: &mut Input) -> Option<(String, Option<String>)> {
    input.next();
    let name = take_while(input, |&c| c.is_ascii_alphanumeric() || c == '-' || c == '.').to_ascii_lowercase();
    if !name.is_empty() && input.next_if_eq(&']').is_some() {
        let old_style =
            name.split_once('.').map(|(section, rest)| (section.to_owned(), Some(rest.to_owned())));
        return Some(old_style.unwrap_or((name, None)));
    }
    if name.is_empty() || name.contains('.') || take_while(input, is_space).is_empty() || input.next()? != '"'
    {
        return None;
    }
    let mut subsection = String::new();
    loop {
        let c = match input.next()? {
            '"' => return input.next_if_eq(&']').map(|_| (name, Some(subsection))),
            '\\' => input.next()?,
            c => c,
        };
        subsection.push(Some(c).filter(|&c| c != '\n')?);
    }
}

fn read_value(input: &mut Input) -> Option<String> {
    let (mut value, mut spaces, mut quoted) = (String::new(), String::new(), false);
    loop {
        let c = input.next().unwrap_or('\n');
        match c {
            '\n' => return (!quoted).then_some(value),
            '#' | ';' if !quoted => drop(take_while(input, |&c| c != '\n')),
            _ if is_space(&c) && !quoted => spaces.extend((!value.is_empty()).then_some(c)),
            _ => {
                value += &std::mem::take(&mut spaces);
                match c {
                    '"' => quoted = !quoted,
                    '\\' => match input.next().unwrap_or('\n') {
                        '\n' => {}
                        't' => value.push('\t'),
                        'b' => value.push('\x08'),
                        'n' => value.push('\n'),
                        c @ ('\\' | '"') => value.push(c),
                        _ => return None,
                    },
                    _ => value.push(c),
                }
            }
        }
    }
}

/// A config file with exactly these entries.
pub fn write<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> String {
    let quote =
        |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"));
    let (mut text, mut last) = (String::new(), None);
    for entry in entries {
        let heading = (&entry.section, &entry.subsection);
        if last.replace(heading) != Some(heading) {
            let subsection =
                entry.subsection.as_ref().map(|name| format!(" {}", quote(name))).unwrap_or_default();
            text += &format!("[{}{subsection}]\n", entry.section);
        }
        let value = entry.value.as_ref().map(|value| format!(" = {}", quote(value))).unwrap_or_default();
        text += &format!("\t{}{value}\n", entry.key);
    }
    text
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Each entry as git reads it. Versions of git differ in which blanks they keep inside a value.
    fn git_reads(text: &str) -> Option<Vec<String>> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let listed =
            Command::new("git").args(["config", "-z", "--list", "--file"]).arg(file.path()).output().unwrap();
        let entries = String::from_utf8(listed.stdout).unwrap().replace(['\t', '\r'], " ");
        listed.status.success().then(|| entries.split_terminator('\0').map(String::from).collect())
    }

    fn listed(entries: &[Entry]) -> Vec<String> {
        let line = |entry: &Entry| {
            entry.name() + &entry.value.as_ref().map(|value| format!("\n{value}")).unwrap_or_default()
        };
        entries.iter().map(|entry| line(entry).replace(['\t', '\r'], " ")).collect()
    }

    #[test]
    fn a_file_saved_on_windows_reads_like_a_clean_one() {
        let clean = "[user]\n\tname = A \\\n B\n[remote \"Up\"] url = x # y\n";
        assert_eq!(listed(&parse(clean.as_bytes()).0), ["user.name\nA  B", "remote.Up.url\nx"]);
        assert_eq!(
            parse(format!("\u{feff}{}", clean.replace('\n', "\r\n")).as_bytes()),
            parse(clean.as_bytes())
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 600, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default() })]

        #[test]
        fn what_is_understood_means_the_same_to_git(pieces in proptest::collection::vec(proptest::sample::select(vec![
            "[core]", "[Remote \"a\\\"B\"]", "[a.B]", "pager", "Name = ", "k=v", "\n", "\n", "\n", "\r\n", "\r", " ", "\t",
            "\\\n", "\\", "\"", "\" x \"", "#", ";", "\\n", "é", "\x0b",
        ]), 0..12)) {
            let text = format!("[user]\n{}", pieces.concat());
            let (entries, complete) = parse(text.as_bytes());
            if complete {
                prop_assert_eq!(git_reads(&text), Some(listed(&entries)));
            }
            prop_assert_eq!(parse(write(&entries).as_bytes()), (entries, true));
        }
    }
}
