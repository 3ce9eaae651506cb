//! `execgate setup`, on settings files. `tests/assistants/run` tries the real assistants.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use serde_json::{Value, json};

use crate::process::{Output, wait_until};
use crate::requests::{assert_contains, assert_lacks, text};
use crate::tmux::Tmux;
use crate::user::User;
use crate::world::World;

const SECRET: &str = "canary-secret";
const CLAUDE: &str = "../.claude.json";
const CLAUDE_SETTINGS: &str = "../.claude/settings.json";
const CODEX: &str = "../.codex/config.toml";
const GEMINI: &str = "../.gemini/settings.json";
const OPENCODE: &str = "../.config/opencode/opencode.json";

/// An assistant, the file that gets its token, and what a user has in that file.
const SAMPLES: [(&str, &str, &str); 6] = [
    ("claude", CLAUDE, "{\"mcpServers\":{},\"key\":\"canary-secret\"}\n"),
    ("opencode", OPENCODE, "{\n  \"key\": \"canary-secret\",\n  \"permission\": { \"edit\": \"ask\" }\n}\n"),
    (
        "claude",
        CLAUDE,
        "{\n  \"z\": 1.50,\n  \"mcpServers\": {\n    \"other\": {\"key\": \"canary-secret\"}\n  }\n}\n",
    ),
    (
        "codex",
        CODEX,
        "# mine\nkey = 'canary-secret'\n\n[features]\nshell_tool  =  true # on\n\n[profiles.a]\n\
         features.shell_tool = true\n# end\n",
    ),
    ("gemini", GEMINI, "// mine\n{\n\t\"z\": [1,2], /* é */\n\t\"key\": \"canary-secret\" // last\n}\n"),
    (
        "opencode",
        OPENCODE,
        "{\n    \"permission\": {\n        \"bash\": {\n            \"git *\": \"allow\", // safe\n        },\n    },\n    \
         \"key\": \"canary-secret\",\n}\n",
    ),
];

#[track_caller]
fn setup(world: &World, args: &[&str]) -> Output {
    world.call(&[&["setup", "--yes"], args].concat())
}

fn json_in(world: &World, path: &str) -> Value {
    serde_json::from_str(&world.read(path).unwrap()).unwrap()
}

fn mode(world: &World, path: &str) -> u32 {
    world.workspace.join(path).metadata().unwrap().mode() & 0o777
}

fn clients(world: &World) -> Vec<Value> {
    world.list(&["clients", "list"])
}

fn token_in(world: &World, path: &str) -> String {
    let settings = world.read(path).unwrap();
    let after = settings.split_once("EXECGATE_TOKEN").unwrap().1.trim_start_matches('"');
    after.split('"').nth(1).unwrap().into()
}

#[test]
fn setup_keeps_the_rest_of_a_file_and_undo_restores_every_byte() {
    let savings: [fn(&str) -> String; 6] = [
        |text| text.replacen('\n', "\n  \n", 1),
        |text| text.into(),
        |text| text.replace('\n', "\r\n"),
        |text| text.replacen('\n', "\r\n", 1),
        |text| format!("\u{feff}{text}"),
        |text| text.trim_end().into(),
    ];
    World::for_each_user(|world| {
        for ((assistant, path, sample), save) in
            SAMPLES.into_iter().flat_map(|it| savings.map(|save| (it, save)))
        {
            let before = save(sample);
            world.write(path, &before);
            let shown = setup(world, &[assistant]).succeeded().stdout;
            let (after, token) = (world.read(path).unwrap(), token_in(world, path));
            assert_contains(&shown, "Works in any workspace");
            assert_contains(&after, world.binary().to_str().unwrap());
            assert_contains(&after, world.execgate_home.to_str().unwrap());
            assert_eq!(mode(world, path), 0o600);
            assert_eq!(after.starts_with('\u{feff}'), before.starts_with('\u{feff}'));
            if before.matches('\n').count() == before.matches("\r\n").count() {
                assert_lacks(&after.replace("\r\n", ""), "\n");
            }
            let record = world.read(world.execgate_home.join(format!("setup/{assistant}.json"))).unwrap();
            let undone = setup(world, &[assistant, "--undo"]).succeeded().stdout;
            for secret in [&token, SECRET] {
                assert_contains(&after, secret);
                assert_lacks(&format!("{shown}{record}{undone}"), secret);
            }
            assert_eq!(world.read(path).unwrap(), before);
            assert!(clients(world).is_empty());
        }
    });
}

