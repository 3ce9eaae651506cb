//! The verdict under construction, and what is known of the shell at the point being judged.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use execgate_protocol::Class;

use crate::arg::{Feed, Origin};
use crate::paths::{Folders, normalize};
use crate::shell::{Functions, Variables};
use crate::syntax::Program;
use crate::{MAX_DEPTH, Part, PathNeed, Refusal, Script, Verdict};

/// Variables, `eval` and wrappers let a short script stand for a long one. Every copy is charged
/// against an allowance in proportion to the source, which keeps time and memory linear.
const WORK_PER_BYTE: usize = 48;
const BASE_WORK: usize = 1 << 20;
/// Unrolling a loop or following a call adds precision only, so it stops well before the allowance.
const SPARE_WORK: usize = 1 << 16;
/// The keeper checks each path on the file system, so a read may not ask for too many.
pub(crate) const MAX_PATHS: usize = 4096;

enum Stop {
    TooDeep,
    Exhausted,
}

pub(crate) struct Judge {
    pub workspace: String,
    pub home: String,
    pub parts: Vec<Part>,
    programs: Distinct,
    paths: Distinct,
    patterns: Distinct,
    script_files: Distinct,

    pub folders: Folders,
    /// The folders if the command just judged fails, when it is a `cd`.
    pub folders_on_failure: Option<Folders>,
    /// Counts changes of folder, so that a loop can tell whether its body makes one.
    pub moves: usize,
    pub variables: Variables,
    pub functions: Functions,
    /// Whether something earlier may have changed what a name runs, or how it behaves.
    pub altered: bool,
    /// Whether commands run on after the script ends.
    pub in_background: bool,
    pub stdin: Rc<Feed>,
    /// Collects output while a pipe, a substitution or a file takes it.
    pub stdout: Option<Feed>,
    /// What the script has put in files, in case it runs one.
    pub written: HashMap<String, Rc<Feed>>,
    /// `>(...)` substitutions that wait for their command's output.
    pub consumers: Vec<Rc<Program>>,
    /// Where the holes in the source being judged come from.
    pub hole_origin: Origin,

    pub depth: usize,
    work: usize,
    allowance: usize,
    stop: Option<Stop>,
}

impl Judge {
    pub fn new(script: &Script, bytes: usize) -> Self {
        Self {
            workspace: normalize(&script.workspace),
            home: normalize(&script.home),
            parts: Vec::new(),
            programs: Distinct::default(),
            paths: Distinct::default(),
            patterns: Distinct::default(),
            script_files: Distinct::default(),
            folders: Folders::new([normalize(&script.cwd)]),
            folders_on_failure: None,
            moves: 0,
            variables: Variables::default(),
            functions: Functions::default(),
            altered: false,
            in_background: false,
            stdin: Rc::new(Feed::unknown(Origin::Local)),
            stdout: None,
            written: HashMap::new(),
            consumers: Vec::new(),
            hole_origin: Origin::Local,
            depth: 0,
            work: 0,
            allowance: BASE_WORK + WORK_PER_BYTE * bytes,
            stop: None,
        }
    }

    pub fn finish(mut self) -> Result<Verdict, Refusal> {
        match self.stop {
            Some(Stop::TooDeep) => return Err(Refusal::TooDeep),
            Some(Stop::Exhausted) => {
                self.parts.push(Part::unparsed("", "it expands to far more than its own size"))
            }
            None => {}
        }
        let paths = self.paths.list.into_iter().map(|path| PathNeed { path, is_pattern: false });
        let patterns = self.patterns.list.into_iter().map(|path| PathNeed { path, is_pattern: true });
        let needs = crate::Needs { programs: self.programs.list, paths: paths.chain(patterns).collect() };
        Ok(Verdict { parts: self.parts, needs, script_files: self.script_files.list })
    }

    /// Accounts for `bytes` of work. Returns false once judging has to stop.
    pub fn charge(&mut self, bytes: usize) -> bool {
        self.work += bytes;
        if self.work > self.allowance {
            self.stop.get_or_insert(Stop::Exhausted);
        }
        self.stop.is_none()
    }

