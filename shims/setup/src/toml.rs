//! TOML settings.

use serde_json::Value;
use toml_edit::{Array, DocumentMut, InlineTable, Item, Table, TableLike};

use crate::document::Tree;

pub struct Toml(DocumentMut);

impl Toml {
    /// The parser's own wording quotes the line, which may hold a secret.
    pub fn parse(text: &str) -> Result<Self, String> {
        text.parse().map(Self).map_err(|error: toml_edit::TomlError| {
            let (before, after) =
                text.split_at(text.floor_char_boundary(error.span().map_or(0, |span| span.start)));
            let cause = match after.chars().next().filter(|c| c.is_whitespace() && !c.is_ascii()) {
                Some(space) => format!("U+{:04X} stands for a plain space", u32::from(space)),
                None => error.message().into(),
            };
            format!("{cause} on line {}", before.matches('\n').count() + 1)
        })
    }

    fn item(&self, keys: &[String]) -> Option<&Item> {
        keys.iter().try_fold(self.0.as_item(), |item, key| item.as_table_like()?.get(key))
    }

    fn item_mut(&mut self, keys: &[String]) -> Option<&mut Item> {
        keys.iter().try_fold(self.0.as_item_mut(), |item, key| item.as_table_like_mut()?.get_mut(key))
    }

    fn parent<'a>(&mut self, keys: &'a [String]) -> Option<(&mut dyn TableLike, &'a str)> {
        let (name, parent) = keys.split_last()?;
        Some((self.item_mut(parent)?.as_table_like_mut()?, name))
    }

    fn put(&mut self, keys: &[String], mut new: Item) {
        let Some((table, name)) = self.parent(keys) else { return };
        let Some(old) = table.get_mut(name) else {
            table.insert(name, new);
            return;
        };
        if let (Some(old), Some(new)) = (old.as_value(), new.as_value_mut()) {
            *new.decor_mut() = old.decor().clone();
        }
        *old = new;
    }
}

impl Tree for Toml {
    fn get(&self, keys: &[String]) -> Option<Value> {
        self.item(keys)?.clone().into_value().ok().as_ref().map(to_json)
    }

    fn source(&self, keys: &[String]) -> Option<String> {
        Some(self.item(keys)?.clone().into_value().ok()?.decorated("", "").to_string())
    }

    fn names(&self, keys: &[String]) -> Vec<String> {
        let table = self.item(keys).and_then(Item::as_table_like);
        table.into_iter().flat_map(TableLike::iter).map(|(name, _)| name.into()).collect()
    }

    fn set(&mut self, keys: &[String], value: &Value) {
        let under_header =
            keys.split_last().and_then(|(_, parent)| self.item(parent)).is_some_and(Item::is_table);
        let item = match from_json(value) {
            toml_edit::Value::InlineTable(fields) if under_header => {
                let mut table = Table::from_iter(fields);
                table.set_implicit(true);
                Item::Table(table)
            }
            value => Item::Value(value),
        };
        self.put(keys, item);
    }

    fn set_source(&mut self, keys: &[String], source: &str) {
        if let Ok(value) = source.parse() {
            self.put(keys, Item::Value(value));
        }
    }

    fn remove(&mut self, keys: &[String]) {
        if let Some((table, name)) = self.parent(keys) {
            table.remove(name);
        }
    }

    fn push(&mut self, keys: &[String], item: &Value) {
        match (self.item_mut(keys), from_json(item)) {
            (Some(Item::Value(toml_edit::Value::Array(array))), item) => array.push(item),
            (Some(Item::ArrayOfTables(tables)), toml_edit::Value::InlineTable(item)) => {
                tables.push(item.into_table());
            }
            _ => {}
        }
    }

    fn remove_item(&mut self, keys: &[String], index: usize) {
        match self.item_mut(keys) {
            Some(Item::Value(toml_edit::Value::Array(array))) => drop(array.remove(index)),
            Some(Item::ArrayOfTables(tables)) => drop(tables.remove(index)),
            _ => {}
        }
    }
}

impl std::fmt::Display for Toml {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.fmt(out)
    }
}

fn to_json(value: &toml_edit::Value) -> Value {
    match value {
        toml_edit::Value::String(text) => text.value().as_str().into(),
        toml_edit::Value::Integer(number) => (*number.value()).into(),
        toml_edit::Value::Float(number) => (*number.value()).into(),
        toml_edit::Value::Boolean(flag) => (*flag.value()).into(),
        toml_edit::Value::Datetime(time) => time.value().to_string().into(),
        toml_edit::Value::Array(items) => items.iter().map(to_json).collect(),
        toml_edit::Value::InlineTable(fields) => {
            fields.iter().map(|(name, it)| (name, to_json(it))).collect()
        }
    }
}

fn from_json(value: &Value) -> toml_edit::Value {
    match value {
        Value::Null => unreachable!("no edit sets null"),
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => number.as_i64().expect("no edit sets a fraction").into(),
        Value::String(text) => text.into(),
        Value::Array(items) => Array::from_iter(items.iter().map(from_json)).into(),
        Value::Object(fields) => {
            InlineTable::from_iter(fields.iter().map(|(name, it)| (name, from_json(it)))).into()
        }
    }
}
