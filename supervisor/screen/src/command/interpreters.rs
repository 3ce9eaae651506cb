//! Shells and other interpreters, and the code that reaches them by option, file or pipe.

use std::rc::Rc;

use super::Judgement;
use crate::arg::{Arg, Feed, HOLE, Origin};
use crate::judge::Judge;
use crate::options::Parsed;
use crate::paths::{base_name, join, normalize};
use crate::shell::is_blank;
use crate::tables::{Interpreter, Language, lookup};

/// Options of a shell that leave the meaning of its script alone.
const HARMLESS_SHELL_OPTIONS: [&str; 9] =
    ["-c", "-e", "-u", "-x", "-v", "-l", "--login", "--norc", "--noprofile"];
/// Functions by which other languages start a shell.
const SHELL_CALLS: [&str; 5] = ["system", "exec", "execSync", "execute", "popen"];

impl Judge {
    pub(super) fn interpreter(
        &mut self,
        part: usize,
        table: &Interpreter,
        name: &str,
        args: &[Arg],
    ) -> Judgement {
        if table.language == Language::Shell {
            return self.shell(part, table, name, args);
        }
        let (options, operands) = Parsed::leading(args, |option| table.values.has(option));
        let before_inert = options.options.iter().take_while(|option| !table.inert.has(&option.name));
        let code =
            before_inert.filter(|option| table.code.has(&option.name)).filter_map(|it| it.value.clone());
        let code: Vec<_> = code.collect();
        let files: Vec<_> = options.values(&table.file).collect();
        files.iter().for_each(|file| self.run_file(part, file, Some(table.language), &[]));
        code.iter().for_each(|code| self.run_code(part, code, table.language, &[]));
        if code.is_empty() && files.is_empty() && !options.has_any(&table.inert) {
            match operands.first() {
                Some(code) if table.language == Language::Awk => {
                    self.run_code(part, code, table.language, &[])
                }
                Some(file) => self.run_file(part, file, Some(table.language), &[]),
                None => self.run_input(part, table.language, &[]),
            }
        }
        self.emit_output(name, args);
        Judgement::Opaque
    }

    fn shell(&mut self, part: usize, table: &Interpreter, name: &str, args: &[Arg]) -> Judgement {
        // `+e` turns an option off, and is parsed as `-e` is.
        let as_option = |arg: &Arg| {
            arg.text.strip_prefix('+').map(|letters| Arg::guess(format!("-{letters}"), arg.origin))
        };
        let signed: Vec<_> = args.iter().map(|arg| as_option(arg).unwrap_or_else(|| arg.clone())).collect();
        let (options, rest) = Parsed::leading(&signed, |option| table.values.has(option));
        let own = &signed[..signed.len() - rest.len()];
        let is_literal = own.iter().all(|arg| arg.literal().is_some());
        let operands = match &args[own.len()..] {
            [dash, operands @ ..] if dash.is("-") => operands,
            operands => operands,
        };
        if is_literal && options.options.iter().any(|option| table.inert.has(&option.name)) {
            return Judgement::Opaque;
        }
        let is_harmless = options.options.iter().all(|option| match &option.value {
            Some(value) => {
                option.name == "-o" && matches!(value.literal(), Some("pipefail" | "errexit" | "nounset"))
            }
            None => HARMLESS_SHELL_OPTIONS.contains(&option.name.as_str()),
        });
        options.values(&table.file).for_each(|file| self.run_file(part, file, Some(Language::Shell), &[]));
        let was_altered = self.altered;
        self.altered |= !is_harmless && !options.has("-s");
        let mut judgement = Judgement::Opaque;
        match operands.split_first() {
            Some((code, args)) if options.has("-c") => {
                if name != "bash" && has_bashisms(&code.text) {
                    self.parts[part].add_label("not-understood");
                }
                self.run_code(part, code, Language::Shell, args.get(1..).unwrap_or_default());
                if is_literal && is_harmless && matches!(name, "sh" | "bash" | "dash") {
                    judgement = Judgement::Read(Vec::new());
                }
            }
            Some((file, args)) if !options.has("-s") => {
                self.run_file(part, file, Some(Language::Shell), args)
            }
            _ => self.run_input(part, Language::Shell, operands),
        }
        self.altered = was_altered;
        judgement
    }

    /// Labels a part that runs `code`, if the operator cannot read that code on the card.
    pub fn label_code(&mut self, part: usize, code: &Arg) {
        if code.origin == Origin::Unseen {
            self.parts[part].add_label("pipe-to-shell");
        } else if code.literal().is_none() {
            self.parts[part].add_label("not-understood");
        }
    }

