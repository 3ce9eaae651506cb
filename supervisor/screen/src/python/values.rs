//! Guesses at what a Python expression names, and at the text or path that it stands for.

use std::collections::HashMap;

use ruff_python_ast::{Alias, Expr, ExprCall, FStringPartRef, InterpolatedStringElement, Operator};

use super::calls::rule_named;
use crate::arg::HOLE;
use crate::judge::Judge;
use crate::paths::join;
use crate::tables::Role;

/// How far into an expression a guess looks. Each node is then visited a bounded number of times.
const REACH: usize = 12;
const LONGEST_NAME: usize = 128;
const MOST_STAR_IMPORTS: usize = 16;

/// Calls that return their argument, as far as a path or a command is concerned.
const PASS_THROUGH: &str = "str expanduser expandvars abspath realpath normpath fspath resolve absolute as_posix strip encode decode split dedent";

#[derive(Default)]
struct Binding {
    name: Option<String>,
    text: String,
    is_unseen: bool,
    is_import: bool,
}

/// Names are tracked for the whole source at once, with no regard to where they are in scope.
pub(super) struct Scope<'a> {
    pub judge: &'a mut Judge,
    bindings: HashMap<String, Binding>,
    star_imports: Vec<String>,
}

impl<'a> Scope<'a> {
    pub fn new(judge: &'a mut Judge) -> Self {
        Self { judge, bindings: HashMap::new(), star_imports: Vec::new() }
    }

    pub fn import(&mut self, module: Option<&str>, alias: &Alias) {
        let name = alias.name.as_str();
        let (local, full) = match (module, &alias.asname) {
            (Some(module), _) if module.len() > LONGEST_NAME => return,
            (Some(module), _) if name == "*" => {
                if self.star_imports.len() < MOST_STAR_IMPORTS
                    && !self.star_imports.iter().any(|it| it == module)
                {
                    self.star_imports.push(module.into());
                }
                return;
            }
            (Some(module), local) => (local.as_ref().map_or(name, |it| it.as_str()), member(module, name)),
            (None, Some(local)) => (local.as_str(), name.into()),
            (None, None) => {
                let package = name.split('.').next().unwrap_or(name);
                (package, package.into())
            }
        };
        let name = Some(full).filter(|full| full.len() <= LONGEST_NAME);
        self.bindings
            .insert(local.into(), Binding { name, text: HOLE.into(), is_import: true, is_unseen: false });
    }

    pub fn define(&mut self, function: &str) {
        self.bindings
            .entry(function.into())
            .or_insert_with(|| Binding { text: HOLE.into(), ..Binding::default() });
    }

    pub fn bind(&mut self, target: &Expr, value: &Expr) {
        match (target, value) {
            (Expr::Name(target), _) => {
                let name = self.name(value);
                // An assignment may be in a branch that does not run, so it does not hide an import.
                let hides = self.bindings.get(target.id.as_str()).is_some_and(|old| old.is_import);
                if !hides || name.as_deref().and_then(rule_named).is_some() {
                    let (text, is_unseen) = (self.text(value), self.is_unseen(value));
                    self.judge.charge(text.len());
                    self.bindings
                        .insert(target.id.to_string(), Binding { name, text, is_unseen, is_import: false });
                }
            }
            (Expr::Tuple(targets), Expr::Tuple(values)) => {
                targets.elts.iter().zip(&values.elts).for_each(|(target, value)| self.bind(target, value));
            }
            _ => {}
        }
    }

    /// The full name of what `expr` refers to, with `()` for the result of a call.
    pub fn name(&mut self, expr: &Expr) -> Option<String> {
        self.name_within(expr, REACH)
    }

    fn name_within(&mut self, expr: &Expr, reach: usize) -> Option<String> {
        let reach = reach.checked_sub(1)?;
        let name = match expr {
            Expr::Name(name) => match self.bindings.get(name.id.as_str()) {
                Some(binding) => binding.name.clone()?,
                None => {
                    let mut starred = self.star_imports.iter().map(|module| member(module, &name.id));
                    starred.find(|full| rule_named(full).is_some()).unwrap_or_else(|| name.id.to_string())
                }
            },
            Expr::Attribute(attribute) => {
                member(&self.name_within(&attribute.value, reach)?, attribute.attr.as_str())
            }
            Expr::Await(inner) => self.name_within(&inner.value, reach)?,
            Expr::Named(named) => self.name_within(&named.value, reach)?,
            Expr::Subscript(subscript) => {
                let (owner, key) =
                    (self.name_within(&subscript.value, reach)?, self.text_within(&subscript.slice, 3));
                match owner.as_str() {
                    "sys.modules" => key,
                    _ => member(owner.strip_suffix(".__dict__")?, &key),
                }
            }
            Expr::Call(call) => {
                match (self.name_within(&call.func, reach)?.as_str(), &*call.arguments.args) {
                    ("__import__" | "importlib.import_module", [module, ..]) => self.text_within(module, 3),
                    ("getattr", [owner, key, ..]) => {
                        member(&self.name_within(owner, reach)?, &self.text_within(key, 3))
                    }
                    ("vars", [owner]) => member(&self.name_within(owner, reach)?, "__dict__"),
                    (function, _) => format!("{function}()"),
                }
            }
            _ => return None,
        };
        (name.len() <= LONGEST_NAME).then_some(name)
    }

