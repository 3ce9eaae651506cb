//! Real toolchains build and test small projects in the jail, with no configuration.

use std::path::Path;
use std::time::Duration;

use crate::user::User;
use crate::world::World;

/// Compilers and virtual machines start slowly on a loaded machine.
const PATIENCE: Duration = Duration::from_secs(180);

fn work(world: &World, script: &str) -> String {
    let output = world.start(&["run", "--mode", "auto", "-c", script]).finish_within(PATIENCE).unwrap();
    assert_eq!(output.status, 0, "{script}\n{}{}", output.stdout, output.stderr);
    assert!(!output.stderr.contains("execgate:"), "{}", output.stderr);
    output.stdout
}

#[test]
fn make_builds_c_and_git_commits_it() {
    World::for_each_user(|world| {
        world
            .host("git config --global user.name tester && git config --global user.email t@example.invalid");
        world.write("twice.c", "int twice(int n) { return 2 * n; }\n");
        world.write(
            "main.c",
            "#include <stdio.h>\nint twice(int);\nint main(void) { printf(\"%d\\n\", twice(21)); }\n",
        );
        world.write("Makefile", "main: main.o twice.o\n");
        assert_eq!(work(world, "make -s -j2 && ./main"), "42\n");
        work(world, "git init -q && git add *.c Makefile && git commit -qm build");
        assert_eq!(world.host("git log --format='%an %s'").stdout, "tester build\n");
    });
}

#[test]
fn unittest_and_pytest_pass_in_a_new_virtualenv() {
    World::for_each_user(|world| {
        let test = "import subprocess, tempfile, unittest\n\
            class Test(unittest.TestCase):\n  def test_child(self):\n    with tempfile.TemporaryDirectory() as folder:\n      \
            self.assertEqual(subprocess.check_output('pwd', cwd=folder, text=True).strip(), folder)\n";
        world.write("test_it.py", test);
        assert!(work(world, "python3 -m unittest 2>&1").contains("Ran 1 test"));
        let script =
            "python3 -m venv --without-pip --system-site-packages .venv && .venv/bin/python -m pytest -q";
        assert!(work(world, script).contains("1 passed"));
    });
}

#[test]
fn npm_installs_a_local_package_and_tests() {
    World::for_each_user(|world| {
        world.write("twice/package.json", r#"{"name": "twice", "version": "1.0.0"}"#);
        world.write("twice/index.js", "module.exports = n => 2 * n");
        world.write(
            "package.json",
            r#"{"name": "app", "scripts": {"test": "node -p \"require('twice')(21)\""}}"#,
        );
        let script = "npm pack -s ./twice > /dev/null && npm install -s --offline --no-audit twice-1.0.0.tgz && npm test -s";
        assert_eq!(work(world, script), "42\n");
    });
}

#[test]
fn java_compiles_packs_and_finds_its_own_host() {
    World::for_each_user(|world| {
        let source = "public class App { public static void main(String[] a) throws Exception {\n\
            System.out.println(java.net.InetAddress.getLocalHost().isLoopbackAddress()); } }";
        world.write("App.java", source);
        assert_eq!(
            work(world, "javac App.java && jar cfe app.jar App App.class && java -jar app.jar"),
            "true\n"
        );
    });
}

/// The toolchain that builds these tests may lie where only the current user can read it.
#[test]
fn cargo_builds_and_tests_with_a_build_script() {
    let mut world = World::new(User::current());
    let toolchain = Path::new(env!("CARGO")).parent().unwrap();
    world.set_env("PATH", format!("{}:/usr/bin:/bin", toolchain.display()));
    world.write("Cargo.toml", "[package]\nname = \"app\"\nedition = \"2021\"\n");
    world.write("build.rs", "fn main() { println!(\"cargo:rustc-env=ANSWER=42\"); }");
    world.write("src/main.rs", "fn main() { println!(env!(\"ANSWER\")); }\n#[test] fn runs() { main() }");
    assert!(work(&world, "cargo test -q --offline").contains("1 passed"));
    assert_eq!(work(&world, "cargo run -q --offline"), "42\n");
}
