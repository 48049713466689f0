//! Whether an upstream works, as far as its last requests tell.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::backoff::{Backoff, Traffic};
use super::failure::{Diagnosis, Failure, FailureKind};
use crate::string_enum::string_enum;

/// So many bad replies in a row mean that the site is in trouble, not one tool.
const FAILURE_THRESHOLD: u32 = 5;
const MIN_PROBE_INTERVAL: Duration = Duration::from_millis(500);
const MAX_PROBE_INTERVAL: Duration = Duration::from_secs(30);
/// Security plugins lock out an address that keeps trying a wrong password.
const SIGN_IN_PROBE_INTERVAL: Duration = Duration::from_secs(300);

/// A site that only calls have found failing counts as down for this long after the last of them.
const FAILED_CALL_LIFETIME: Duration = Duration::from_secs(3600);

string_enum! {
    /// Worst last.
    #[derive(Default)]
    pub enum HealthStatus {
        Up = "up",
        /// Not tried yet.
        #[default]
        Unknown = "unknown",
        Down = "down",
    }
}

#[derive(Default)]
pub struct Health {
    /// Lets a call that succeeds pass without a lock.
    is_healthy: AtomicBool,
    state: Mutex<State>,
    pub(super) backoff: Backoff,
}

#[derive(Default)]
struct State {
    status: HealthStatus,
    failure: Option<(Failure, Instant)>,
    streak: u32,
    /// Whether a call has come since the last failure.
    is_wanted: bool,
    /// Whether its last request missed a deadline of ours.
    is_slow: bool,
    /// Whether lists have failed too, so that one that works shows that the trouble is over.
    fails_lists: bool,
    /// Whether a list has worked since the last failure.
    is_probed: bool,
}

impl Health {
    pub(super) fn record_success(&self, traffic: Traffic) {
        if self.is_healthy.load(Ordering::Relaxed) {
            return;
        }
        self.backoff.record_success(traffic);
        let mut state = self.state.lock();
        let is_open = state.failure.as_ref().is_some_and(|(_, when)| when.elapsed() < FAILED_CALL_LIFETIME);
        if traffic == Traffic::Introspection && is_open && !state.fails_lists {
            state.is_probed = true;
            state.status = if state.status == HealthStatus::Down { state.status } else { HealthStatus::Up };
            return;
        }
        *state = State { status: HealthStatus::Up, ..State::default() };
        self.is_healthy.store(!self.backoff.is_cautious(), Ordering::Relaxed);
    }

    pub(super) fn record_failure(&self, failure: &mut Failure, traffic: Traffic) {
        self.backoff.record_failure(failure, traffic);
        let is_outage = matches!(failure.kind, FailureKind::Unreachable | FailureKind::SignIn)
            || failure.diagnosis == Some(Diagnosis::LockedOut);
        self.record(failure, traffic, is_outage);
    }

    /// For a failure that leaves the whole upstream unusable, such as that of its list of tools.
    pub fn record_outage(&self, failure: &Failure) {
        self.record(failure, Traffic::Introspection, true);
    }

    fn record(&self, failure: &Failure, traffic: Traffic, is_outage: bool) {
        let mut state = self.state.lock();
        if failure.diagnosis == Some(Diagnosis::Hurried) {
            state.is_slow = true;
        } else if failure.is_ours() {
            return;
        } else {
            // Whether a firewall stops one text or all that we send is for the next probe to tell.
            state.streak += u32::from(is_outage || failure.kind != FailureKind::Blocked);
            if is_outage || state.streak >= FAILURE_THRESHOLD {
                state.status = HealthStatus::Down;
            }
            state.fails_lists |= traffic == Traffic::Introspection
                || failure.kind == FailureKind::Unreachable
                || matches!(
                    failure.diagnosis,
                    Some(Diagnosis::Maintenance | Diagnosis::LockedOut | Diagnosis::NeedsLogin)
                );
            (state.failure, state.is_wanted, state.is_probed) = (Some((failure.clone(), Instant::now())), false, false);
        }
        self.is_healthy.store(false, Ordering::Relaxed);
    }

    pub fn is_paused(&self) -> bool {
        self.backoff.check().is_err()
    }

    pub fn status(&self) -> HealthStatus {
        self.state.lock().status
    }

    /// Why it is down, if it is.
    pub fn outage(&self) -> Option<Failure> {
        let state = self.state.lock();
        let (failure, _) = state.failure.as_ref().filter(|_| state.status == HealthStatus::Down)?;
        Some(failure.clone())
    }

    /// Whether its last request failed or was late, so that others should go first.
    pub fn is_doubtful(&self) -> bool {
        let state = self.state.lock();
        state.is_slow || state.failure.is_some()
    }

    /// Fails during a pause, and if no connection could be made within the last `max_age`. Any other trouble may be
    /// over by the next call.
    pub fn check_reachable(&self, max_age: Duration) -> Result<(), Failure> {
        if self.is_healthy.load(Ordering::Relaxed) {
            return Ok(());
        }
        let mut state = self.state.lock();
        state.is_wanted = true;
        self.backoff.check()?;
        match &state.failure {
            Some((failure, when)) if failure.kind == FailureKind::Unreachable && when.elapsed() < max_age => {
                Err(failure.clone())
            }
            _ => Ok(()),
        }
    }

    pub fn is_wanted(&self) -> bool {
        self.state.lock().is_wanted
    }

    /// Probes come ever more slowly, but stay quick while callers are being turned away.
    pub fn is_probe_due(&self) -> bool {
        if self.is_healthy.load(Ordering::Relaxed) {
            return false;
        }
        let state = self.state.lock();
        let Some((failure, when)) = state.failure.as_ref().filter(|_| !state.is_probed) else { return false };
        if state.status != HealthStatus::Down && failure.kind != FailureKind::Blocked {
            return false;
        }
        let interval = match failure.kind {
            FailureKind::SignIn if failure.diagnosis != Some(Diagnosis::NeedsLogin) => SIGN_IN_PROBE_INTERVAL,
            _ if state.is_wanted => MIN_PROBE_INTERVAL,
            _ => MIN_PROBE_INTERVAL.saturating_mul(state.streak.max(1)).min(MAX_PROBE_INTERVAL),
        };
        when.elapsed() >= interval
    }
}
