//! The list of tools: their names, descriptions and schemas, and the parsing of a call.

use execgate_client::{Error, Result};
use rmcp::model::{JsonObject, Tool, ToolAnnotations};
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::arguments::{FileList, FilePatch, FileRead, FileWrite, Jobs, Pickup, Python, Shell};

pub const INSTRUCTIONS: &str = "These tools work in a jail that holds the project's folder and has no network \
    unless you ask for a host. The user may be asked before a call runs. If the jail stops something that the task needs, follow the \
    result's hint to ask for the right. If the user denies a call, do not look for a way around it.";

macro_rules! tools {
    ($($name:literal $arguments:ident, read_only: $read_only:literal, $description:literal;)*) => {
        pub enum Invocation {
            $($arguments($arguments),)*
        }

        pub fn list() -> Vec<Tool> {
            vec![$(tool::<$arguments>($name, $description, $read_only),)*]
        }

        /// `None` if there is no such tool.
        pub fn parse(name: &str, arguments: JsonObject) -> Option<Result<Invocation>> {
            match name {
                $($name => Some(read(arguments).map(Invocation::$arguments)),)*
                _ => None,
            }
        }
    };
}

tools! {
    "shell" Shell, read_only: false,
        "Run a bash command in a jail that holds the project. The working directory carries over between calls; \
         variables do not. To use a path outside the project, or a protected one, name it in allow_read or \
         allow_write; to use the network, name each host in allow_host. The user is then asked.";
    "python" Python, read_only: false,
        "Run Python in the jail, with the project's virtualenv. Shows the last expression's value and any \
         matplotlib figures. Each call starts fresh unless it names a namespace. Ask for paths outside the \
         project with allow_read or allow_write, and for the network with allow_host.";
    "jobs" Jobs, read_only: false,
        "List background jobs and unfinished calls, read the output of one, or kill one.";
    "file_read" FileRead, read_only: true,
        "Read a file, or some of its lines. Ask for one outside the project with allow_read.";
    "file_list" FileList, read_only: true,
        "List a folder. Ask for one outside the project with allow_read.";
    "file_write" FileWrite, read_only: false,
        "Create a file and its folders, or replace its content. Ask for one that is outside the project, or \
         protected, with allow_write.";
    "file_patch" FilePatch, read_only: false,
        "Replace exact text in a file. All edits are made, in order, or none. Ask for a file that is outside the \
         project, or protected, with allow_write.";
    "result" Pickup, read_only: true,
        "With only an id: keep waiting for a call that has not finished. With an offset: fetch bytes of its \
         output that were dropped. The first and last 2 MiB of each stream are kept.";
}

fn tool<T: JsonSchema>(name: &'static str, description: &'static str, read_only: bool) -> Tool {
    let settings = SchemaSettings::draft07().with(|settings| {
        (settings.inline_subschemas, settings.meta_schema) = (true, None);
    });
    let generator = settings.with_transform(RecursiveTransform(simplify)).into_generator();
    let schema = std::mem::take(generator.into_root_schema_for::<T>().ensure_object());
    Tool::new(name, description, schema).with_annotations(ToolAnnotations::new().read_only(read_only))
}

/// Some models' APIs refuse a list of types, or a format that they do not know.
fn simplify(schema: &mut Schema) {
    for keyword in ["title", "format", "default"] {
        schema.remove(keyword);
    }
    if let Some(Value::Array(types)) = schema.get("type") {
        schema.insert("type".into(), types[0].clone());
    }
    if let Some(Value::Array(choices)) = schema.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
}

fn read<T: DeserializeOwned>(mut arguments: JsonObject) -> Result<T> {
    // Some models fill in every optional argument with null.
    arguments.retain(|_, value| !value.is_null());
    serde_path_to_error::deserialize(Value::Object(arguments))
        .map_err(|error| Error(format!("the arguments do not fit the tool's schema: {error}")))
}
