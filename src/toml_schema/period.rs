//! Lengths of time as files and messages write them.

use std::str::FromStr;
use std::time::Duration;

use super::text_format;

/// A length of time such as `"60s"` or `"30d"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period(pub Duration);

text_format!(Period, "period");

impl Period {
    const UNITS: [(&[&str], u64); 6] = [
        (&["week", "w", "weeks"], 604_800_000),
        (&["day", "d", "days"], 86_400_000),
        (&["hour", "h", "hours", "hr"], 3_600_000),
        (&["minute", "m", "min", "mins", "minutes"], 60_000),
        (&["second", "s", "sec", "secs", "seconds"], 1000),
        (&["millisecond", "ms"], 1),
    ];
    /// Far from where adding a period to a clock could overflow.
    const MAX_MS: u64 = 100 * 366 * 86_400_000;

    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_ascii_lowercase();
        let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        let unit = Self::UNITS.iter().find(|(names, _)| names.contains(&unit.trim_start()));
        let millis = unit.zip(number.parse::<u64>().ok()).and_then(|((_, millis), number)| number.checked_mul(*millis));
        let millis = millis.filter(|millis| (1..=Self::MAX_MS).contains(millis));
        millis.map(|millis| Self(Duration::from_millis(millis))).ok_or_else(|| {
            "write a whole number above 0 and a unit (ms, s, m, h or d), such as \"60s\" or \"30d\"".into()
        })
    }
}

/// In the largest unit that fits at least twice or exactly, rounded up: "90 seconds", "1 hour".
impl std::fmt::Display for Period {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let millis = u64::try_from(self.0.as_millis()).unwrap_or(u64::MAX);
        let fits = |(_, unit): &&(&[&str], u64)| millis >= 2 * unit || millis == *unit;
        let (names, unit) = Self::UNITS.iter().skip(1).find(fits).copied().unwrap_or((&["millisecond"], 1));
        f.write_str(&crate::text::count(millis.div_ceil(unit), names.first().unwrap_or(&"")))
    }
}
