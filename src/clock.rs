//! Wall-clock time, as stored values and sealed tokens keep it.

use std::time::Duration;

use jiff::Timestamp;

/// Milliseconds since 1970.
pub fn now_ms() -> u64 {
    Timestamp::now().as_millisecond().max(0).cast_unsigned()
}

pub fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}

/// Zero for a time that has passed.
pub fn time_until(time: Timestamp) -> Duration {
    Timestamp::now().duration_until(time).max(jiff::SignedDuration::ZERO).unsigned_abs()
}
