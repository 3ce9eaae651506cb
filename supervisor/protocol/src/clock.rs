//! Times, as messages carry them and as people read them.

use std::time::{SystemTime, UNIX_EPOCH};

/// Milliseconds since 1970.
pub fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}

/// RFC 3339, in UTC, to the second.
pub fn format_time(time_ms: u64) -> String {
    const LAST_OF_YEAR_9999: u64 = 253_402_300_799;
    let time = UNIX_EPOCH + std::time::Duration::from_secs((time_ms / 1000).min(LAST_OF_YEAR_9999));
    humantime::format_rfc3339_seconds(time).to_string()
}

/// In its largest unit that gives at least two, rounded: `45 seconds`, `15 minutes`, `7 days`.
pub fn format_duration(seconds: u64) -> String {
    let units = [(86_400, "days"), (3600, "hours"), (60, "minutes")];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= 2 * size).unwrap_or((1, "seconds"));
    format!("{} {unit}", seconds.saturating_add(size / 2) / size)
}
