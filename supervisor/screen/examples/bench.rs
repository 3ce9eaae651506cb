//! Times the screen beside an unconfined `bash -c true`, and shows how it scales. The lines are only
//! screened, never run.
//!
//!     cargo run --release -p execgate-screen --example bench

use std::hint::black_box;
use std::process::Command;
use std::time::{Duration, Instant};

use execgate_screen::{Script, Source, screen, warm_up};

const TYPICAL_LINES: [&str; 10] = [
    "ls -la",
    "git status --short",
    "cat src/main.rs | head -n 50",
    "grep -rn 'fn main' src --include='*.rs'",
    "sed -n '1,120p' src/lib.rs",
    "cd src && cargo test --all 2>&1 | tail -n 20",
    "git add -A && git commit -m 'Fix the parser'",
    "find . -name '*.rs' -not -path './target/*' | sort | head",
    "for f in *.txt; do wc -l \"$f\"; done",
    "python3 -c 'import json; print(json.load(open(\"a.json\")))'",
];
const SIZES: [usize; 3] = [10 << 10, 100 << 10, 1 << 20];

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

fn time(runs: usize, mut work: impl FnMut()) -> Duration {
    let once = |_| {
        let start = Instant::now();
        work();
        start.elapsed()
    };
    median((0..runs).map(once).collect())
}

fn time_screen(runs: usize, source: Source) -> Duration {
    let workspace = String::from("/home/me/project");
    let script = Script { source, cwd: workspace.clone(), workspace, home: "/home/me".into() };
    time(runs, || drop(black_box(screen(black_box(&script)).expect("the script is within the limits"))))
}

fn scale(name: &str, unit: &str, source: fn(String) -> Source) {
    let times = SIZES.map(|size| time_screen(5, source(unit.repeat(size / unit.len()))));
    println!("{name:<16}{:>10.2?}{:>10.2?}{:>10.2?}", times[0], times[1], times[2]);
}

fn main() {
    println!("{:>10.1?}  loading the tables, once", time(1, warm_up));
    let times = TYPICAL_LINES.map(|line| time_screen(2001, Source::Shell(line.into())));
    for (line, time) in TYPICAL_LINES.iter().zip(times) {
        println!("{time:>10.1?}  {line}");
    }
    let typical = median(times.into());
    let bash = time(301, || {
        assert!(Command::new("bash").args(["-c", "true"]).status().is_ok_and(|it| it.success()))
    });
    println!("\n{typical:>10.1?}  median line\n{bash:>10.1?}  bash -c true");
    println!("{:>10.4}  ratio", typical.as_secs_f64() / bash.as_secs_f64());

    println!("\n{:<16}{:>10}{:>10}{:>10}", "", "10 KiB", "100 KiB", "1 MiB");
    scale("typical lines", &format!("({})\n", TYPICAL_LINES.join("\n")), Source::Shell);
    scale("tiny commands", "a;", Source::Shell);
    scale("nested", &format!("{}ls{}\n", "echo $(".repeat(60), ")".repeat(60)), Source::Shell);
    scale("python", "import os\nprint(os.path.join(a, 'b'), open('c').read())\n", Source::Python);
}