#[test]
fn undo_removes_the_files_that_setup_made_where_the_variables_said() {
    let mut world = World::for_current_user();
    for (assistant, variable, file) in [
        ("claude", "CLAUDE_CONFIG_DIR", ".claude.json"),
        ("codex", "CODEX_HOME", "config.toml"),
        ("gemini", "GEMINI_CLI_HOME", ".gemini/settings.json"),
        ("opencode", "XDG_CONFIG_HOME", "opencode/opencode.json"),
    ] {
        world.set_env(variable, world.outside.join(assistant));
        setup(&world, &[assistant]).succeeded();
        assert_contains(&world.read(world.outside.join(assistant).join(file)).unwrap(), "EXECGATE_TOKEN");
        assert_eq!(world.host("find ~ -type f").stdout, "");
        setup(&world, &[assistant, "--undo"]).succeeded();
        assert_eq!(world.host("find ../../outside -type f").stdout, "");
        assert_contains(&setup(&world, &[assistant, "--undo"]).succeeded().stdout, "nothing to undo");
    }
}

#[test]
fn a_second_setup_keeps_the_token_and_the_ceiling_unless_they_must_change() {
    let world = World::for_current_user();
    let (_, _, sample) = SAMPLES[3];
    world.write(CODEX, sample);
    setup(&world, &["codex", "--rights", "none"]).succeeded();
    let (first, paired) = (world.read(CODEX).unwrap(), clients(&world));
    assert_contains(&world.call(&["setup", "codex"]).succeeded().stdout, "already set up");
    world.write(CODEX, first.replace("required = true", "required = false"));
    setup(&world, &["codex"]).succeeded();
    assert_eq!((world.read(CODEX).unwrap(), clients(&world)), (first.clone(), paired));

    world.write(CODEX, first.replace(&token_in(&world, CODEX), "mangled"));
    assert_contains(&setup(&world, &["codex"]).succeeded().stdout, "no extra right");
    let second = token_in(&world, CODEX);
    assert_ne!(second, "mangled");
    setup(&world, &["codex", "--rights", "read"]).succeeded();
    assert_ne!(token_in(&world, CODEX), second);
    assert_contains(text(&clients(&world)[0]["wording"]), "only for read");
    setup(&world, &["codex", "--undo"]).succeeded();
    assert_eq!(world.read(CODEX).unwrap(), sample);
}

