//! A host prints as what it is, no name is an address in disguise, and a rule allows no more than it says.

#![no_main]

use execgate_egress::{Host, HostRule, Target};

/// True of all that `inet_aton` takes: up to four numbers in C's notation, and after a space anything.
fn may_be_address(name: &str) -> bool {
    let is_number = |part: &str| match part.strip_prefix("0x").or(part.strip_prefix("0X")) {
        Some(digits) => digits.chars().all(|digit| digit.is_ascii_hexdigit()),
        None => part.chars().all(|digit| digit.is_ascii_digit()),
    };
    let start = name.split(char::is_whitespace).next().unwrap();
    start.split('.').count() <= 4 && start.split('.').all(is_number)
}

fn target(text: &str) -> Option<Target> {
    let target = Target::parse(text, Some(443)).ok()?;
    assert_eq!(Target::parse(&target.to_string(), None).as_ref(), Ok(&target));
    assert_ne!(target.port, 0);
    match &target.host {
        Host::Name(name) => {
            assert!(!may_be_address(name), "{name}");
            assert!(name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' | b'.')));
            assert!(text.to_ascii_lowercase().starts_with(name) && !name.ends_with('.'));
        }
        Host::Address(address) => assert_eq!(address.to_canonical(), *address),
    }
    if let Some(right) = target.right().strip_prefix("--allow-host ") {
        assert!(rule(right).unwrap().allows(&target));
    }
    Some(target)
}

fn rule(text: &str) -> Option<HostRule> {
    let rule: HostRule = text.parse().ok()?;
    assert_eq!(rule.to_string().parse().as_ref(), Ok(&rule));
    assert!(rule.covers(&rule));
    Some(rule)
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let text = String::from_utf8_lossy(data);
    let rules: Vec<_> = text.lines().take(4).filter_map(rule).collect();
    for target in text.lines().take(4).filter_map(target) {
        for narrow in rules.iter().filter(|rule| rule.allows(&target)) {
            let (shown, host) = (narrow.to_string(), target.host.to_string());
            let named = shown.strip_suffix(&format!(":{}", target.port)).unwrap_or(&shown);
            assert!(named != shown || [80, 443].contains(&target.port));
            assert!(named.strip_prefix('*').map_or(named == host, |domain| host.ends_with(domain)));
            assert!(rules.iter().filter(|wide| wide.covers(narrow)).all(|wide| wide.allows(&target)));
        }
    }
});
