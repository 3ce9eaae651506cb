//! JSON settings, with or without comments.

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstArray, CstInputValue, CstNode, CstObject, CstObjectProp, CstRootNode};
use serde_json::Value;

use crate::document::{Syntax, Tree};

pub struct Json(CstRootNode);

impl Json {
    pub fn parse(text: &str, syntax: Syntax) -> Result<Self, String> {
        let options = ParseOptions {
            allow_comments: syntax != Syntax::Json,
            allow_trailing_commas: syntax == Syntax::Jsonc,
            allow_loose_object_property_names: false,
            allow_missing_commas: false,
            allow_single_quoted_strings: false,
            allow_hexadecimal_numbers: false,
            allow_unary_plus_numbers: false,
            allow_bare_decimal_point_numbers: false,
            allow_non_finite_numbers: false,
            allow_extended_string_escapes: false,
        };
        let root = CstRootNode::parse(text, &options).map_err(|error| error.to_string())?;
        root.object_value_or_create().ok_or("it does not hold a JSON object")?;
        Ok(Self(root))
    }

    fn node(&self, keys: &[String]) -> Option<CstNode> {
        if keys.is_empty() { self.0.value() } else { self.property(keys)?.value() }
    }

    fn object(&self, keys: &[String]) -> Option<CstObject> {
        self.node(keys)?.as_object()
    }

    fn array(&self, keys: &[String]) -> Option<CstArray> {
        self.node(keys)?.as_array()
    }

    fn become_text(&mut self, text: &str) {
        if let Ok(parsed) = Self::parse(text, Syntax::Jsonc) {
            *self = parsed;
        }
    }

    /// The library would spread the object over several lines.
    fn append_in_line(&mut self, object: &CstObject, name: &str, value: &Value) {
        let (last, comma) = match object.properties().pop() {
            Some(property) => (property.into(), ","),
            None => (object.children().swap_remove(0), ""),
        };
        let outer = last.ancestors().map(CstNode::from);
        let earlier =
            outer.chain([last.clone()]).flat_map(|node| node.previous_siblings().collect::<Vec<_>>());
        let end = earlier.chain([last.clone()]).map(|node| node.to_string().len()).sum();
        let mut text = self.to_string();
        let space = if text.contains("\": ") { " " } else { "" };
        let lead = if comma.is_empty() { "" } else { space };
        text.insert_str(end, &format!("{comma}{lead}{}:{space}{value}", Value::from(name)));
        self.become_text(&text);
    }

    /// Of two with one name, the assistants take the last.
    fn property(&self, keys: &[String]) -> Option<CstObjectProp> {
        let (name, parent) = keys.split_last()?;
        self.object(parent)?.properties().into_iter().rfind(|it| it.decoded_name().as_ref() == Some(name))
    }
}

impl Tree for Json {
    fn get(&self, keys: &[String]) -> Option<Value> {
        self.node(keys).map(|node| node.to_serde_value().unwrap_or_default())
    }

    fn source(&self, keys: &[String]) -> Option<String> {
        self.node(keys).as_ref().map(CstNode::to_string)
    }

    fn names(&self, keys: &[String]) -> Vec<String> {
        self.object(keys).iter().flat_map(CstObject::properties).filter_map(|it| it.decoded_name()).collect()
    }

    fn set(&mut self, keys: &[String], value: &Value) {
        if let Some(property) = self.property(keys) {
            property.set_value(input(value));
        } else if let Some((name, parent)) = keys.split_last()
            && let Some(object) = self.object(parent)
        {
            let is_in_one_line = |keys| self.source(keys).is_some_and(|text| !text.contains('\n'));
            let stays_in_one_line = match object.properties().is_empty() {
                true => parent.split_last().is_some_and(|(_, outer)| is_in_one_line(outer)),
                false => is_in_one_line(parent),
            };
            if stays_in_one_line {
                self.append_in_line(&object, name, value);
            } else {
                object.append(name, input(value));
            }
        }
    }

    /// A string is the one node that takes any text.
    fn set_source(&mut self, keys: &[String], source: &str) {
        self.set(keys, &"".into());
        if let Some(string) = self.node(keys).and_then(|node| node.as_string_lit()) {
            string.set_raw_value(source.into());
        }
        self.become_text(&self.to_string());
    }

    fn remove(&mut self, keys: &[String]) {
        if let Some(property) = self.property(keys) {
            property.remove();
        }
    }

    fn push(&mut self, keys: &[String], item: &Value) {
        if let Some(array) = self.array(keys) {
            array.append(input(item));
        }
    }

    fn remove_item(&mut self, keys: &[String], index: usize) {
        if let Some(item) = self.array(keys).and_then(|array| array.elements().into_iter().nth(index)) {
            item.remove();
        }
    }
}

impl std::fmt::Display for Json {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.fmt(out)
    }
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(fields) => {
            CstInputValue::Object(fields.iter().map(|(name, value)| (name.clone(), input(value))).collect())
        }
    }
}
