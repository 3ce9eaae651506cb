use std::net::{IpAddr, Ipv4Addr};

use execgate_egress::{Host, HostRule, Target};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const RULE: &str = r"(\*\.)?([ab]\.){0,2}[ab]\.t(:(80|443|8))?";
const TARGET: &str = r"([ab]{1,2}\.){1,4}t:(80|443|8)";

proptest! {
    #![proptest_config(ProptestConfig { cases: 1024, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn what_parses_is_printed_as_itself(text in r"(\*\.)?[a-cxA0-2.:\[\]@/ é_-]{0,9}(:[0-9+]{1,5})?") {
        if let Ok(target) = Target::parse(&text, Some(80)) {
            let printed = target.to_string();
            prop_assert!(!printed.contains(['@', '/', ' ', 'é', 'A', '*']));
            prop_assert_eq!(Target::parse(&printed, None), Ok(target));
        }
        if let Ok(rule) = text.parse::<HostRule>() {
            prop_assert_eq!(rule.to_string().parse(), Ok(rule));
        }
    }

    #[test]
    fn no_spelling_of_an_address_is_a_name(text in r"((0[xX][0-9a-fA-F]{1,8}|[0-9]{1,10})\.){0,3}(0[xX][0-9a-fA-F]{1,8}|[0-9]{1,10})\.?") {
        prop_assert!(!matches!(text.parse(), Ok(Host::Name(_))));
    }

    #[test]
    fn a_mapped_address_is_its_ipv4(address: Ipv4Addr) {
        let text = format!("[{}]", address.to_ipv6_mapped());
        prop_assert_eq!(text.parse(), Ok(Host::Address(IpAddr::V4(address))));
    }

    #[test]
    fn a_rule_matches_whole_labels_and_the_port(rule in RULE, target in TARGET) {
        let (name, port) = target.split_once(':').unwrap();
        let (pattern, ports) = rule.split_once(':').map_or((&*rule, vec!["80", "443"]), |(it, port)| (it, vec![port]));
        let [name, pattern] = [name, pattern].map(|it| it.split('.').collect::<Vec<_>>());
        let fits = name == pattern || pattern[0] == "*" && name[1..].ends_with(&pattern[1..]);
        let allows = rule.parse::<HostRule>().unwrap().allows(&Target::parse(&target, None).unwrap());
        prop_assert_eq!(allows, fits && ports.contains(&port));
    }

    #[test]
    fn a_rule_covers_another_exactly_if_it_allows_all_of_it(wide in RULE, narrow in RULE) {
        let samples = [80, 443].map(|port| Target::parse(&narrow.replace('*', "z"), Some(port)).unwrap());
        let wide: HostRule = wide.parse().unwrap();
        prop_assert_eq!(wide.covers(&narrow.parse().unwrap()), samples.iter().all(|it| wide.allows(it)));
    }

    #[test]
    fn the_right_that_is_named_allows_the_target(target in TARGET) {
        let target = Target::parse(&target, None).unwrap();
        let rule: HostRule = target.right().strip_prefix("--allow-host ").unwrap().parse().unwrap();
        prop_assert!(rule.allows(&target));
    }
}
