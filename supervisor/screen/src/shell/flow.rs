//! Lists, pipelines and compound commands.

use std::rc::Rc;

use brush_parser::ast::{self, AndOr, Command, CompoundCommand, CompoundList, SeparatorOperator};
use execgate_protocol::Class;

use super::simple::items;
use crate::Part;
use crate::arg::Feed;
use crate::judge::Judge;
use crate::paths::Folders;
use crate::syntax::{Item, Kind, Program, bare, is_number};

impl Judge {
    pub(super) fn program(&mut self, program: &Rc<Program>) {
        for list in &program.lists {
            self.list(program, list);
        }
    }

    /// Judges a substitution, and returns a guess at its output.
    pub(super) fn substitution(&mut self, program: &Rc<Program>) -> Feed {
        let output =
            self.capture(|judge| judge.deeper(|judge| judge.subshell(|judge| judge.program(program))));
        Feed { certain: false, ..output }
    }

    pub(super) fn list(&mut self, program: &Rc<Program>, list: &CompoundList) {
        for ast::CompoundListItem(chain, separator) in &list.0 {
            match separator {
                SeparatorOperator::Sequence => self.chain(program, chain),
                SeparatorOperator::Async => self.background(|judge| judge.chain(program, chain)),
            }
        }
    }

    fn background(&mut self, judge: impl FnOnce(&mut Self)) {
        let outer = std::mem::replace(&mut self.in_background, true);
        self.concurrently(judge);
        self.in_background = outer;
    }

    fn concurrently(&mut self, judge: impl FnOnce(&mut Self)) {
        self.functions.forks += 1;
        self.subshell(judge);
        self.functions.forks -= 1;
    }

    /// `a && b || c`. The folders after success and after failure are kept apart, so that what
    /// follows `cd x &&` is known to run in `x`.
    fn chain(&mut self, program: &Rc<Program>, chain: &ast::AndOrList) {
        let mut failed = self.pipeline(program, &chain.first);
        let mut mark = self.variables.mark();
        let mut was_and = true;
        for link in &chain.additional {
            self.functions.choices += 1;
            // Within a run of one operator, each command runs only if those before it did.
            let is_and = matches!(link, AndOr::And(_));
            if std::mem::replace(&mut was_and, is_and) != is_and {
                self.variables.doubt(&mark);
                mark = self.variables.mark();
            }
            match link {
                AndOr::And(next) => failed = self.pipeline(program, next).union(&failed),
                AndOr::Or(next) => {
                    let succeeded = std::mem::replace(&mut self.folders, failed);
                    failed = self.pipeline(program, next);
                    if !self.altered && self.is_exit(program, next) {
                        failed = succeeded.clone();
                        self.folders = succeeded;
                    } else {
                        self.folders = self.folders.union(&succeeded);
                    }
                }
            }
        }
        self.variables.doubt(&mark);
        self.folders = self.folders.union(&failed);
    }

    fn is_exit(&self, program: &Program, pipeline: &ast::Pipeline) -> bool {
        let words = bare_words(program, pipeline);
        let exits = match words.as_deref() {
            Some(["exit"]) => true,
            Some(["exit", status]) => is_number(status),
            _ => false,
        };
        exits && !self.functions.has("exit")
    }

    /// Leaves the folders as they are if the pipeline succeeds, and returns those if it fails.
    fn pipeline(&mut self, program: &Rc<Program>, pipeline: &ast::Pipeline) -> Folders {
        match pipeline.seq.as_slice() {
            [] => {}
            [only] => self.command(program, only),
            [earlier @ .., last] => {
                let mut stdin = self.stdin.clone();
                for stage in earlier {
                    let mut output = self.capture(|judge| judge.stage(program, stage, stdin));
                    output.certain &= matches!(stage, Command::Simple(_));
                    stdin = Rc::new(output);
                }
                self.stage(program, last, stdin);
            }
        }
        let failed = self.folders_on_failure.take().unwrap_or_else(|| self.folders.clone());
        if pipeline.bang { std::mem::replace(&mut self.folders, failed) } else { failed }
    }

    fn stage(&mut self, program: &Rc<Program>, command: &Command, stdin: Rc<Feed>) {
        self.concurrently(|judge| judge.with_stdin(stdin, |judge| judge.command(program, command)));
    }

