//! A policy that is accepted passes over no key, keeps the built-in protections, and reads the same from Windows.

#![no_main]

use std::sync::LazyLock;

use execgate_daemon::Policy;
use execgate_egress::HostRule;

static DEFAULT: LazyLock<sandbox_profiles::Profile> = LazyLock::new(sandbox_profiles::Profile::built_in);

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Ok(policy) = Policy::parse(data) else { return };
    policy.profile(None).unwrap();
    for profile in policy.profiles.values() {
        assert!(
            profile.hidden.starts_with(&DEFAULT.hidden) && profile.protected.starts_with(&DEFAULT.protected)
        );
        assert!(profile.hosts.iter().all(|host| host.parse::<HostRule>().is_ok()));
        assert!(
            !policy.is_reduced || profile.hosts.is_empty() && profile.ports.is_empty() && !profile.ask_hosts
        );
        // The keeper is sent a profile in its written form.
        let sent = serde_json::to_string(&**profile).unwrap();
        assert_eq!(**profile, serde_json::from_str(&sent).unwrap());
    }

    let text = str::from_utf8(data).unwrap();
    assert!(Policy::parse(format!("{text}\nno_such_key = 1").as_bytes()).is_err(), "a key is passed over");

    if !text.contains(['\r', '\u{feff}']) {
        let saved = Policy::parse(format!("\u{feff}{}", text.replace('\n', "\r\n")).as_bytes()).unwrap();
        assert_eq!((saved.mode, saved.rules, saved.profiles), (policy.mode, policy.rules, policy.profiles));
    }
});
