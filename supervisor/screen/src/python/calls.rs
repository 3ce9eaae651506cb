//! Labels one Python call.

use std::collections::HashMap;
use std::sync::LazyLock;

use execgate_protocol::Class;
use ruff_python_ast::{Expr, ExprCall};

use super::values::Scope;
use crate::Part;
use crate::arg::{Arg, HOLE, Origin};
use crate::command::Call;
use crate::paths::matches;
use crate::tables::{CallCondition, CallRule, PYTHON, Place, Role};

/// The rules' names, filed under their first word so that most names are dismissed at once.
static BY_PACKAGE: LazyLock<HashMap<&str, Vec<(&str, &CallRule)>>> = LazyLock::new(|| {
    let mut index = HashMap::<_, Vec<_>>::new();
    for rule in &PYTHON.call {
        rule.names.iter().for_each(|name| index.entry(package(name)).or_default().push((name, rule)));
    }
    index
});

fn package(name: &str) -> &str {
    name.split(['.', '*']).next().unwrap_or(name)
}

pub(super) fn rule_named(name: &str) -> Option<&'static CallRule> {
    BY_PACKAGE.get(package(name))?.iter().find(|(pattern, _)| matches(pattern, name)).map(|&(_, rule)| rule)
}

impl Scope<'_> {
    /// A function that is passed on, as in `map(os.remove, files)`, counts as called.
    pub fn judge_mention(&mut self, expr: &Expr, text: &str) {
        if let Some(rule) = self.name(expr).as_deref().and_then(rule_named)
            && let (Some(label), None) = (&rule.label, rule.when)
        {
            self.judge.push_labelled(text, label);
        }
    }

    pub fn judge_call(&mut self, call: &ExprCall, text: &str) {
        let name = self.name(&call.func).unwrap_or_default();
        let (rule, object) = match (rule_named(&name), call.func.as_attribute_expr()) {
            (Some(rule), _) => (rule, None),
            (None, Some(method)) => {
                match PYTHON.call.iter().find(|rule| rule.methods.has(method.attr.as_str())) {
                    Some(rule) => (rule, Some(&*method.value)),
                    None => return,
                }
            }
            (None, None) => return,
        };
        let holds = match rule.when {
            None => true,
            Some(CallCondition::Writes) => self.writes(call, object.is_some()),
            Some(CallCondition::Sends) => self.sends(call, &name),
        };
        let part = self.judge.push(Part::new(text, Class::Act));
        if let Some(label) = rule.label.as_ref().filter(|_| holds) {
            self.judge.parts[part].add_label(label);
        }
        let arguments = &call.arguments;
        let first =
            arguments.args.first().or_else(|| arguments.keywords.first().map(|keyword| &keyword.value));
        match (rule.role, object.or(first)) {
            (Some(Role::Command), Some(command)) => self.command(part, command),
            (Some(Role::Program), Some(_)) => self.program(&name, &arguments.args),
            (Some(Role::Code), Some(code)) => {
                let code = self.code(part, code);
                self.judge.deeper(|judge| judge.python_source(&code));
            }
            (Some(Role::Open), Some(path)) => {
                self.path(part, if holds { Role::Write } else { Role::Read }, path)
            }
            (Some(role), Some(path)) => self.path(part, role, path),
            _ => {}
        }
        if self.judge.parts.len() == part + 1 && self.judge.parts[part].findings.is_empty() {
            self.judge.parts.pop();
        }
    }

    fn path(&mut self, part: usize, role: Role, path: &Expr) {
        let path = Arg::guess(self.text(path), Origin::Local);
        let places: &[_] = match role {
            Role::Write => return self.judge.label_write(part, &path, false),
            Role::Read => &[(Place::Secret, "secret-read")],
            Role::Delete => {
                &[(Place::RootOrHome, "delete-root-or-home"), (Place::HistoryOrKey, "history-or-key-wipe")]
            }
            _ => &[],
        };
        for &(place, label) in places {
            if self.judge.is_place(&path, place) {
                self.judge.parts[part].add_label(label);
            }
        }
    }

    fn code(&mut self, part: usize, code: &Expr) -> Arg {
        if self.is_unseen(code) {
            self.judge.parts[part].add_label("pipe-to-shell");
        }
        Arg::guess(self.text(code), Origin::Local)
    }

    fn command(&mut self, part: usize, command: &Expr) {
        if let Some(words) = elements(command) {
            return self.run_words(words.iter().collect());
        }
        let source = self.code(part, command);
        self.spawn(|scope| scope.judge.child_shell(&source, &[]));
    }

    /// `os.execvp(program, words)`, `os.execl(program, *words)` or `create_subprocess_exec(*words)`.
    fn program(&mut self, function: &str, args: &[Expr]) {
        let Some((program, rest)) = args.split_first() else { return };
        let rest = rest.first().and_then(elements).unwrap_or(rest);
        let repeats_name = usize::from(function.starts_with("os."));
        self.run_words([program].into_iter().chain(rest.iter().skip(repeats_name)).collect());
    }

    fn run_words(&mut self, words: Vec<&Expr>) {
        let word = |expr: &Expr| {
            let arg = Arg::new(self.text(expr));
            Arg { certain: arg.certain && expr.is_string_literal_expr(), ..arg }
        };
        let args: Vec<_> = words.into_iter().map(word).collect();
        let text = Arg::join(&args).text;
        if args.first().is_some_and(|name| !name.text.starts_with(HOLE)) {
            self.spawn(|scope| scope.judge.deeper(|judge| judge.run(Call::external(&text, &args))));
        }
    }

    /// Python may have changed the environment, so no command that it starts is a read or has a family.
    fn spawn(&mut self, run: impl FnOnce(&mut Self)) {
        let outer = std::mem::replace(&mut self.judge.altered, true);
        run(self);
        self.judge.altered = outer;
    }

    fn writes(&mut self, call: &ExprCall, is_method: bool) -> bool {
        let Some(mode) = call.arguments.find_argument_value("mode", usize::from(!is_method)) else {
            return false;
        };
        let text = self.text(mode);
        // Many objects have an `open` whose argument is no mode.
        if is_method {
            return text.len() <= 3
                && text.chars().all(|c| "rwaxbt+".contains(c))
                && text.contains(['w', 'a', 'x', '+']);
        }
        let letters = text.split([':', '|']).next().unwrap_or_default();
        letters.contains(['w', 'a', 'x', '+', HOLE]) && self.name(mode).as_deref() != Some("os.O_RDONLY")
    }

    fn sends(&mut self, call: &ExprCall, function: &str) -> bool {
        let arguments = &call.arguments;
        let named = ["data", "json", "files", "body", "content"]
            .map(|name| arguments.find_keyword(name).map(|it| &it.value));
        let second = arguments.args.get(1).filter(|_| function.starts_with("urllib."));
        let method =
            arguments.find_argument_value("method", 0).map(|method| self.text(method).to_ascii_uppercase());
        named.into_iter().chain([second]).flatten().any(|body| !body.is_none_literal_expr())
            || matches!(method.as_deref(), Some("POST" | "PUT" | "PATCH"))
    }
}

fn elements(expr: &Expr) -> Option<&[Expr]> {
    match expr {
        Expr::List(list) => Some(&list.elts),
        Expr::Tuple(tuple) => Some(&tuple.elts),
        _ => None,
    }
}
