//! The unified hunks between two texts.

use std::time::Instant;

use similar::{Algorithm, DiffTag};

const CONTEXT: usize = 3;

#[derive(Default)]
pub struct Hunks {
    pub text: Vec<u8>,
    pub added: u64,
    pub removed: u64,
}

/// Only a line feed ends a line. Past the deadline the hunks are still right, but longer than they need be.
pub fn between(old: &[u8], new: &[u8], deadline: Instant) -> Hunks {
    let [old, new] = [old, new].map(|text| text.split_inclusive(|&byte| byte == b'\n').collect::<Vec<_>>());
    let mut hunks = Hunks::default();
    let operations = similar::capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(deadline));
    let mut ahead = 0;
    for group in similar::group_diff_ops(operations, CONTEXT) {
        let Some(first) = group.first() else { continue };
        let old_length: usize = group.iter().map(|it| it.old_range().len()).sum();
        let new_length: usize = group.iter().map(|it| it.new_range().len()).sum();
        // Only the first hunk can start without context, and it then starts at the top.
        let start = if first.tag() == DiffTag::Equal { first.old_range().start } else { 0 };
        let range = |start: usize, length: usize| format!("{},{length}", start + usize::from(length > 0));
        let ranges = (range(start, old_length), range(start.saturating_add_signed(ahead), new_length));
        hunks.text.extend(format!("@@ -{} +{} @@\n", ranges.0, ranges.1).bytes());
        ahead += new_length as isize - old_length as isize;
        for operation in &group {
            let (old, new) = (&old[operation.old_range()], &new[operation.new_range()]);
            if operation.tag() == DiffTag::Equal {
                hunks.add(b' ', old);
            } else {
                hunks.removed += hunks.add(b'-', old);
                hunks.added += hunks.add(b'+', new);
            }
        }
    }
    hunks
}

impl Hunks {
    fn add(&mut self, sign: u8, lines: &[&[u8]]) -> u64 {
        for line in lines {
            self.text.push(sign);
            self.text.extend(*line);
            if !line.ends_with(b"\n") {
                self.text.extend(b"\n\\ No newline at end of file\n");
            }
        }
        lines.len() as u64
    }
}
