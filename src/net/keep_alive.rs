//! How long a server keeps an idle connection open.
//!
//! A write that crosses the server's close cannot be told from one that ran. So it takes only a connection
//! that is known to stay open until it arrives. Any other stays idle, and shows how long the server waits.

use std::time::Duration;

use http::HeaderMap;

use crate::mcp::header;

/// The shortest that tuned hosts are known to use.
const ASSUMED: Duration = Duration::from_secs(1);
/// For delays that nobody measured, on either machine.
const MARGIN: Duration = Duration::from_millis(300);

#[derive(Debug)]
pub(super) struct KeepAlive {
    /// For how long a connection has been seen to last, or is said to.
    known: Duration,
    announced: Option<Duration>,
    /// The quickest exchange so far.
    round_trip: Option<Duration>,
}

impl Default for KeepAlive {
    fn default() -> Self {
        Self { known: ASSUMED, announced: None, round_trip: None }
    }
}

/// The `timeout` of a `Keep-Alive` header.
pub(super) fn announced_in(headers: &HeaderMap) -> Option<Duration> {
    let mut parameters = header::text(headers, "keep-alive")?.split(',').filter_map(|one| one.split_once('='));
    let (_, seconds) = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("timeout"))?;
    seconds.trim().trim_matches('"').parse().ok().map(Duration::from_secs)
}

impl KeepAlive {
    pub fn note_exchange(&mut self, took: Duration, announced: Option<Duration>) {
        self.round_trip = Some(self.round_trip.map_or(took, |quickest| quickest.min(took)));
        // A balancer may close sooner than the server behind it says, so a repeated claim changes nothing.
        if let Some(timeout) = announced.filter(|_| announced != self.announced) {
            (self.known, self.announced) = (timeout, announced);
        }
    }

    pub fn note_still_open(&mut self, idle: Duration) {
        self.known = self.known.max(idle.min(self.limit()));
    }

    pub fn note_closed(&mut self, idle: Duration) {
        self.known = idle.min(self.limit());
    }

    /// The idle time after which a connection is of no use at all.
    pub fn limit(&self) -> Duration {
        self.announced.unwrap_or(Duration::MAX)
    }

    /// The idle time up to which a request is sure to arrive before the close.
    pub fn safe_idle(&self) -> Duration {
        // Timeouts are set in whole seconds, and many servers act on them late.
        let timeout = if self.known < ASSUMED { self.known } else { Duration::from_secs(self.known.as_secs()) };
        timeout.saturating_sub(MARGIN.min(timeout / 2) + self.round_trip.unwrap_or_default() * 3 / 2)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(256))]

        /// The server acts on its timeout up to a second late, and tells it or not.
        #[test]
        fn no_write_arrives_after_the_close_and_most_of_the_time_is_used(
            seconds in 1..80u64,
            round_trip in 0..400u64,
            is_announced: bool,
            seen in prop::collection::vec((0.0..1.0f64, 0..999u64, any::<bool>()), 0..20),
        ) {
            let (timeout, round_trip) = (Duration::from_secs(seconds), Duration::from_millis(round_trip));
            let mut keep_alive = KeepAlive::default();
            keep_alive.note_exchange(round_trip, is_announced.then_some(timeout));
            for (share, lateness, is_close) in seen {
                let closes_at = timeout + Duration::from_millis(lateness);
                if is_close { keep_alive.note_closed(closes_at) } else { keep_alive.note_still_open(closes_at.mul_f64(share)) }
                prop_assert!(keep_alive.safe_idle() + round_trip < timeout);
            }
            keep_alive.note_closed(timeout);
            prop_assert!(keep_alive.safe_idle() + Duration::from_secs(1) > timeout);
        }
    }

    #[test]
    fn an_early_close_is_believed_until_a_connection_outlasts_it() {
        let (mut keep_alive, seconds) = (KeepAlive::default(), Duration::from_secs);
        keep_alive.note_exchange(Duration::ZERO, Some(seconds(75)));
        keep_alive.note_closed(seconds(2));
        keep_alive.note_exchange(Duration::ZERO, Some(seconds(75)));
        assert!(keep_alive.safe_idle() < seconds(2));
        keep_alive.note_still_open(seconds(90));
        assert_eq!(keep_alive.safe_idle() + MARGIN, seconds(75));
    }
}
