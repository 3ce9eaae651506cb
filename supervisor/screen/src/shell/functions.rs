//! Functions. A body is judged where it is defined, and again with its arguments where it is called.

use std::collections::HashMap;
use std::rc::Rc;

use brush_parser::ast::{FunctionBody, FunctionDefinition};
use execgate_protocol::Class;

use crate::arg::Arg;
use crate::judge::Judge;
use crate::syntax::Program;
use crate::{MAX_DEPTH, Part};

#[derive(Default)]
pub(crate) struct Functions {
    bodies: HashMap<String, Rc<(Rc<Program>, FunctionBody)>>,
    calls: Vec<Frame>,
    /// How many pipelines and background jobs enclose the point being judged.
    pub forks: usize,
    /// Counts the conditions and loops passed so far.
    pub choices: usize,
}

struct Frame {
    name: String,
    forks: usize,
    choices: usize,
}

impl Functions {
    pub fn has(&self, name: &str) -> bool {
        self.bodies.contains_key(name)
    }

    pub fn is_in_call(&self) -> bool {
        !self.calls.is_empty()
    }
}

/// A definition is kept among the variables as well, whose journal tells whether it surely ran.
pub(super) fn variable_of(function: &str) -> String {
    format!("{function}()")
}

impl Judge {
    pub(super) fn define_function(&mut self, program: &Rc<Program>, definition: &FunctionDefinition) {
        let written = program.item(&definition.fname.value).map_or("", |item| program.text(&item.span));
        // With a byte-order mark, the name that the author meant is not the one that bash defines.
        let name = written.trim_start_matches('\u{feff}');
        self.push(Part::new(&variable_of(name), Class::Act));
        let function = Rc::new((program.clone(), definition.body.clone()));
        self.functions.bodies.insert(name.into(), function.clone());
        self.variables.set(&variable_of(name), Arg { certain: name == written, ..Arg::default() });
        // Bash calls this one in place of any program that it cannot find.
        self.altered |= name == "command_not_found_handle";
        self.later(|judge| judge.function_body(name, &function, &[]));
    }

    /// Judges code that runs at some later time, when the variables may hold anything.
    pub(super) fn later(&mut self, judge: impl FnOnce(&mut Self)) {
        let stdout = self.stdout.take();
        self.subshell(|this| {
            this.variables.distrust_all();
            judge(this);
        });
        self.stdout = stdout;
    }

    /// Follows a call. Returns whether `name` is surely a function here, and so not a program.
    pub fn call_function(&mut self, part: usize, name: &str, args: &[Arg]) -> bool {
        let Some(function) = self.functions.bodies.get(name).cloned() else { return false };
        let is_sure = self.variables.is_surely_set(&variable_of(name));
        if let Some(frame) = self.functions.calls.iter().rfind(|frame| frame.name == name) {
            // Arguments and a condition together are how a recursion comes to an end.
            let may_end = !args.is_empty() && self.functions.choices > frame.choices;
            let is_bomb = self.functions.forks > frame.forks && !may_end;
            self.parts[part].add_label(if is_bomb { "fork-bomb" } else { "not-understood" });
            self.lose_track();
        } else if self.has_spare_work() && self.depth < MAX_DEPTH / 4 {
            self.branch(|judge| judge.function_body(name, &function, args));
        } else {
            // The body was judged where it was defined; only its effect on this shell is missed.
            self.lose_track();
        }
        is_sure
    }

    fn function_body(&mut self, name: &str, function: &(Rc<Program>, FunctionBody), args: &[Arg]) {
        let (program, FunctionBody(body, redirects)) = function;
        let (forks, choices) = (self.functions.forks, self.functions.choices);
        self.functions.calls.push(Frame { name: name.into(), forks, choices });
        let outer = std::mem::replace(&mut self.variables.positional, args.into());
        self.compound(program, body, redirects.as_ref());
        self.variables.positional = outer;
        self.functions.calls.pop();
    }
}