    pub fn has_spare_work(&self) -> bool {
        self.work < SPARE_WORK + self.allowance / 16
    }

    pub fn refuse_as_too_deep(&mut self) {
        self.stop = Some(Stop::TooDeep);
    }

    /// Judges something one level further in.
    pub fn deeper(&mut self, judge: impl FnOnce(&mut Self)) {
        if self.depth >= MAX_DEPTH {
            self.refuse_as_too_deep();
        } else if self.charge(1) {
            self.depth += 1;
            judge(self);
            self.depth -= 1;
        }
    }

    /// Adds a part and returns its index.
    pub fn push(&mut self, part: Part) -> usize {
        self.charge(part.text.len() + 8);
        self.parts.push(part);
        self.parts.len() - 1
    }

    pub fn push_labelled(&mut self, text: &str, label: &str) {
        let part = self.push(Part::new(text, Class::Act));
        self.parts[part].add_label(label);
    }

    pub fn not_understood(&mut self, text: &str) {
        self.push_labelled(text, "not-understood");
    }

    /// Makes a part a plain read, on condition of `program` and `paths`, unless something rules it out.
    pub fn grant_read(&mut self, part: usize, program: Option<&str>, paths: Vec<PathNeed>) {
        let has_room = self.paths.list.len() + self.patterns.list.len() + paths.len() <= MAX_PATHS;
        if self.altered || self.in_background || !has_room || !self.parts[part].findings.is_empty() {
            return;
        }
        self.parts[part].class = Class::Read;
        if let Some(program) = program {
            self.programs.add(program.into());
        }
        for need in paths {
            if need.is_pattern { &mut self.patterns } else { &mut self.paths }.add(need.path);
        }
    }

    pub fn add_script_file(&mut self, path: String) {
        self.charge(path.len());
        self.script_files.add(path);
    }

    /// Adds to the output of the command being judged.
    pub fn emit(&mut self, feed: &Feed) {
        if self.stdout.is_some()
            && self.charge(feed.size())
            && let Some(stdout) = &mut self.stdout
        {
            stdout.append(feed);
        }
    }

    /// Judges something and returns its output.
    pub fn capture(&mut self, judge: impl FnOnce(&mut Self)) -> Feed {
        let outer = self.stdout.replace(Feed { certain: true, ..Feed::default() });
        judge(self);
        std::mem::replace(&mut self.stdout, outer).unwrap_or_default()
    }

    pub fn with_stdin(&mut self, stdin: Rc<Feed>, judge: impl FnOnce(&mut Self)) {
        let outer = std::mem::replace(&mut self.stdin, stdin);
        judge(self);
        self.stdin = outer;
    }

    /// Judges something that runs in another process, so that its changes to the shell do not last.
    pub fn subshell(&mut self, judge: impl FnOnce(&mut Self)) {
        let outer = (self.folders.clone(), self.moves, self.altered);
        let mark = self.variables.mark();
        judge(self);
        self.variables.undo(mark);
        (self.folders, self.moves, self.altered) = outer;
        self.folders_on_failure = None;
    }

    /// Judges something that may or may not run, so that what it changes is uncertain afterwards.
    pub fn branch(&mut self, judge: impl FnOnce(&mut Self)) {
        let before = self.folders.clone();
        let mark = self.variables.mark();
        judge(self);
        self.variables.doubt(&mark);
        self.folders = self.folders.union(&before);
    }

    /// Takes account of code that runs in this shell and cannot be seen.
    pub fn lose_track(&mut self) {
        self.altered = true;
        self.folders = self.folders.union(&Folders::unknown());
    }
}

/// Strings in the order they first came.
#[derive(Default)]
struct Distinct {
    list: Vec<String>,
    seen: HashSet<String>,
}

impl Distinct {
    fn add(&mut self, text: String) {
        if !self.seen.contains(&text) {
            self.seen.insert(text.clone());
            self.list.push(text);
        }
    }
}
