//! Whether an upstream works, as far as its last requests tell.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Failure, FailureKind};
use crate::string_enum::string_enum;

/// So many bad replies in a row mean that the site is in trouble, not one tool.
const BAD_STREAK: u32 = 5;
const FIRST_PROBE: Duration = Duration::from_millis(500);
const MAX_PROBE_INTERVAL: Duration = Duration::from_secs(30);
/// Security plugins lock out an address that keeps trying a wrong password.
const SIGN_IN_PROBE: Duration = Duration::from_secs(300);

string_enum! {
    /// Worst last.
    #[derive(Default)]
    pub enum Status {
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
    status: Status,
    failure: Option<(Failure, Instant)>,
    streak: u32,
    /// Whether a call has been refused since the last probe.
    is_wanted: bool,
}

impl Health {
    pub(super) fn observe(&self, failure: Option<&Failure>) {
        match failure {
            None if self.is_healthy.load(Ordering::Relaxed) => {}
            None => {
                let mut state = self.state.lock();
                *state = State { status: Status::Up, ..State::default() };
                self.is_healthy.store(true, Ordering::Relaxed);
            }
            Some(failure) if matches!(failure.kind, FailureKind::Cancelled | FailureKind::NoRoom) => {}
            Some(failure) => self.fail(failure, matches!(failure.kind, FailureKind::Unreachable | FailureKind::SignIn)),
        }
    }

    /// `is_certain` says that the failure is the whole site's.
    pub fn fail(&self, failure: &Failure, is_certain: bool) {
        let mut state = self.state.lock();
        self.is_healthy.store(false, Ordering::Relaxed);
        state.streak += 1;
        if is_certain || state.streak >= BAD_STREAK {
            state.status = Status::Down;
        }
        (state.failure, state.is_wanted) = (Some((failure.clone(), Instant::now())), false);
    }

    pub fn status(&self) -> Status {
        self.state.lock().status
    }

    pub fn trouble(&self) -> Option<Failure> {
        let state = self.state.lock();
        state.failure.clone().filter(|_| state.status == Status::Down).map(|(failure, _)| failure)
    }

    /// Fails at once while no connection can be made. Any other trouble may be over by the next call.
    pub(super) fn check(&self, fresh_for: Duration) -> Result<(), Failure> {
        if self.is_healthy.load(Ordering::Relaxed) {
            return Ok(());
        }
        let mut state = self.state.lock();
        state.is_wanted = true;
        let is_fresh = |(failure, when): &(Failure, Instant)| {
            failure.kind == FailureKind::Unreachable && when.elapsed() < fresh_for
        };
        state.failure.clone().filter(is_fresh).map_or(Ok(()), |(failure, _)| Err(failure))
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
        state.failure.as_ref().filter(|_| state.status == Status::Down).is_some_and(|(failure, when)| {
            let wait = match failure.kind {
                FailureKind::SignIn => SIGN_IN_PROBE,
                _ if state.is_wanted => FIRST_PROBE,
                _ => FIRST_PROBE.saturating_mul(state.streak).min(MAX_PROBE_INTERVAL),
            };
            when.elapsed() >= wait
        })
    }
}