    fn run_code(&mut self, part: usize, code: &Arg, language: Language, args: &[Arg]) {
        // Outside a shell, a downloaded value inside visible code is most likely data.
        let is_data = language != Language::Shell && !is_blank(&code.text) && code.text.contains(HOLE);
        self.label_code(
            part,
            &Arg { origin: if is_data { Origin::Local } else { code.origin }, ..code.clone() },
        );
        self.judge_code(part, code, language, args);
    }

    fn judge_code(&mut self, part: usize, code: &Arg, language: Language, args: &[Arg]) {
        match language {
            Language::Shell => self.child_shell(code, args),
            Language::Python => self.deeper(|judge| judge.subshell(|judge| judge.python_source(code))),
            Language::Awk | Language::Other => self.foreign_code(part, &code.text),
        }
    }

    fn run_input(&mut self, part: usize, language: Language, args: &[Arg]) {
        let input = self.stdin.clone();
        self.with_stdin(Rc::new(Feed::unknown(input.origin)), |judge| {
            judge.run_feed(part, &input, language, args)
        });
    }

    fn run_feed(&mut self, part: usize, feed: &Feed, language: Language, args: &[Arg]) {
        if self.charge(feed.size()) {
            feed.files.iter().for_each(|file| self.name_script_file(file));
            let code = Arg { certain: feed.certain, ..Arg::guess(&feed.text, feed.origin) };
            self.label_code(part, &code);
            self.judge_code(part, &code, language, args);
        }
    }

    /// Judges the running of a script file. Without a `language`, its first line tells.
    pub fn run_file(&mut self, part: usize, file: &Arg, language: Option<Language>, args: &[Arg]) {
        if let Some(feed) = &file.feed {
            return self.run_feed(part, feed, language.unwrap_or(Language::Shell), args);
        }
        if matches!(file.text.as_str(), "-" | "/dev/stdin" | "/dev/fd/0" | "/proc/self/fd/0") {
            return self.run_input(part, language.unwrap_or(Language::Shell), args);
        }
        self.name_script_file(file);
        // No approval can be bound to a file that is not known, or that is a descriptor.
        let is_placed =
            file.text.starts_with('/') || !self.folders.iter().any(|folder| folder.contains(HOLE));
        if file.literal().is_none()
            || !is_placed
            || file.text.starts_with("/dev/")
            || file.text.starts_with("/proc/")
        {
            self.parts[part].add_label("not-understood");
        }
        if let Some(content) = self.written_to(file) {
            let language = language.unwrap_or_else(|| language_of(&content.text));
            // Files are not followed from inside a file, as a script may run itself.
            let written = std::mem::take(&mut self.written);
            self.run_feed(part, &content, language, args);
            self.written = written;
        }
    }

    fn name_script_file(&mut self, file: &Arg) {
        if file.literal().is_none() || !self.charge_path(file) {
            return;
        }
        for folder in self.folders.clone().iter() {
            let path = join(folder, &file.text);
            if !path.contains(HOLE) {
                // Only the file system knows where `..` leads.
                self.add_script_file(if path.split('/').any(|name| name == "..") {
                    path
                } else {
                    normalize(&path)
                });
            }
        }
    }

    /// There is no parser for these languages. Only a literal command given to a shell is picked out.
    fn foreign_code(&mut self, part: usize, code: &str) {
        if code
            .split(|c: char| !c.is_alphanumeric())
            .filter(|word| !word.is_empty())
            .eq(["fork", "while", "fork"])
        {
            self.parts[part].add_label("fork-bomb");
        }
        let mut rest = code;
        while let Some(at) = rest.find(['"', '\'']) {
            let (before, quote) = (&rest[..at], &rest[at..=at]);
            let Some((command, after)) = rest[at + 1..].split_once(quote) else { return };
            let function = before.trim_end_matches(['(', ' ']).rsplit(|c: char| !c.is_alphanumeric()).next();
            if function.is_some_and(|function| SHELL_CALLS.contains(&function)) {
                self.child_shell(&Arg::guess(command, Origin::Local), &[]);
            }
            rest = after;
        }
    }
}

/// Whether a POSIX shell would take the text apart differently from bash, and so run other commands.
fn has_bashisms(code: &str) -> bool {
    ["[[", "&>", "$["].iter().any(|text| code.contains(text))
        || code.replace("$((", "").contains("((")
        || code.contains("$'") && code.contains('\\')
}

fn language_of(script: &str) -> Language {
    let Some(line) = script.lines().next().and_then(|line| line.strip_prefix("#!")) else {
        return Language::Shell;
    };
    let interpreter = line.split_whitespace().find_map(|word| lookup(base_name(word)).interpreter);
    interpreter.map_or(Language::Other, |interpreter| interpreter.language)
}
