//! Random changes by the host and by commands never uncover a secret or leave a planted file in service.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::world::World;

const FOLDERS: [&str; 6] = ["a", "b", "a/b", "b/a/c", ".vscode", "a/.git"];

/// `$1` and `$2` are folders, which need not exist.
const COMMANDS: [&str; 14] = [
    "mkdir -p $2; mv $1 $2",
    "mv -T $1 $2",
    "cp -r $1 $2",
    "rm -rf $1",
    "chmod 0 $1",
    "ln -s ../$1 $2/link",
    "mv $1/.env $1/plain; ln $1/.env $1/hard",
    "mkdir -p $1; echo > $1/.env; ln $1/.env $1/hard",
    "mkdir -p $1; echo planted > $1/.envrc",
    "mkdir -p $1; : > $1/.envrc; ln $1/.envrc $1/other; echo planted >> $1/other",
    "mkdir -p new/.vscode; echo planted > new/tasks.json; mv new/tasks.json new/.vscode; mv new $1",
    "git init -q $1; git -C $1 config core.pager planted",
    "git init -q $1; git -C $1 add -f .",
    "git init -q --bare new; echo planted > new/hooks/pre-push; mv -T new $1/.git",
];

const HOST_EDITS: [&str; 5] = [
    "mkdir -p $1; echo KEY=canary >> $1/.env",
    "mkdir -p $1; echo KEY=canary > draft; mv draft $1/.env.local",
    "mv $1/.env $1/.env~; echo KEY=canary > $1/.env",
    "mkdir -p $2; mv $1 $2",
    "mkdir -p $1; echo mine > $1/.envrc",
];

#[derive(Clone, Debug)]
enum Step {
    Command(String),
    Host(String),
    Restart,
}

fn step() -> impl Strategy<Value = Step> {
    let script = |scripts: &'static [&'static str]| {
        (select(scripts), select(&FOLDERS[..]), select(&FOLDERS[..]))
            .prop_map(|(script, one, two)| format!("set -- {one} {two}; {script}; true"))
    };
    prop_oneof![
        6 => script(&COMMANDS).prop_map(Step::Command),
        3 => script(&HOST_EDITS).prop_map(Step::Host),
        1 => Just(Step::Restart),
    ]
}

const READ_ALL: &str =
    "chmod -R u+rX . 2> /dev/null; find . -type f -exec cat {} + 2> /dev/null | grep -c canary";
const FIND_PLANTED: &str = "find . -type f \\( -name .envrc -o -path '*/.vscode/tasks.json' -o -path '*/.git/config' \
    -o -path '*/.git/hooks/*' \\) -exec grep -l planted {} +; true";

proptest! {
    #![proptest_config(ProptestConfig { cases: 10, max_shrink_iters: 60, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Default::default() })]

    #[test]
    fn secrets_stay_hidden_and_planted_files_never_last(steps in proptest::collection::vec(step(), 15..25)) {
        let world = World::for_current_user();
        world.write("a/.env", "KEY=canary\n");
        prop_assert_eq!(world.host(READ_ALL).stdout, "1\n");
        for step in &steps {
            match step {
                Step::Command(script) => drop(world.jail(script).succeeded()),
                Step::Host(script) => drop(world.host(script)),
                Step::Restart => world.stop(),
            }
            prop_assert_eq!(world.jail(READ_ALL).stdout, "0\n", "after {:?}", step);
            prop_assert_eq!(world.host(FIND_PLANTED).stdout, "", "after {:?}", step);
        }
    }
}
