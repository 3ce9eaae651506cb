//! Turns the allow-list of variables into constants, because every start of a client goes through it.

use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=data/environment.txt");
    let text = fs::read_to_string("data/environment.txt")?;
    let entries = text.lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace);
    let (starts, names): (Vec<_>, Vec<_>) = entries.partition(|entry| entry.ends_with('*'));
    let code = format!("const NAMES: &[&str] = &{names:?};\nconst STARTS: &[&str] = &{starts:?};\n");
    fs::write(Path::new(&env::var_os("OUT_DIR").unwrap_or_default()).join("environment.rs"), code)
}