    /// The string or path that `expr` stands for, with holes for what cannot be told.
    pub fn text(&mut self, expr: &Expr) -> String {
        self.text_within(expr, REACH)
    }

    fn text_within(&mut self, expr: &Expr, reach: usize) -> String {
        let text =
            reach.checked_sub(1).filter(|_| self.judge.charge(0)).and_then(|reach| self.guess(expr, reach));
        // Only a copy of a variable can make a text longer than its source.
        let copied = if expr.is_name_expr() { text.as_ref().map_or(0, String::len) } else { 0 };
        self.judge.charge(copied);
        text.unwrap_or_else(|| HOLE.into())
    }

    fn guess(&mut self, expr: &Expr, reach: usize) -> Option<String> {
        Some(match expr {
            Expr::StringLiteral(literal) => literal.value.to_str().into(),
            Expr::BytesLiteral(literal) => String::from_utf8(literal.value.bytes().collect()).ok()?,
            Expr::Name(name) => self.bindings.get(name.id.as_str())?.text.clone(),
            Expr::FString(string) => string.value.iter().map(|part| self.formatted(part, reach)).collect(),
            Expr::BinOp(operation) => {
                let (left, right) =
                    (self.text_within(&operation.left, reach), self.text_within(&operation.right, reach));
                match operation.op {
                    Operator::Add => left + &right,
                    Operator::Div => join(&left, &right),
                    Operator::Mod => left.replacen("%s", &right, 1),
                    _ => return None,
                }
            }
            Expr::Subscript(subscript) if self.name_within(&subscript.value, 3)? == "os.environ" => {
                self.environment(&subscript.slice)?
            }
            Expr::Call(call) => self.result(call, reach)?,
            _ => return None,
        })
    }

    fn formatted(&mut self, part: FStringPartRef, reach: usize) -> String {
        match part {
            FStringPartRef::Literal(literal) => literal.value.to_string(),
            FStringPartRef::FString(string) => (string.elements.iter())
                .map(|element| match element {
                    InterpolatedStringElement::Literal(literal) => literal.value.to_string(),
                    InterpolatedStringElement::Interpolation(inner) => {
                        self.text_within(&inner.expression, reach)
                    }
                })
                .collect(),
        }
    }

    fn environment(&mut self, key: &Expr) -> Option<String> {
        (key.as_string_literal_expr()?.value.to_str() == "HOME").then(|| self.judge.home.clone())
    }

    fn result(&mut self, call: &ExprCall, reach: usize) -> Option<String> {
        let args = &*call.arguments.args;
        let full = self.name_within(&call.func, 3).unwrap_or_default();
        let object = call.func.as_attribute_expr();
        let last = object.map_or_else(|| full.rsplit('.').next().unwrap_or_default(), |it| it.attr.as_str());
        let mut text = |expr| self.text_within(expr, reach);
        let mut path = match (last, object) {
            ("home", _) if args.is_empty() => return Some(self.judge.home.clone()),
            _ if matches!(full.as_str(), "os.getenv" | "os.environ.get") => {
                return self.environment(args.first()?);
            }
            ("joinpath", Some(object)) => {
                args.iter().fold(text(&object.value), |path, arg| join(&path, &text(arg)))
            }
            _ if last.ends_with("Path") || full == "os.path.join" => args
                .iter()
                .map(text)
                .reduce(|path, more| if more.starts_with('/') { more } else { path + "/" + &more })?,
            _ if !PASS_THROUGH.split(' ').any(|name| name == last) => return None,
            (_, Some(object)) if args.is_empty() || matches!(last, "encode" | "decode") => {
                text(&object.value)
            }
            _ => text(args.first()?),
        };
        if last == "expanduser" && (path == "~" || path.starts_with("~/")) {
            path.replace_range(..1, &self.judge.home);
        }
        Some(path)
    }

    /// Whether the value is made from a download, or from decoded text.
    pub fn is_unseen(&mut self, expr: &Expr) -> bool {
        let mut expr = expr;
        for _ in 0..REACH {
            expr = match expr {
                Expr::Name(name) => {
                    return self.bindings.get(name.id.as_str()).is_some_and(|it| it.is_unseen);
                }
                Expr::Attribute(attribute) => &attribute.value,
                Expr::Await(inner) => &inner.value,
                Expr::Call(call) => {
                    let name = self.name_within(&call.func, 4);
                    if name
                        .as_deref()
                        .and_then(rule_named)
                        .is_some_and(|rule| rule.role == Some(Role::Download))
                    {
                        return true;
                    }
                    let converts = matches!(name.as_deref(), Some("str" | "compile" | "zlib.decompress"));
                    call.arguments.args.first().filter(|_| converts).unwrap_or(&call.func)
                }
                _ => return false,
            };
        }
        false
    }
}

fn member(owner: &str, name: &str) -> String {
    match owner {
        "builtins" | "__builtins__" => name.into(),
        "posix" => format!("os.{name}"),
        _ => format!("{owner}.{name}"),
    }
}
