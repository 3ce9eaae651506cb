//! Replaces byte strings, also in a stream that splits them.

use std::cmp::Reverse;

pub struct Replacer {
    /// The longest first, so that one which starts with another is replaced whole.
    pairs: Vec<(Vec<u8>, Vec<u8>)>,
    can_start: [bool; 256],
    held: Vec<u8>,
}

impl Replacer {
    pub fn new(mut pairs: Vec<(Vec<u8>, Vec<u8>)>) -> Self {
        pairs.retain(|(from, _)| !from.is_empty());
        pairs.sort_by_key(|(from, _)| Reverse(from.len()));
        let mut can_start = [false; 256];
        for (from, _) in &pairs {
            can_start[usize::from(from[0])] = true;
        }
        Self { pairs, can_start, held: Vec::new() }
    }

    pub fn replace(&self, whole: &[u8]) -> Vec<u8> {
        self.scan(whole, true).0
    }

    pub fn occurs_in_any_case(&self, text: &[u8]) -> bool {
        self.pairs
            .iter()
            .any(|(from, _)| text.windows(from.len()).any(|part| part.eq_ignore_ascii_case(from)))
    }

    /// Holds back only an end that may be the start of a match, so that a stream of events is not delayed.
    pub fn push(&mut self, piece: &[u8]) -> Vec<u8> {
        let text = [&self.held, piece].concat();
        let (out, held) = self.scan(&text, false);
        self.held = held.to_vec();
        out
    }

    pub fn finish(&self) -> Vec<u8> {
        self.replace(&self.held)
    }

    fn scan<'a>(&self, mut rest: &'a [u8], is_last: bool) -> (Vec<u8>, &'a [u8]) {
        let mut out = Vec::with_capacity(rest.len());
        while let Some(start) = rest.iter().position(|&byte| self.can_start[usize::from(byte)]) {
            out.extend_from_slice(&rest[..start]);
            rest = &rest[start..];
            let fits = |from: &[u8]| rest.starts_with(from) || !is_last && from.starts_with(rest);
            let (taken, put) = match self.pairs.iter().find(|(from, _)| fits(from)) {
                Some((from, _)) if from.len() > rest.len() => return (out, rest),
                Some((from, to)) => (from.len(), &to[..]),
                None => (1, &rest[..1]),
            };
            out.extend_from_slice(put);
            rest = &rest[taken..];
        }
        out.extend_from_slice(rest);
        (out, &[])
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_split_changes_the_result(
            short in "[ab]{1,4}",
            more in "[ab]{1,3}",
            pieces in prop::collection::vec("[abc]{0,6}", 0..10),
        ) {
            let long = format!("{short}{more}");
            let mut replacer = Replacer::new(vec![(short.clone().into(), b"S".into()), (long.clone().into(), b"L".into())]);
            let mut streamed: Vec<u8> = pieces.iter().flat_map(|piece| replacer.push(piece.as_bytes())).collect();
            streamed.extend(replacer.finish());
            prop_assert_eq!(&streamed, &replacer.replace(pieces.concat().as_bytes()));
            let streamed = String::from_utf8(streamed).unwrap();
            prop_assert!(!streamed.contains(&short));
            prop_assert_eq!(streamed.replace('S', &short).replace('L', &long), pieces.concat());
        }
    }
}