    fn command(&mut self, program: &Rc<Program>, command: &Command) {
        if !self.charge(1) {
            return;
        }
        match command {
            Command::Simple(simple) => self.simple_command(program, simple),
            Command::Compound(compound, redirects) => self.compound(program, compound, redirects.as_ref()),
            Command::Function(definition) => self.define_function(program, definition),
        }
    }

    pub(super) fn compound(
        &mut self,
        program: &Rc<Program>,
        compound: &CompoundCommand,
        redirects: Option<&ast::RedirectList>,
    ) {
        let redirects = redirects.iter().flat_map(|list| &list.0);
        let redirects: Vec<_> =
            redirects.filter_map(|redirect| super::simple::target(program, redirect)).collect();
        // The lexer has bounded this nesting. It is counted for the sake of source found further in.
        self.depth += 1;
        if redirects.is_empty() {
            self.compound_body(program, compound);
        } else {
            // If a redirection fails, the body does not run.
            self.branch(|judge| {
                judge.redirected(program, &redirects, |judge| judge.compound_body(program, compound))
            });
        }
        self.depth -= 1;
    }

    fn compound_body(&mut self, program: &Rc<Program>, compound: &CompoundCommand) {
        match compound {
            CompoundCommand::BraceGroup(group) => self.list(program, &group.list),
            CompoundCommand::Subshell(subshell) => self.subshell(|judge| judge.list(program, &subshell.list)),
            CompoundCommand::IfClause(clause) => self.if_clause(program, clause),
            CompoundCommand::CaseClause(clause) => self.case_clause(program, clause),
            CompoundCommand::ForClause(clause) => self.for_loop(program, clause),
            CompoundCommand::WhileClause(clause) => self.while_loop(program, clause, true),
            CompoundCommand::UntilClause(clause) => self.while_loop(program, clause, false),
            CompoundCommand::Coprocess(coprocess) => {
                self.push(Part::new("coproc", Class::Act));
                self.background(|judge| judge.command(program, &coprocess.body));
                if let Some(name) = &coprocess.name {
                    self.expand_for_effect(program, name);
                    self.altered = true;
                }
            }
            // The lexer reads `[[ ]]` and `(( ))` itself, so brush never builds one.
            CompoundCommand::ExtendedTest(_) => self.not_understood("[["),
            CompoundCommand::Arithmetic(_) | CompoundCommand::ArithmeticForClause(_) => {
                self.not_understood("((")
            }
        }
    }

    fn if_clause(&mut self, program: &Rc<Program>, clause: &ast::IfClauseCommand) {
        self.list(program, &clause.condition);
        self.functions.choices += 1;
        self.branch(|judge| judge.list(program, &clause.then));
        for other in clause.elses.iter().flatten() {
            for list in other.condition.iter().chain([&other.body]) {
                self.branch(|judge| judge.list(program, list));
            }
        }
    }

    fn case_clause(&mut self, program: &Rc<Program>, clause: &ast::CaseClauseCommand) {
        self.expand_for_effect(program, &clause.value);
        self.functions.choices += 1;
        for case in &clause.cases {
            self.branch(|judge| {
                case.patterns.iter().for_each(|pattern| judge.expand_for_effect(program, pattern))
            });
            if let Some(list) = &case.cmd {
                self.branch(|judge| judge.list(program, list));
            }
        }
    }

    /// Judges the substitutions in a word whose value does not matter.
    fn expand_for_effect(&mut self, program: &Program, word: &ast::Word) {
        if let Some(Item { span, kind: Kind::Word(word) }) = program.item(&word.value) {
            self.expand_value(word, program.text(span));
            self.feed_consumers(0, None);
        }
    }
}

/// The words of a pipeline that is one command with no redirection, quoting or expansion.
pub(super) fn bare_words<'a>(program: &'a Program, pipeline: &ast::Pipeline) -> Option<Vec<&'a str>> {
    let ([Command::Simple(simple)], false) = (pipeline.seq.as_slice(), pipeline.bang) else { return None };
    let words = items(program, simple).into_iter();
    words.map(|item| if let Kind::Word(word) = &item.kind { bare(word) } else { None }).collect()
}
