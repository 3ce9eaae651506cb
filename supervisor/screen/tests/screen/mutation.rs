//! Damaged scripts never make the screen panic, and never yield a verdict that contradicts itself.

use execgate_protocol::Class;
use execgate_screen::Source;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::tables::{ACCEPTANCE, SPELLINGS, Table};
use crate::{seeded_runner, try_screen};

const FRAGMENTS: &str = "' \" ` \\ $ ( ) { } [ ] (( )) [[ ]] $( ${ $(( $' < > << <<- <( >& | & ; ;; # = - -- * ~ , .. / ! % \
    \n \r \t \\\n é \u{feff} \u{1} 😀 99999999999999999999 case esac in do done for if fi function coproc time eval sh -c";

#[test]
fn damaged_scripts_get_a_consistent_verdict() {
    let mut scripts = Vec::new();
    for text in [ACCEPTANCE, SPELLINGS] {
        let table: Table = toml::from_str(text).unwrap();
        scripts.extend([table.read, table.act, table.not_read].into_iter().flatten());
        scripts.extend(table.flagged.into_values().chain(table.python.into_values()).flatten());
    }
    let fragments: Vec<_> = FRAGMENTS.split(' ').chain([" ", ""]).map(String::from).collect();
    let insert = prop_oneof![6 => select(fragments), 1 => select(scripts.clone()), 1 => any::<char>().prop_map(String::from)];
    let edits = prop::collection::vec((any::<Index>(), 0..3_usize, insert), 1..5);
    let outcome = seeded_runner(10_000).run(&(select(scripts), edits), |(mut text, edits)| {
        for (at, removed, inserted) in edits {
            let start = text.floor_char_boundary(at.index(text.len() + 1));
            text.replace_range(start..text.floor_char_boundary(start + removed), &inserted);
        }
        let words = text.split(' ').map(String::from).collect();
        for source in [Source::Shell(text.clone()), Source::Python(text), Source::Argv(words)] {
            for part in try_screen(source).iter().flat_map(|verdict| &verdict.parts) {
                let least = part.findings.iter().map(|finding| finding.severity.class()).max();
                prop_assert!(part.class >= least.unwrap_or(Class::Read));
                prop_assert!(part.family.is_none() || part.findings.is_empty());
                prop_assert!(part.class > Class::Read || part.words.first().is_none_or(Option::is_some));
            }
        }
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}
