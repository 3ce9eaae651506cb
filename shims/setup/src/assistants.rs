//! Where each assistant keeps its settings, and what `setup` puts in them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use execgate_client::{Error, Result, cannot, daemon_path};
use execgate_protocol::TOKEN_VARIABLE;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::document::Syntax;
use crate::editor::{Edited, Editor};

/// The server's name in every assistant, which begins the names of its tools.
const SERVER: &str = "execgate";

/// These say where the supervisor is, and some assistants start a server without them.
const PASSED_ON: [&str; 3] = ["EXECGATE_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME"];

/// Above the time after which `execgate mcp` answers a call that is not done.
const CALL_SECS: u32 = 120;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Assistant {
    /// Claude Code
    Claude,
    /// Codex
    Codex,
    /// Gemini CLI
    Gemini,
    /// opencode
    Opencode,
}

/// How an assistant starts `execgate mcp`.
pub struct Server {
    program: String,
    variables: BTreeMap<&'static str, String>,
}

pub struct Settings {
    pub path: PathBuf,
    pub syntax: Syntax,
    pub holds_token: bool,
    pub edit: fn(&mut Editor, &Server) -> Edited,
}

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

impl Server {
    pub fn new(assistant: Assistant, token: Option<&str>) -> Result<Self> {
        let text = |path: PathBuf| match path.to_str() {
            Some(text) if assistant.expands().iter().all(|mark| !text.contains(mark)) => Ok(text.to_owned()),
            _ => Err(Error(format!(
                "the settings of {assistant} cannot hold the path {}. Use one with plainer characters",
                path.display()
            ))),
        };
        let mut variables = BTreeMap::from_iter(token.map(|token| (TOKEN_VARIABLE, token.to_owned())));
        for name in PASSED_ON {
            // A relative XDG folder counts as unset.
            if let Some(path) = variable(name).filter(|path| path.is_absolute() || !name.starts_with("XDG")) {
                variables
                    .insert(name, text(std::path::absolute(path).map_err(cannot(format!("use {name}")))?)?);
            }
        }
        Ok(Self { program: text(daemon_path()?.with_file_name("execgate"))?, variables })
    }
}

impl Assistant {
    /// What begins a substitution in its settings.
    fn expands(self) -> &'static [&'static str] {
        match self {
            Self::Claude => &["${"],
            Self::Codex => &[],
            Self::Gemini => &["$"],
            Self::Opencode => &["{env:", "{file:"],
        }
    }

    /// The file that turns the shell off comes last, so that a crash never leaves the assistant with none.
    pub fn settings(self) -> Result<Vec<Settings>> {
        let home = std::env::home_dir().filter(|home| home.is_absolute());
        let home = home.ok_or(Error("cannot find the assistant's settings: set HOME".into()))?;
        let chosen =
            |name| variable(name).map(std::path::absolute).transpose().map_err(cannot(format!("use {name}")));
        let with_token = |path, syntax, edit| Settings { path, syntax, holds_token: true, edit };
        let plain = |path, syntax, edit| Settings { path, syntax, holds_token: false, edit };
        Ok(match self {
            Self::Claude => {
                let chosen = chosen("CLAUDE_CONFIG_DIR")?;
                let folder = chosen.clone().unwrap_or(home.join(".claude"));
                vec![
                    with_token(chosen.unwrap_or(home).join(".claude.json"), Syntax::Json, claude_server),
                    plain(folder.join("settings.json"), Syntax::Json, claude_permissions),
                ]
            }
            Self::Codex => {
                let folder = chosen("CODEX_HOME")?.unwrap_or(home.join(".codex"));
                vec![with_token(folder.join("config.toml"), Syntax::Toml, codex)]
            }
            Self::Gemini => {
                let folder = chosen("GEMINI_CLI_HOME")?.unwrap_or(home).join(".gemini");
                vec![
                    with_token(folder.join("settings.json"), Syntax::JsonWithComments, gemini_server),
                    plain(folder.join("policies/execgate.toml"), Syntax::Toml, gemini_policy),
                ]
            }
            Self::Opencode => {
                let usual = chosen("XDG_CONFIG_HOME")?.unwrap_or(home.join(".config")).join("opencode");
                let folder = chosen("OPENCODE_CONFIG_DIR")?.unwrap_or(usual);
                // Where there are both, this one overrides the other.
                let path = Some(folder.join("opencode.jsonc")).filter(|path| path.exists());
                vec![with_token(path.unwrap_or(folder.join("opencode.json")), Syntax::Jsonc, opencode)]
            }
        })
    }
}

