//! The operator's profiles, and the workspace's own `.execgate.toml`.

use serde_json::json;

use crate::requests::{assert_contains, assert_lacks, hinted_rules};
use crate::world::World;

#[test]
fn a_profile_adds_to_the_one_it_extends() {
    World::for_each_user(|world| {
        world.write(world.home.join("data/f"), "data\n");
        world.policy(&format!(
            "[profiles.reader]\nread = ['~/data']\n[profiles.writer]\nextends = 'reader'\nwrite = [{:?}]",
            world.outside
        ));
        let script = format!("cat ~/data/f && cp ~/data/f {:?} && echo copied", world.outside.join("f"));
        for (profile, printed) in
            [("default", ""), ("reader", "data\n"), ("writer", "data\ncopied\n"), ("default", "")]
        {
            assert_eq!(world.jail_with(&["--profile", profile], &script).stdout, printed, "{profile}");
        }
        assert_eq!(world.read(world.outside.join("f")).unwrap(), "data\n");
        assert_contains(&world.jail_with(&["--profile", "absent"], "true").exited(125).stderr, "absent");
    });
}

#[test]
fn show_prints_a_whole_profile_that_can_be_used_again() {
    let world = World::for_current_user();
    world.policy("profile = 'mine'\n[profiles.mine]\nhidden = ['*.pem']\nlimits.processes = 99");
    let expected = [json!({"name": "default", "default": false}), json!({"name": "mine", "default": true})];
    assert_eq!(world.list(&["profile", "list"]), expected);
    assert_lacks(&world.call(&["profile", "show", "default"]).succeeded().stdout, "*.pem");
    assert_eq!(world.call(&["profile", "show", "--json"]).succeeded().json()["limits"]["processes"], 99);

    let shown: toml::Table = world.call(&["profile", "show"]).succeeded().stdout.parse().unwrap();
    world.policy(&toml::to_string(&json!({"profiles": {"default": shown}})).unwrap());
    world.write("key.pem", "canary");
    world.write(".env", "A=canary");
    assert_lacks(&world.jail("cat key.pem .env; touch f").succeeded().stdout, "canary");
}

#[test]
fn a_profile_passes_the_variables_it_names() {
    let mut world = World::for_current_user();
    for name in ["ONE", "APP_TWO", "OTHER"] {
        world.set_env(name, name);
    }
    let script = "echo $ONE $APP_TWO $OTHER";
    assert_eq!(world.jail(script).stdout, "\n");
    world.policy("profiles.default.env = ['ONE', 'APP_*']");
    assert_eq!(world.jail(script).stdout, "ONE APP_TWO\n");
}

#[test]
fn a_change_of_profile_reaches_a_kept_jail() {
    World::for_each_user(|world| {
        let data = world.write_outside("data", "data ");
        world.write(".env", "A=value\n");
        let script = format!("touch f; cat {data}; grep -o value .env");
        world.policy(&format!("[profiles.default]\nread = [{data:?}]\nshown = ['.env']"));
        world.start_job(&[], "sleep 120");
        assert_eq!(world.jail(&script).stdout, "data value\n");
        world.policy("");
        assert_eq!(world.jail(&script).stdout, "");
    });
}

#[test]
fn a_file_in_the_workspace_can_tighten() {
    World::for_each_user(|world| {
        world.write("key.pem", "canary");
        world.write("deploy.sh", "old\n");
        let script = "cat key.pem; echo new >> deploy.sh";
        assert_eq!(world.jail(script).succeeded().stdout, "canary");
        world.write(".execgate.toml", "hidden = ['*.pem']\nprotected = ['deploy.sh']");
        assert_lacks(&world.jail(script).exited(1).stdout, "canary");

        world.jail("echo > .execgate.toml; rm -f .execgate.toml; mv .execgate.toml gone");
        world.stop();
        assert_lacks(&world.jail(script).exited(1).stdout, "canary");
        assert_eq!(world.read("deploy.sh").unwrap(), "old\nnew\n");

        world.write(".execgate.toml", "read_only = true");
        assert_eq!(hinted_rules(&world.report(&["--yes"], "touch f")), ["read-only"]);
        assert!(!world.has("f"));
    });
}

#[test]
fn a_file_in_the_workspace_cannot_loosen() {
    let world = World::for_current_user();
    for loosening in [
        "read = ['/srv']",
        "write = ['/srv']",
        "env = ['*']",
        "shown = ['.env']",
        "unprotected = ['.envrc']",
        "mode = 'auto'",
    ] {
        world.write(".execgate.toml", loosening);
        assert_contains(&world.jail("touch f").exited(125).stderr, ".execgate.toml");
    }
    world.policy("[profiles.default]\nread_only = true\nlimits.cpu_seconds = 100");
    for (asked, given) in [(5000, "100\n"), (50, "50\n")] {
        world.write(".execgate.toml", format!("read_only = false\nlimits.cpu_seconds = {asked}"));
        assert_eq!(world.jail("ulimit -t; touch f").exited(1).stdout, given);
    }
}