#[test]
fn undo_keeps_what_the_user_had_and_has_changed_since() {
    let world = World::for_current_user();
    world.write(CLAUDE_SETTINGS, r#"{"permissions": {"deny": ["Bash"]}}"#);
    setup(&world, &["claude"]).succeeded();
    let (mut servers, mut settings) = (json_in(&world, CLAUDE), json_in(&world, CLAUDE_SETTINGS));
    assert_eq!(settings["permissions"]["deny"], json!(["Bash", "Monitor", "PowerShell"]));
    servers["mcpServers"]["other"] = json!({"command": "other"});
    servers["mcpServers"]["execgate"]["timeout"] = json!(5);
    settings["permissions"]["allow"].as_array_mut().unwrap().push("Read".into());
    settings["disableSkillShellExecution"] = json!(false);
    world.write(CLAUDE, servers.to_string());
    world.write(CLAUDE_SETTINGS, settings.to_string());
    world.call(&["clients", "revoke", "claude"]).succeeded();

    setup(&world, &["claude", "--undo"]).succeeded();
    assert_eq!(json_in(&world, CLAUDE), json!({"mcpServers": {"other": {"command": "other"}}}));
    assert_eq!(
        json_in(&world, CLAUDE_SETTINGS),
        json!({"permissions": {"deny": ["Bash"], "allow": ["Read"]}, "disableSkillShellExecution": false})
    );
}

#[test]
fn no_rule_of_opencodes_overrides_the_denial() {
    let world = World::for_current_user();
    let before = json!({"permission": "allow", "agent": {"mine": {"tools": {"bash": true}}}});
    world.write(OPENCODE, before.to_string());
    setup(&world, &["opencode"]).succeeded();
    let after = json_in(&world, OPENCODE);
    assert_eq!(after["permission"], json!({"*": "allow", "bash": "deny", "execgate_*": "allow"}));
    assert_eq!(after["agent"]["mine"]["permission"], json!({"bash": "deny"}));
    setup(&world, &["opencode", "--undo"]).succeeded();
    assert_eq!(json_in(&world, OPENCODE), before);

    world.write(OPENCODE, r#"{"permission": {"bash": "ask", "*": "allow"}}"#);
    setup(&world, &["opencode"]).succeeded();
    assert_contains(world.read(OPENCODE).unwrap().split_once(r#""*""#).unwrap().1, r#""bash*": "deny""#);
}

#[test]
fn a_link_survives_and_a_work_tree_earns_a_warning() {
    let world = World::for_current_user();
    world.write("../dotfiles/.git/HEAD", "");
    world.write("../dotfiles/claude.json", "{}\n");
    symlink("dotfiles/claude.json", world.workspace.join(CLAUDE)).unwrap();
    assert_contains(&setup(&world, &["claude"]).succeeded().stdout, "Do not commit the token");
    assert_contains(&world.read("../dotfiles/claude.json").unwrap(), "EXECGATE_TOKEN");
    setup(&world, &["claude", "--undo"]).succeeded();
    assert!(world.workspace.join(CLAUDE).is_symlink());
    assert_eq!(world.read(CLAUDE).unwrap(), "{}\n");
}

#[test]
fn an_unusable_file_is_named_and_nothing_changes() {
    let world = World::for_current_user();
    for (assistant, path, content, cause) in [
        ("claude", CLAUDE_SETTINGS, &b"{\n\"key\": \"canary-secret\" \"a\": 1}"[..], "line 2"),
        // Claude Code ignores a file with a comment, and would keep its shell.
        ("claude", CLAUDE_SETTINGS, b"{} // mine", "Comments"),
        ("claude", CLAUDE_SETTINGS, b"[]", "JSON object"),
        (
            "claude",
            CLAUDE_SETTINGS,
            br#"{"permissions": {"deny": "Bash"}}"#,
            "`permissions.deny` is not a list",
        ),
        ("claude", CLAUDE_SETTINGS, b"\xff\xfe{\0}\0", "UTF-8"),
        ("codex", CODEX, b"a = 1\nkey = canary-secret", "line 2"),
        ("codex", CODEX, b"a = 1\nkey =\xc2\xa0'canary-secret'", "U+00A0 stands for a plain space on line 2"),
        ("codex", CODEX, b"features = 1", "`features` is not a table"),
    ] {
        world.write(path, content);
        let said = setup(&world, &[assistant]).exited(125).stderr;
        assert_contains(&said, &path[2..]);
        assert_contains(&said, cause);
        assert_lacks(&said, SECRET);
        assert_eq!(fs::read(world.workspace.join(path)).unwrap(), content);
        assert!(!world.has(CLAUDE) && clients(&world).is_empty());
    }
}

#[test]
fn a_file_that_cannot_be_written_stops_everything() {
    let world = World::new(*User::all().last().unwrap());
    world.write(CLAUDE_SETTINGS, "{}");
    let set_mode =
        |mode| fs::set_permissions(world.home.join(".claude"), Permissions::from_mode(mode)).unwrap();
    set_mode(0o555);
    assert_contains(&setup(&world, &["claude"]).exited(125).stderr, "cannot write");
    assert!(!world.has(CLAUDE) && clients(&world).is_empty());
    set_mode(0o755);
    setup(&world, &["claude"]).succeeded();
    assert_eq!(clients(&world).len(), 1);
}

#[test]
fn setup_changes_nothing_without_consent() {
    let world = World::for_current_user();
    assert_contains(
        &setup(&world, &["codex", "--dry-run"]).succeeded().stdout,
        "+ features.shell_tool = false",
    );
    assert_contains(&world.call(&["setup", "codex"]).exited(125).stderr, "nothing was changed");
    let tmux = Tmux::start(&world, "execgate setup codex; read; clear; execgate setup codex");
    tmux.shows(&["[y/N]"]);
    tmux.type_text("\r");
    tmux.shows(&["Nothing was changed"]);
    assert!(!world.has("../.codex") && clients(&world).is_empty());

    tmux.type_text("\r");
    wait_until("the screen to clear", || !tmux.screen().contains("Nothing was changed"));
    tmux.shows(&["[y/N]"]);
    world.write(CODEX, "saved = 'meanwhile'\n");
    tmux.type_text("y\r");
    tmux.ends_cleanly(0);
    assert!(world.read(CODEX).unwrap().starts_with("saved = 'meanwhile'\n"));
    assert_eq!(clients(&world).len(), 1);
}

#[test]
fn a_second_set_of_settings_needs_its_own_name() {
    let mut world = World::for_current_user();
    setup(&world, &["codex"]).succeeded();
    world.set_env("CODEX_HOME", world.outside.clone());
    assert_contains(&setup(&world, &["codex"]).exited(125).stderr, "--name");
    setup(&world, &["codex", "--name", "work"]).succeeded();
    setup(&world, &["codex", "--undo"]).succeeded();
    assert!(!world.has(CODEX) && world.outside.join("config.toml").exists());
    assert_eq!(clients(&world)[0]["name"], "work");
}

#[test]
fn a_record_in_format_1_is_undone_and_a_later_format_is_refused() {
    let world = World::for_current_user();
    let steps = json!([
        {"step": "made", "keys": ["a"]},
        {"step": "owned", "keys": ["a", "b"]},
        {"step": "set", "keys": ["c"], "value": false, "before": "'old'"},
        {"step": "added", "keys": ["d"], "item": "x"},
    ]);
    world.write(CODEX, "c = false\nd = ['y', 'x']\n[a]\nb = 1\n");
    for (format, status) in [(2, 125), (1, 0)] {
        let file =
            json!({"path": world.workspace.join(CODEX), "syntax": "toml", "made": false, "steps": steps});
        let record = json!({"format": format, "assistant": "codex", "files": [file]});
        world.policy("");
        world.write(world.execgate_home.join("setup/codex.json"), record.to_string());
        setup(&world, &["codex", "--undo"]).exited(status);
    }
    assert_eq!(world.read(CODEX).unwrap(), "c = 'old'\nd = ['y']\n");
}
