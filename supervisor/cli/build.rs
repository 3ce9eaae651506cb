//! Names this build, and links the client statically.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::process::Command;
use std::{fs, io};

fn add(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    if !path.is_dir() {
        return fs::read(path).map(|content| content.hash(hasher));
    }
    let mut entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    entries.sort();
    entries.iter().try_for_each(|entry| add(entry, hasher))
}

/// The dynamic loader would take a fifth of a request's whole time. Cargo can ask for a static C library only
/// for every crate at once, so linker scripts stand in for the shared libraries that rustc names. Where the
/// static library is not installed, the client is merely slower to start.
fn link_client_statically() -> io::Result<()> {
    let variable = |name| std::env::var(name).unwrap_or_default();
    let has = |file: &str| {
        Command::new("cc")
            .arg(format!("-print-file-name={file}"))
            .output()
            .is_ok_and(|found| found.stdout.starts_with(b"/"))
    };
    let is_native_glibc = variable("TARGET") == variable("HOST") && variable("CARGO_CFG_TARGET_ENV") == "gnu";
    if !is_native_glibc
        || !variable("RUSTC_LINKER").is_empty()
        || !["libc.a", "libgcc_eh.a", "rcrt1.o"].into_iter().all(has)
    {
        return Ok(());
    }
    let folder = variable("OUT_DIR");
    for (name, archives) in
        [("c", "-l:libc.a -l:libgcc_eh.a -l:libgcc.a"), ("m", "-l:libm.a"), ("gcc_s", "-l:libgcc_eh.a")]
    {
        fs::write(format!("{folder}/lib{name}.so"), format!("GROUP({archives})"))?;
    }
    println!("cargo::rustc-link-arg-bin=execgate=-L{folder}");
    println!("cargo::rustc-link-arg-bin=execgate=-static-pie");
    Ok(())
}

fn main() -> io::Result<()> {
    link_client_statically()?;
    // By its sources, so that a client can tell a supervisor left from any other build.
    let mut hasher = DefaultHasher::new();
    for source in [
        "../../supervisor",
        "../../shims/mcp",
        "../../shims/setup",
        "../../shims/shell",
        "../../sandbox-profiles",
        "../../Cargo.lock",
    ] {
        println!("cargo::rerun-if-changed={source}");
        add(Path::new(source), &mut hasher)?;
    }
    println!("cargo::rustc-env=EXECGATE_BUILD={:016x}", hasher.finish());
    Ok(())
}
