//! Real programs, with nothing but the jail's variables.

use std::fs;
use std::process::Command;

use execgate_egress::{NODE_PRELOAD, variables};
use tempfile::TempDir;

use crate::credentials::trusting;
use crate::mocks::{Site, mirror};
use crate::rig::{Rig, SECRET, STAND_IN};

struct Bench {
    rig: Rig,
    plain: Site,
    secure: Site,
    home: TempDir,
}

impl Bench {
    fn new() -> Self {
        let answer = |_: &str, stream: &mut dyn crate::mocks::Stream| mirror("{\"ok\":1}", stream);
        let (plain, secure) = (Site::new(&[], answer), Site::new(&["api.test"], answer));
        let (rig, home) = (trusting(&secure), tempfile::Builder::new().prefix("a home").tempdir().unwrap());
        fs::write(home.path().join("preload.cjs"), NODE_PRELOAD).unwrap();
        fs::write(home.path().join("bundle.pem"), &rig.certificate).unwrap();
        Self { rig, plain, secure, home }
    }

    /// Runs a shell command, and gives all that it printed.
    fn run(&self, script: &str, url: &str) -> String {
        let path = |name| self.home.path().join(name).display().to_string();
        let mut command = Command::new("/bin/sh");
        command.args(["-c", &format!("{script} 2>&1")]).current_dir(&self.home).env_clear();
        // Other versions of Node and Python are tested by naming their folders here.
        command.env(
            "PATH",
            std::env::var("EXECGATE_TEST_PATH").unwrap_or("/usr/local/bin:/usr/bin:/bin".into()),
        );
        command.env("HOME", self.home.path()).env("URL", url);
        command.envs(variables(self.rig.port, &path("preload.cjs"), Some(&path("bundle.pem"))));
        String::from_utf8(command.output().unwrap().stdout).unwrap()
    }

    fn assert_fetches(&self, script: &str) {
        let plain = format!("http://a.test:{}/?k={STAND_IN}", self.plain.port);
        let secure = format!("https://api.test:{}/?k={STAND_IN}", self.secure.port);
        for (site, url, key) in [(&self.plain, plain, STAND_IN), (&self.secure, secure, &SECRET[..4])] {
            let before = site.requests().len();
            let printed = self.run(script, &url);
            let seen = site.requests().split_off(before);
            assert!(
                seen.iter().any(|request| request.contains(&format!("k={key}"))),
                "{script}: {url}: {printed}"
            );
            assert!(script.starts_with("git") || printed == "{\"ok\":1}", "{script}: {url}: {printed}");
        }
    }
}

const FETCH: &str = "node -e 'fetch(process.env.URL).then(r => r.text()).then(t => process.stdout.write(t), e => console.log(e))'";
const GET: &str =
    "const url = process.env.URL; (url[4] == \"s\" ? https : http).get(url, r => r.pipe(process.stdout))";

#[test]
fn curl_git_and_strict_python_need_no_flags() {
    let bench = Bench::new();
    bench.assert_fetches("curl -sS \"$URL\"");
    bench.assert_fetches("git ls-remote \"$URL\"");
    bench.assert_fetches(
        "python3 -c 'import os, ssl, urllib.request as r; c = ssl.create_default_context()\n\
         c.verify_flags |= ssl.VERIFY_X509_STRICT; print(end=r.urlopen(os.environ[\"URL\"], context=c).read().decode())'",
    );
}

#[test]
fn node_needs_no_flags() {
    let bench = Bench::new();
    bench.assert_fetches(FETCH);
    bench.assert_fetches(&format!("node -e '{GET}'"));
    let imports = "import https from \"node:https\"; import http from \"node:http\"";
    bench.assert_fetches(&format!("node --input-type=module -e '{imports}; {GET}'"));
    assert!(bench.run(FETCH, "https://unlisted.test/").contains("403"));
}

#[test]
fn node_spares_the_loopback_and_loads_nothing_early() {
    let bench = Bench::new();
    let url = format!("http://127.0.0.1:{}/", bench.plain.port);
    for script in [FETCH, &format!("node -e '{GET}'")] {
        assert_eq!(bench.run(script, &url), "{\"ok\":1}");
    }
    assert!(bench.rig.is_quiet());
    fs::write(bench.home.path().join("list.js"), "console.log(process.moduleLoadList.join())").unwrap();
    let loaded = bench.run("node list.js", "");
    assert!(loaded.contains("NativeModule fs") && !loaded.contains("_http_") && !loaded.contains("undici"));
}

#[test]
fn npm_speaks_to_the_proxy_itself() {
    let bench = Bench::new();
    for (url, site) in [("http://a.test", &bench.plain), ("https://api.test", &bench.secure)] {
        let script = "npm ping --no-update-notifier --fetch-retries 0 --registry \"$URL\"";
        let printed = bench.run(script, &format!("{url}:{}", site.port));
        assert!(printed.contains("PONG") && site.requests().len() == 1, "{printed}");
    }
    assert_eq!(bench.rig.lookups.lock().unwrap().len(), 2);
}

#[test]
fn java_needs_no_flags() {
    let bench = Bench::new();
    let main = "new java.net.URL(System.getenv(\"URL\")).openStream().transferTo(System.out);";
    let source = format!("class Get {{ public static void main(String[] a) throws Exception {{ {main} }} }}");
    fs::write(bench.home.path().join("Get.java"), source).unwrap();
    let printed = bench.run("java Get.java", &format!("http://a.test:{}/", bench.plain.port));
    assert!(printed.ends_with("{\"ok\":1}"), "{printed}");
}
