//! Whether an upstream works, as far as its last requests tell.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::failure::{Diagnosis, Failure, FailureKind};
use crate::string_enum::string_enum;

/// So many bad replies in a row mean that the site is in trouble, not one tool.
const FAILURE_THRESHOLD: u32 = 5;
const MIN_PROBE_INTERVAL: Duration = Duration::from_millis(500);
const MAX_PROBE_INTERVAL: Duration = Duration::from_secs(30);
/// Security plugins lock out an address that keeps trying a wrong password.
const SIGN_IN_PROBE_INTERVAL: Duration = Duration::from_secs(300);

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
}

impl Health {
    pub(super) fn record_success(&self) {
        if !self.is_healthy.load(Ordering::Relaxed) {
            let mut state = self.state.lock();
            *state = State { status: HealthStatus::Up, ..State::default() };
            self.is_healthy.store(true, Ordering::Relaxed);
        }
    }

    pub(super) fn record_failure(&self, failure: &Failure) {
        self.record(failure, matches!(failure.kind, FailureKind::Unreachable | FailureKind::SignIn));
    }

    /// For a failure that leaves the whole upstream unusable, such as that of its list of tools.
    pub fn record_outage(&self, failure: &Failure) {
        self.record(failure, true);
    }

    fn record(&self, failure: &Failure, is_outage: bool) {
        let mut state = self.state.lock();
        if failure.diagnosis == Some(Diagnosis::Hurried) {
            state.is_slow = true;
        } else if failure.is_ours() {
            return;
        } else {
            state.streak += 1;
            if is_outage || state.streak >= FAILURE_THRESHOLD {
                state.status = HealthStatus::Down;
            }
            (state.failure, state.is_wanted) = (Some((failure.clone(), Instant::now())), false);
        }
        self.is_healthy.store(false, Ordering::Relaxed);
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

    /// Fails if no connection could be made within the last `max_age`. Any other trouble may be over by the next call.
    pub fn check_reachable(&self, max_age: Duration) -> Result<(), Failure> {
        if self.is_healthy.load(Ordering::Relaxed) {
            return Ok(());
        }
        let mut state = self.state.lock();
        state.is_wanted = true;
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
        let (HealthStatus::Down, Some((failure, when))) = (state.status, &state.failure) else { return false };
        let interval = match failure.kind {
            FailureKind::SignIn => SIGN_IN_PROBE_INTERVAL,
            _ if state.is_wanted => MIN_PROBE_INTERVAL,
            _ => MIN_PROBE_INTERVAL.saturating_mul(state.streak).min(MAX_PROBE_INTERVAL),
        };
        when.elapsed() >= interval
    }
}
