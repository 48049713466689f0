//! Leaving a site alone when it asks for that, or when more tries would get us locked out.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::failure::{Diagnosis, Failure, FailureKind};

const FIRST_PAUSE: Duration = Duration::from_secs(3);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// A call that works says more of a site than a list that does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Traffic {
    Introspection,
    Call,
}

#[derive(Default)]
pub(super) struct Backoff {
    /// From a pause's start until a request has ended in another way. Otherwise calls pass without a lock.
    is_cautious: AtomicBool,
    pause: Mutex<Option<Pause>>,
    trial: tokio::sync::Mutex<()>,
}

struct Pause {
    failure: Failure,
    cause: Traffic,
    length: Duration,
    until: Instant,
}

impl Backoff {
    pub fn is_cautious(&self) -> bool {
        self.is_cautious.load(Ordering::Relaxed)
    }

    /// Fails, as the request that began it did, for as long as a pause lasts.
    pub fn check(&self) -> Result<(), Failure> {
        let left = |pause: &Pause| {
            let retry_after = Some(pause.until.checked_duration_since(Instant::now())?);
            Some(Failure { retry_after, is_remembered: true, ..pause.failure.clone().before_call() })
        };
        self.is_cautious().then(|| self.pause.lock().as_ref().and_then(left)).flatten().map_or(Ok(()), Err)
    }

    /// After a pause one request goes first, and holds this until its outcome has been recorded.
    pub async fn trial(&self) -> Result<Option<tokio::sync::MutexGuard<'_, ()>>, Failure> {
        self.check()?;
        let trial = self.trial.lock().await;
        self.check()?;
        Ok(self.is_cautious().then_some(trial))
    }

    pub fn record_success(&self, traffic: Traffic) {
        let mut pause = self.pause.lock();
        // A request that was under way when the pause began does not end it.
        if pause.as_ref().is_some_and(|pause| pause.until <= Instant::now()) {
            self.is_cautious.store(false, Ordering::Relaxed);
            // A site may show its list to anyone, and want a password only for calls.
            pause.take_if(|pause| traffic >= pause.cause);
        }
    }

    /// Gives the failure the length of the pause that it begins.
    pub fn record_failure(&self, failure: &mut Failure, traffic: Traffic) {
        if failure.is_ours() {
            return;
        }
        let (mut pause, now) = (self.pause.lock(), Instant::now());
        let running = pause.as_ref().and_then(|pause| pause.until.checked_duration_since(now));
        // A firewall that refuses a call may dislike only that call.
        let is_unwelcome = failure.kind == FailureKind::SignIn
            || failure.diagnosis == Some(Diagnosis::LockedOut)
            || (failure.kind == FailureKind::Blocked && traffic == Traffic::Introspection);
        let doubled = || pause.as_ref().map_or(FIRST_PAUSE, |last| (last.length * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE));
        let Some(length) = failure.retry_after.or_else(|| is_unwelcome.then(|| running.unwrap_or_else(doubled))) else {
            return self.is_cautious.store(running.is_some(), Ordering::Relaxed);
        };
        failure.retry_after = Some(length).max(running);
        if running < Some(length) {
            *pause = Some(Pause { failure: failure.clone(), cause: traffic, length, until: now + length });
            self.is_cautious.store(true, Ordering::Relaxed);
        }
    }
}
