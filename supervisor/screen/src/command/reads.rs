//! Decides whether a command is a plain read, by the table in `reads.toml`.

use std::borrow::Cow;

use super::sed;
use crate::PathNeed;
use crate::arg::Arg;
use crate::judge::Judge;
use crate::options::{Names, Parsed};
use crate::tables::{Entry, Operands, Read, lookup};

/// An entry, then those that it includes.
fn with_included(read: &'static Read) -> impl Iterator<Item = &'static Read> + Clone {
    std::iter::successors(Some(read), |read| lookup(read.include.as_ref()?).read)
}

impl Judge {
    /// What must hold for the command to be a plain read, or `None` if it is not one.
    pub(super) fn plain_read(&mut self, entry: &Entry, name: &str, args: &[Arg]) -> Option<Vec<PathNeed>> {
        let mut needs = Vec::new();
        if name == "printf" || entry.read?.operands == Operands::Anything {
            for pattern in args.iter().filter(|arg| arg.pattern.is_some()) {
                self.need_inside(pattern, &mut needs)?;
            }
            return Some(needs);
        }
        let read = entry.read?;
        if !name.starts_with("git:") && matches!(args, [only] if only.is("--version")) {
            return Some(needs);
        }
        let tables = with_included(read);
        let args = without_pairs(read, args)?;
        // An unknown word may be any option. A number is at worst a negative one.
        if !args.iter().all(|arg| arg.certain || arg.numeric || arg.feed.is_some()) {
            return None;
        }
        let takes_value =
            |option: &str| tables.clone().any(|it| it.values.has(option) || it.paths.has(option));
        let parsed = Parsed::new(&args, takes_value);
        // A pattern becomes file names wherever it stands. In an option, as in `--include=*.rs`, it
        // matches nothing and stays as it is.
        for pattern in args.iter().filter(|arg| arg.pattern.is_some()) {
            let option = pattern.text.split('=').next().filter(|text| text.starts_with('-'));
            match option {
                None => self.need_inside(pattern, &mut needs)?,
                Some(option) if option.contains(['*', '?', '[']) => return None,
                Some(_) => {}
            }
        }
        let mut scripts = Vec::new();
        for option in &parsed.options {
            let name = option.name.as_str();
            let is_flag = |it: &Read| it.long.has(name) || name.len() == 2 && it.short.contains(&name[1..]);
            if tables.clone().any(|it| it.paths.has(name)) {
                self.need_inside(option.value.as_ref()?, &mut needs)?;
            } else if !tables.clone().any(is_flag) && !takes_value(name) {
                return None;
            } else if read.script.has(name) {
                scripts.extend(&option.value);
            }
        }
        let has = |names: &Names| parsed.options.iter().any(|option| names.has(&option.name));
        let mut operands = parsed.operands.as_slice();
        if read.operands == Operands::ScriptThenPaths
            && !has(&read.script)
            && let Some((script, rest)) = operands.split_first()
        {
            scripts.push(script);
            operands = rest;
        }
        // With a key and no value, `git config` prints the value.
        let is_lookup = name == "git:config"
            && matches!(operands, [key] if key.literal().is_some_and(|key| key.contains('.')));
        let is_listing = read.listing.is_empty() || has(&read.listing) || operands.is_empty() || is_lookup;
        let fits =
            read.most.is_none_or(|most| operands.len() <= most && operands.iter().all(|arg| !arg.splits));
        (is_listing && fits && scripts.iter().all(|script| is_harmless_script(read, name, script)))
            .then_some(())?;
        self.need_operands(read.operands, operands, &mut needs)?;
        Some(needs)
    }

    fn need_operands(&mut self, kind: Operands, operands: &[&Arg], needs: &mut Vec<PathNeed>) -> Option<()> {
        let all =
            |test: fn(&str) -> bool| operands.iter().all(|arg| arg.literal().is_some_and(test)).then_some(());
        match kind {
            Operands::Paths | Operands::ScriptThenPaths if operands.is_empty() => {
                self.need_inside(&Arg::new("."), needs)
            }
            Operands::Paths | Operands::ScriptThenPaths => {
                operands.iter().filter(|arg| !arg.is("-")).try_for_each(|arg| self.need_inside(arg, needs))
            }
            Operands::Text | Operands::Anything => Some(()),
            Operands::Numbers => all(|text| text.parse::<u32>().is_ok_and(|number| number <= 1_000_000)),
            Operands::Formats => all(|text| text.starts_with('+')),
            Operands::None => operands.is_empty().then_some(()),
        }
    }
}

/// Drops options such as `--arg NAME VALUE`, whose values are only text.
fn without_pairs<'a>(read: &Read, args: &'a [Arg]) -> Option<Cow<'a, [Arg]>> {
    if read.pairs.is_empty() {
        return Some(args.into());
    }
    let (mut kept, mut rest) = (Vec::new(), args.iter());
    while let Some(arg) = rest.next() {
        if arg.is("--") {
            return None;
        } else if !arg.literal().is_some_and(|text| read.pairs.has(text)) {
            kept.push(arg.clone());
        } else if rest.next()?.splits || rest.next()?.splits {
            return None;
        }
    }
    Some(kept.into())
}

fn is_harmless_script(read: &Read, program: &str, script: &Arg) -> bool {
    if program == "sed" {
        return script.literal().is_some_and(|text| sed::effect(text) == sed::Effect::Prints);
    }
    // After a dot, a word is the name of a field.
    let mut words = script.text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '.');
    read.forbid.is_empty() || script.literal().is_some() && !words.any(|word| read.forbid.has(word))
}
