//! `find` and `fd`, which can run a command on each result.

use super::{Judgement, Reach};
use crate::arg::{Arg, HOLE, Origin};
use crate::judge::Judge;
use crate::tables::{Place, READS};

impl Judge {
    pub(super) fn find(&mut self, part: usize, args: &[Arg]) -> Judgement {
        let table = &READS.find;
        let options =
            args.iter().take_while(|arg| matches!(arg.text.as_str(), "-H" | "-L" | "-P" | "--")).count();
        let (options, args) = args.split_at(options);
        let starts =
            args.iter().take_while(|arg| !arg.text.starts_with('-') && !table.flags.has(&arg.text)).count();
        let here = [Arg::new(".")];
        let (starts, mut rest) = if starts == 0 { (&here[..], args) } else { args.split_at(starts) };

        let mut needs = Vec::new();
        let mut is_read = options.iter().all(|option| option.is("-P"))
            && starts.iter().all(|start| self.need_inside(start, &mut needs).is_some());
        let (mut runs, mut deletes, mut is_narrowed) = (false, false, false);
        while let Some((primary, after)) = rest.split_first() {
            rest = after;
            let name = primary.text.as_str();
            is_read &= primary.literal().is_some();
            is_narrowed |= table.narrowing.has(name);
            if matches!(name, "-exec" | "-execdir" | "-ok" | "-okdir") {
                let is_end = |at: usize| {
                    rest[at].text == ";" || rest[at].text == "+" && at > 0 && rest[at - 1].text == "{}"
                };
                let end = (0..rest.len()).find(|&at| is_end(at)).unwrap_or(rest.len());
                deletes |= self.run_on_results(&rest[..end]);
                rest = rest.get(end + 1..).unwrap_or_default();
                runs = true;
            } else if let Some((value, after)) = rest.split_first()
                && (table.values.has(name) || table.paths.has(name))
            {
                rest = after;
                let is_text = table.values.has(name) && (value.literal().is_some() || value.numeric);
                is_read &= is_text || self.need_inside(value, &mut needs).is_some();
            } else {
                deletes |= name == "-delete";
                is_read &= table.flags.has(name);
            }
        }
        if deletes {
            self.parts[part].add_label("destructive-find");
            if !is_narrowed && starts.iter().any(|start| self.is_place(start, Place::RootOrHome)) {
                self.parts[part].add_label("delete-root-or-home");
            }
        }
        if runs {
            return Judgement::Opaque;
        }
        let family = args.iter().all(|arg| arg.certain).then(|| "find".into());
        Judgement::Program { needs: is_read.then_some(needs), family }
    }

    pub(super) fn fd_runs_command(&mut self, args: &[Arg]) -> bool {
        let is_exec = |arg: &Arg| matches!(arg.text.as_str(), "-x" | "-X" | "--exec" | "--exec-batch");
        let Some(at) = args.iter().position(is_exec) else { return false };
        let mut command: Vec<_> = args[at + 1..].iter().take_while(|arg| arg.text != ";").cloned().collect();
        command.push(Arg::new("{}"));
        self.run_on_results(&command);
        true
    }

    /// Judges a command in which `{}` stands for a result. Returns whether it deletes the results.
    fn run_on_results(&mut self, command: &[Arg]) -> bool {
        let fill = |arg: &Arg| {
            if arg.text.contains("{}") {
                Arg::guess(arg.text.replace("{}", HOLE.encode_utf8(&mut [0; 4])), Origin::Search)
            } else {
                arg.clone()
            }
        };
        let start = self.parts.len();
        self.subshell(|judge| {
            judge.run_inner(&command.iter().map(fill).collect::<Vec<_>>(), Reach::Programs)
        });
        self.parts[start..].iter().any(|part| part.has_label("destructive-find"))
    }
}
