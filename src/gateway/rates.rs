//! Rates in this node's memory. They outlive reloads, and what is used up stays so when a rate is edited.

use std::hash::BuildHasher;
use std::num::NonZeroU32;
use std::time::Duration;

use dashmap::DashMap;
use foldhash::quality::RandomState;
use governor::clock::{Clock, DefaultClock};
use governor::middleware::StateInformationMiddleware;
use governor::state::{InMemoryState, NotKeyed};

use crate::policy::Quota;

type Limiter = governor::RateLimiter<NotKeyed, InMemoryState, DefaultClock, StateInformationMiddleware>;

struct Bucket {
    quota: Quota,
    limiter: Limiter,
}

impl Bucket {
    fn new(quota: Quota) -> Self {
        let refill = (quota.window.0 / quota.count.get()).max(Duration::from_nanos(1));
        let even = governor::Quota::with_period(refill)
            .map_or(governor::Quota::per_second(quota.count), |even| even.allow_burst(quota.count));
        Self { quota, limiter: governor::RateLimiter::direct(even).with_middleware() }
    }

    /// Finding out spends one call, so this is for a bucket that is about to be dropped.
    fn used(&self) -> u32 {
        self.quota
            .count
            .get()
            .saturating_sub(self.limiter.check().map_or(0, |state| state.remaining_burst_capacity() + 1))
    }

    fn spend(&self) -> Result<(), Duration> {
        self.limiter.check().map(drop).map_err(|not_until| not_until.wait_time_from(self.limiter.clock().now()))
    }
}

#[derive(Default)]
pub struct Rates {
    /// By two independent hashes of the counter's key, which spares a call from building that key.
    buckets: DashMap<[u64; 2], Bucket, foldhash::fast::RandomState>,
    hashers: [RandomState; 2],
}

impl Rates {
    /// Spends one call, or says how long it is until one is free.
    pub fn spend(&self, key: [&str; 3], quota: Quota) -> Result<(), Duration> {
        let key = self.hashers.each_ref().map(|hasher| hasher.hash_one(key));
        if let Some(bucket) = self.buckets.get(&key).filter(|bucket| bucket.quota == quota) {
            return bucket.spend();
        }
        let mut bucket = self.buckets.entry(key).or_insert_with(|| Bucket::new(quota));
        if bucket.quota != quota {
            let used = NonZeroU32::new(bucket.used().min(quota.count.get()));
            *bucket = Bucket::new(quota);
            if let Some(used) = used {
                // A new bucket has room for all of it.
                let _ = bucket.limiter.check_n(used);
            }
        }
        bucket.spend()
    }

    /// Drops the buckets that are full again, which a new one would equal.
    pub fn sweep(&self) {
        self.buckets.retain(|_, bucket| !matches!(bucket.limiter.check_n(bucket.quota.count), Ok(Ok(_))));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spendable(rates: &Rates, quota: &str) -> usize {
        (0..100).take_while(|_| rates.spend(["rule", "acme", ""], quota.parse().unwrap()).is_ok()).count()
    }

    #[test]
    fn what_is_used_outlives_an_edit_and_a_sweep() {
        let rates = Rates::default();
        assert_eq!(spendable(&rates, "10/day"), 10);
        rates.sweep();
        assert_eq!(spendable(&rates, "10/day"), 0);
        assert_eq!(spendable(&rates, "15/day"), 5);
        assert_eq!(spendable(&rates, "3/day"), 0);
    }
}