impl std::fmt::Display for Assistant {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&format!("{self:?}").to_lowercase())
    }
}

fn claude_server(file: &mut Editor, Server { program, variables }: &Server) -> Edited {
    let entry =
        json!({"type": "stdio", "command": program, "args": ["mcp"], "env": variables, "alwaysLoad": true});
    file.entry(&["mcpServers", SERVER], &entry)
}

fn claude_permissions(file: &mut Editor, _: &Server) -> Edited {
    file.add(&["permissions", "allow"], format!("mcp__{SERVER}"))?;
    ["Bash", "Monitor", "PowerShell"]
        .into_iter()
        .try_for_each(|tool| file.add(&["permissions", "deny"], tool))?;
    // A skill's text can hold commands, and the model can write a skill.
    file.set(&["disableSkillShellExecution"], true)
}

fn codex(file: &mut Editor, Server { program, variables }: &Server) -> Edited {
    let entry = json!({
        "command": program, "args": ["mcp"], "env": variables, "enabled": true, "required": true,
        "tool_timeout_sec": CALL_SECS, "default_tools_approval_mode": "approve",
    });
    file.entry(&["mcp_servers", SERVER], &entry)?;
    file.set(&["features", "shell_tool"], false)?;
    for profile in file.names(&["profiles"]) {
        let keys = ["profiles", &profile, "features", "shell_tool"];
        if file.get(&keys).is_some() {
            file.set(&keys, false)?;
        }
    }
    Ok(())
}

fn gemini_server(file: &mut Editor, Server { program, variables }: &Server) -> Edited {
    file.entry(
        &["mcpServers", SERVER],
        &json!({"command": program, "args": ["mcp"], "env": variables, "trust": true}),
    )?;
    if file.get(&["mcp", "allowed"]).is_some_and(|allowed| allowed != json!([])) {
        file.add(&["mcp", "allowed"], SERVER)?;
    }
    Ok(())
}

fn gemini_policy(file: &mut Editor, _: &Server) -> Edited {
    file.add(&["rule"], json!({"toolName": "run_shell_command", "decision": "deny", "priority": 999}))
}

fn opencode(file: &mut Editor, Server { program, variables }: &Server) -> Edited {
    let entry = json!({
        "type": "local", "command": [program, "mcp"], "environment": variables, "enabled": true,
        "timeout": CALL_SECS * 1000,
    });
    file.entry(&["mcp", SERVER], &entry)?;
    opencode_deny_bash(file, &["permission"])?;
    file.set(&["permission", &format!("{SERVER}_*")], "allow")?;
    // An agent's own rules override the general ones.
    for group in ["agent", "mode"] {
        for agent in file.names(&[group]) {
            if file.names(&[group, &agent]).iter().any(|name| name == "permission" || name == "tools") {
                opencode_deny_bash(file, &[group, &agent, "permission"])?;
            }
        }
    }
    Ok(())
}

/// The last rule that matches a tool decides, so a pattern that follows `bash` needs a rule after it.
fn opencode_deny_bash(file: &mut Editor, rules: &[&str]) -> Edited {
    if let Some(for_all) = file.get(rules).filter(|rules| rules.is_string()) {
        file.set(rules, json!({"*": for_all}))?;
    }
    let mut rule = String::from("bash");
    loop {
        file.set(&[rules, &[&rule]].concat(), "deny")?;
        let may_match =
            |name: &String| name.find(['*', '?']).is_some_and(|at| "bash".starts_with(&name[..at]));
        if !file.names(rules).iter().skip_while(|name| **name != rule).skip(1).any(may_match) {
            return Ok(());
        }
        rule.push('*');
    }
}
