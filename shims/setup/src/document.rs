//! A settings file's text, edited by key with its layout kept.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use similar::{Algorithm, DiffOp, DiffTag, capture_diff_slices};

use crate::json::Json;
use crate::toml::Toml;

const BOM: &str = "\u{feff}";

/// What the assistant that owns a file accepts in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Syntax {
    Json,
    JsonWithComments,
    /// Trailing commas as well.
    Jsonc,
    Toml,
}

/// Keys lead from the top of the file. A change does nothing if they lead nowhere.
pub trait Tree: ToString {
    fn get(&self, keys: &[String]) -> Option<Value>;
    /// A value as it is written.
    fn source(&self, keys: &[String]) -> Option<String>;
    /// A table's keys, in the file's order.
    fn names(&self, keys: &[String]) -> Vec<String>;
    fn set(&mut self, keys: &[String], value: &Value);
    fn set_source(&mut self, keys: &[String], source: &str);
    fn remove(&mut self, keys: &[String]);
    fn push(&mut self, keys: &[String], item: &Value);
    fn remove_item(&mut self, keys: &[String], index: usize);
}

pub struct Document {
    pub tree: Box<dyn Tree>,
    original: String,
}

impl Document {
    pub fn parse(text: &str, syntax: Syntax) -> Result<Self, String> {
        let plain = text.strip_prefix(BOM).unwrap_or(text).replace("\r\n", "\n");
        let tree: Box<dyn Tree> = match syntax {
            Syntax::Toml => Box::new(Toml::parse(&plain)?),
            _ => Box::new(Json::parse(&plain, syntax)?),
        };
        Ok(Self { tree, original: text.into() })
    }

    /// Each line that stays keeps its own ending, and a new one ends as most do.
    pub fn text(&self) -> String {
        let (mark, original) =
            self.original.strip_prefix(BOM).map_or(("", &*self.original), |rest| (BOM, rest));
        let edited = self.tree.to_string();
        let old: Vec<_> = original.lines().collect();
        let new = with_blank_lines(&old, &edited.lines().collect::<Vec<_>>());
        let ending = |line: &str| if line.ends_with("\r\n") { "\r\n" } else { "\n" };
        let ended: Vec<_> =
            original.split_inclusive('\n').filter(|line| line.ends_with('\n')).map(ending).collect();
        let usual = if original.matches("\r\n").count() * 2 > ended.len() { "\r\n" } else { "\n" };
        let mut endings = vec![usual; new.len()];
        for step in capture_diff_slices(Algorithm::Myers, &old, &new) {
            if matches!(step.tag(), DiffTag::Equal | DiffTag::Replace) {
                for (from, to) in step.old_range().zip(step.new_range()) {
                    endings[to] = ended.get(from).unwrap_or(&endings[to]);
                }
            }
        }
        if let Some(last) = endings.last_mut().filter(|_| ended.len() < old.len()) {
            *last = "";
        }
        [mark].into_iter().chain(new.into_iter().zip(endings).flat_map(<[_; 2]>::from)).collect()
    }
}

/// `new`, with the blank lines that went by themselves: the JSON library drops those next to a brace.
fn with_blank_lines<'a>(old: &[&'a str], new: &[&'a str]) -> Vec<&'a str> {
    let lines = |step: DiffOp| match &old[step.old_range()] {
        gone if step.tag() == DiffTag::Delete && gone.iter().all(|line| line.trim().is_empty()) => gone,
        _ => &new[step.new_range()],
    };
    capture_diff_slices(Algorithm::Myers, old, new).into_iter().flat_map(lines).copied().collect()
}
