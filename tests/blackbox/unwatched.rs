//! A session that gets no inotify instance still keeps hidden and protected files.

use std::fs;

use crate::process::wait_until;
use crate::requests::{assert_contains, assert_lacks};
use crate::world::World;

#[test]
fn with_no_inotify_instance_the_workspace_is_searched() {
    let world = World::for_current_user();
    let _server = world.serve_with_inotify(0);
    let shows_no_value = |files: &str| {
        let seen = world.jail(&format!("cat {files}")).succeeded().stdout;
        assert_contains(&seen, "KEY");
        assert_lacks(&seen, "canary");
        seen
    };
    world.host("mkdir -p a/b z; echo KEY=canary > .env; ln .env a/b/hard; ln .env z/hard");
    shows_no_value(".env a/b/hard z/hard");
    world.host("echo KEY=canary > z/.env; echo LATER=canary >> .env");
    assert_contains(&shows_no_value(".env z/.env"), "LATER");
    world.host("rm .env; mv z y; echo KEY=canary > new; mv new y/.env");
    shows_no_value("y/.env");
    world.jail("mkdir c; echo planted > c/.envrc; echo kept > c/plain").succeeded();
    assert!(!world.has("c/.envrc") && world.has("c/plain"));

    world.start_job(&[], &world.sleeper("job"));
    let inside = format!("/proc/{}/root{}/y/.env", world.await_sleeper("job").0, world.workspace.display());
    world.host("echo REPLACED=canary > new; mv new y/.env");
    wait_until("the new file to be covered", || {
        fs::read_to_string(&inside).is_ok_and(|seen| seen.contains("REPLACED") && !seen.contains("canary"))
    });
    world.stop();
}
