//! Edits to one file: each is described for the user, and noted so that it can be reversed.

use execgate_protocol::TOKEN_VARIABLE;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::document::Tree;

/// Why a file cannot take an edit.
pub type Edited = Result<(), String>;

/// One thing that `setup` did. These are stored, so their form is fixed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "snake_case")]
pub enum Step {
    /// Made a table or list, which goes once it is empty.
    Made {
        keys: Vec<String>,
    },
    /// Wrote a value that goes whatever it has become: the server's entry, or the token.
    Owned {
        keys: Vec<String>,
    },
    /// `before` is the old value as it was written.
    Set {
        keys: Vec<String>,
        value: Value,
        before: Option<String>,
    },
    Added {
        keys: Vec<String>,
        item: Value,
    },
}

pub struct Editor<'a> {
    tree: &'a mut dyn Tree,
    pub steps: Vec<Step>,
    /// A diff by setting. One by line would show whatever shares a line with a change.
    pub diff: Vec<String>,
    /// The token that the file held, if the edits include a token.
    pub old_token: Option<String>,
}

fn owned(keys: &[&str]) -> Vec<String> {
    keys.iter().map(ToString::to_string).collect()
}

fn is_token(keys: &[String]) -> bool {
    keys.last().is_some_and(|key| key == TOKEN_VARIABLE)
}

impl<'a> Editor<'a> {
    pub fn new(tree: &'a mut dyn Tree) -> Self {
        Self { tree, steps: Vec::new(), diff: Vec::new(), old_token: None }
    }

    pub fn get(&self, keys: &[&str]) -> Option<Value> {
        self.tree.get(&owned(keys))
    }

    pub fn names(&self, keys: &[&str]) -> Vec<String> {
        self.tree.names(&owned(keys))
    }

    pub fn set(&mut self, keys: &[&str], value: impl Into<Value>) -> Edited {
        let (keys, value) = (owned(keys), value.into());
        let old = self.tree.get(&keys);
        if is_token(&keys) {
            self.old_token = old.as_ref().and_then(Value::as_str).map(String::from);
        }
        if old.as_ref() == Some(&value) {
            return Ok(());
        }
        self.make_tables(&keys[..keys.len() - 1])?;
        let before = self.tree.source(&keys);
        self.replace(&keys, Some(&value));
        self.steps.push(if is_token(&keys) {
            Step::Owned { keys }
        } else {
            Step::Set { keys, value, before }
        });
        Ok(())
    }

    /// Sets each field in a table. If the table is new, all of it is `setup`'s to remove.
    pub fn entry(&mut self, keys: &[&str], fields: &Value) -> Edited {
        if self.get(keys).is_none() {
            self.make_tables(&owned(keys))?;
            self.steps.push(Step::Owned { keys: owned(keys) });
        }
        for (name, value) in fields.as_object().into_iter().flatten() {
            let keys = [keys, &[name]].concat();
            match value.as_object() {
                Some(inner) => {
                    inner
                        .iter()
                        .try_for_each(|(name, it)| self.set(&[&keys[..], &[name]].concat(), it.clone()))?;
                }
                None => self.set(&keys, value.clone())?,
            }
        }
        Ok(())
    }

    /// Puts an item in a list, unless it is there.
    pub fn add(&mut self, keys: &[&str], item: impl Into<Value>) -> Edited {
        let (keys, item) = (owned(keys), item.into());
        self.make_tables(&keys[..keys.len() - 1])?;
        match self.tree.get(&keys) {
            Some(Value::Array(items)) if items.contains(&item) => return Ok(()),
            Some(Value::Array(_)) => {}
            Some(_) => return Err(format!("`{}` is not a list", keys.join("."))),
            None => self.make(&keys, &json!([])),
        }
        self.tree.push(&keys, &item);
        self.diff.push(format!("+ {}[] = {item}", keys.join(".")));
        self.steps.push(Step::Added { keys, item });
        Ok(())
    }

    /// Reverses steps, last first. A value that the user has changed since then stays.
    pub fn reverse(&mut self, steps: &[Step]) {
        for step in steps.iter().rev() {
            match step {
                Step::Owned { keys } => self.replace(keys, None),
                Step::Made { keys } => {
                    if self.tree.get(keys).is_some_and(|value| value == json!({}) || value == json!([])) {
                        self.tree.remove(keys);
                    }
                }
                Step::Set { keys, value, before } if self.tree.get(keys).as_ref() == Some(value) => {
                    match before {
                        None => self.replace(keys, None),
                        Some(source) => self.describing(keys, |tree| tree.set_source(keys, source)),
                    }
                }
                Step::Set { .. } => {}
                Step::Added { keys, item } => {
                    let list = self.tree.get(keys).unwrap_or_default();
                    if let Some(index) =
                        list.as_array().and_then(|list| list.iter().rposition(|it| it == item))
                    {
                        self.tree.remove_item(keys, index);
                        self.diff.push(format!("- {}[] = {item}", keys.join(".")));
                    }
                }
            }
        }
    }

    fn make_tables(&mut self, keys: &[String]) -> Edited {
        for keys in (1..=keys.len()).map(|length| &keys[..length]) {
            match self.tree.get(keys) {
                Some(Value::Object(_)) => {}
                Some(_) => return Err(format!("`{}` is not a table of settings", keys.join("."))),
                None => self.make(keys, &json!({})),
            }
        }
        Ok(())
    }

    fn make(&mut self, keys: &[String], empty: &Value) {
        self.tree.set(keys, empty);
        self.steps.push(Step::Made { keys: keys.into() });
    }

    fn replace(&mut self, keys: &[String], value: Option<&Value>) {
        self.describing(keys, |tree| match value {
            Some(value) => tree.set(keys, value),
            None => tree.remove(keys),
        });
    }

    fn describing(&mut self, keys: &[String], change: impl FnOnce(&mut dyn Tree)) {
        let old = self.tree.get(keys);
        change(self.tree);
        for (sign, value) in [('-', old), ('+', self.tree.get(keys))] {
            // A table may hold what the user has put in it.
            let shown = match value {
                None => continue,
                Some(_) if is_token(keys) => "(a token)".into(),
                Some(Value::Object(fields)) if fields.is_empty() => continue,
                Some(Value::Object(_)) => "{…}".into(),
                Some(value) => value.to_string(),
            };
            self.diff.push(format!("{sign} {} = {shown}", keys.join(".")));
        }
    }
}
