//! The allow-list of environment variables. It is plain text, because every client start reads it.

pub fn default_names() -> impl Iterator<Item = &'static str> {
    let lines = include_str!("../data/environment.txt").lines();
    lines.filter(|line| !line.starts_with('#')).flat_map(str::split_ascii_whitespace)
}

/// Whether `name` is one of `allowed`, where a final `*` matches any ending.
pub fn allows<S: AsRef<str>>(allowed: &[S], name: &str) -> bool {
    let initial = name.as_bytes().first();
    allowed.iter().map(S::as_ref).filter(|entry| entry.as_bytes().first() == initial || *entry == "*").any(
        |entry| match entry.strip_suffix('*') {
            Some(start) => name.starts_with(start),
            None => entry == name,
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_listed_names_pass() {
        let names: Vec<_> = default_names().collect();
        for name in ["PATH", "LC_TIME", "VIRTUAL_ENV"] {
            assert!(allows(&names, name), "{name}");
        }
        for name in
            ["SSH_AUTH_SOCK", "DISPLAY", "LD_PRELOAD", "BASH_ENV", "CARGO_REGISTRY_TOKEN", "PATHS", "#"]
        {
            assert!(!allows(&names, name), "{name}");
        }
    }
}
