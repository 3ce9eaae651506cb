//! The allow-list of environment variables, from `data/environment.txt`.

include!(concat!(env!("OUT_DIR"), "/environment.rs"));

pub fn default_names() -> impl Iterator<Item = &'static str> {
    NAMES.iter().chain(STARTS).copied()
}

pub fn is_default(name: &str) -> bool {
    NAMES.contains(&name) || allows(STARTS, name)
}

/// Whether `name` is one of `allowed`, where a final `*` matches any ending.
pub fn allows<S: AsRef<str>>(allowed: &[S], name: &str) -> bool {
    allowed
        .iter()
        .map(S::as_ref)
        .any(|entry| entry.strip_suffix('*').map_or(entry == name, |start| name.starts_with(start)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_listed_names_pass() {
        for name in ["PATH", "LC_TIME", "VIRTUAL_ENV"] {
            assert!(is_default(name), "{name}");
        }
        for name in
            ["SSH_AUTH_SOCK", "DISPLAY", "LD_PRELOAD", "BASH_ENV", "CARGO_REGISTRY_TOKEN", "PATHS", "#"]
        {
            assert!(!is_default(name), "{name}");
        }
    }
}
