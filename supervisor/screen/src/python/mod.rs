//! Judges Python on its syntax tree, by the table in `python.toml`.

mod calls;
mod depth;
mod values;

use ruff_python_ast::visitor::{self, Visitor};
use ruff_python_ast::{Expr, Stmt};

use self::values::Scope;
use crate::Part;
use crate::arg::{Arg, HOLE};
use crate::judge::Judge;
use crate::shell::is_blank;

/// The parser asks for the bounds of its thread's stack the first time that it is more than twenty
/// levels deep, and keeps the answer.
pub(crate) fn find_stack_bounds() {
    drop(ruff_python_parser::parse_module(&format!("{}{}", "[".repeat(32), "]".repeat(32))));
}

/// Whether this is a comment that makes Python read the file in an encoding, such as UTF-7, in which ASCII bytes
/// can stand for other characters.
fn declares_other_encoding(line: &str) -> bool {
    const PLAIN: [&str; 7] = ["utf8", "ascii", "usascii", "latin", "iso8859", "cp125", "windows125"];
    let is_in_name = |c: &char| c.is_ascii_alphanumeric() || "-_.".contains(*c);
    let name = |rest: &str| {
        let name = rest.strip_prefix([':', '='])?.trim_start().chars().take_while(is_in_name);
        Some(name.filter(char::is_ascii_alphanumeric).collect::<String>().to_ascii_lowercase())
    };
    let mut names = line.split("coding").skip(1).filter_map(name).filter(|name| !name.is_empty());
    line.trim_start().starts_with('#') && names.any(|name| !PLAIN.iter().any(|plain| name.starts_with(plain)))
}

impl Judge {
    /// Adds a part for each call that earns a label. A guess that does not parse is passed over.
    pub fn python_source(&mut self, code: &Arg) {
        if is_blank(&code.text) || !self.charge(code.text.len()) {
            return;
        }
        let source = code.text.trim_start_matches('\u{feff}').replace(HOLE, "_").replace("\r\n", "\n");
        if let Some(line) = source.split(['\n', '\r']).take(2).find(|line| declares_other_encoding(line)) {
            self.push(Part::unparsed(line, "its encoding can hide code from the screen and the card"));
        }
        if depth::is_too_deep(&source, self.depth) {
            return self.refuse_as_too_deep();
        }
        match ruff_python_parser::parse_module(&source) {
            Ok(parsed) => {
                let mut walk = Walk { scope: Scope::new(self), source: &source, is_judging: false };
                // A function may use a name that is imported below it, so a first pass only binds.
                walk.visit_body(&parsed.syntax().body);
                walk.is_judging = true;
                walk.visit_body(&parsed.syntax().body);
            }
            Err(error) if code.certain => {
                let at = source.floor_char_boundary(error.location.start().to_usize());
                let line = source[..at].matches('\n').count() + 1;
                let text = source.lines().nth(line - 1).unwrap_or_default();
                self.push(Part::unparsed(text, &format!("line {line} is not valid Python")));
            }
            Err(_) => {}
        }
    }
}

struct Walk<'a> {
    scope: Scope<'a>,
    source: &'a str,
    is_judging: bool,
}

impl Walk<'_> {
    /// `while True: os.fork()`
    fn forks_for_ever(&mut self, test: &Expr, body: &[Stmt]) -> bool {
        let is_endless = match test {
            Expr::BooleanLiteral(literal) => literal.value,
            _ => test.is_number_literal_expr(),
        };
        let mut forks = |statement: &Stmt| {
            statement
                .as_expr_stmt()
                .is_some_and(|it| self.scope.name(&it.value).as_deref() == Some("os.fork()"))
        };
        is_endless && body.iter().all(&mut forks)
    }
}

impl<'a> Visitor<'a> for Walk<'_> {
    fn visit_stmt(&mut self, statement: &'a Stmt) {
        match statement {
            Stmt::Import(import) => import.names.iter().for_each(|alias| self.scope.import(None, alias)),
            Stmt::ImportFrom(import) => {
                let module =
                    import.module.as_ref().filter(|_| import.level == 0).map_or("", |it| it.as_str());
                import.names.iter().for_each(|alias| self.scope.import(Some(module), alias));
            }
            Stmt::FunctionDef(function) => self.scope.define(function.name.as_str()),
            Stmt::With(with) => {
                for item in &with.items {
                    item.optional_vars.iter().for_each(|target| self.scope.bind(target, &item.context_expr));
                }
            }
            Stmt::For(each) => self.scope.bind(&each.target, &each.iter),
            Stmt::While(it) if self.is_judging && self.forks_for_ever(&it.test, &it.body) => {
                let text = self.source.get(it.range.start().to_usize()..it.range.end().to_usize());
                self.scope.judge.push_labelled(text.unwrap_or_default(), "fork-bomb");
            }
            _ => {}
        }
        visitor::walk_stmt(self, statement);
        match statement {
            Stmt::Assign(assign) => {
                assign.targets.iter().for_each(|target| self.scope.bind(target, &assign.value))
            }
            Stmt::AnnAssign(assign) => {
                assign.value.iter().for_each(|value| self.scope.bind(&assign.target, value))
            }
            _ => {}
        }
    }

    fn visit_annotation(&mut self, annotation: &'a Expr) {
        // Naming a type does not use it.
        if !matches!(annotation, Expr::Name(_) | Expr::Attribute(_)) {
            self.visit_expr(annotation);
        }
    }

    fn visit_expr(&mut self, expr: &'a Expr) {
        match expr {
            Expr::Named(named) => self.scope.bind(&named.target, &named.value),
            _ if !self.is_judging => {}
            Expr::Call(call) => {
                let text =
                    self.source.get(call.range_start.to_usize()..call.arguments.range.end().to_usize());
                self.scope.judge_call(call, text.unwrap_or_default());
                match &*call.func {
                    Expr::Name(_) => {}
                    Expr::Attribute(attribute) => self.visit_expr(&attribute.value),
                    other => self.visit_expr(other),
                }
                return self.visit_arguments(&call.arguments);
            }
            Expr::Name(name) if name.ctx.is_load() => self.scope.judge_mention(expr, name.id.as_str()),
            Expr::Attribute(attribute) if attribute.ctx.is_load() => {
                let text =
                    self.source.get(attribute.range.start().to_usize()..attribute.range.end().to_usize());
                self.scope.judge_mention(expr, text.unwrap_or_default());
            }
            _ => {}
        }
        visitor::walk_expr(self, expr);
    }
}
