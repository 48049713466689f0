//! Bounds on what strangers can make us do. None of them stands before a valid token.

use std::hash::BuildHasher;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU64, Ordering};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};

/// Addresses share this many buckets, so that no number of them takes more memory.
const BUCKETS: usize = 1024;

struct ByAddress(Vec<DefaultDirectRateLimiter>, std::hash::RandomState);

impl ByAddress {
    fn new(quota: Quota) -> Self {
        Self((0..BUCKETS).map(|_| RateLimiter::direct(quota)).collect(), Default::default())
    }

    fn allows(&self, ip: IpAddr) -> bool {
        // One IPv6 customer has a whole /64.
        let network = match ip {
            IpAddr::V4(ip) => u128::from(ip.to_bits()),
            IpAddr::V6(ip) => ip.to_bits() >> 64 << 64,
        };
        self.0.get(self.1.hash_one(network) as usize % BUCKETS).is_some_and(|bucket| bucket.check().is_ok())
    }
}

pub struct Throttle {
    failures: ByAddress,
    registrations: ByAddress,
    fetches: ByAddress,
    records: DefaultDirectRateLimiter,
    unrecorded: AtomicU64,
}

impl Default for Throttle {
    fn default() -> Self {
        let count = |count| NonZeroU32::new(count).unwrap_or(NonZeroU32::MIN);
        Self {
            failures: ByAddress::new(Quota::per_minute(count(20))),
            registrations: ByAddress::new(Quota::per_second(count(20)).allow_burst(count(60))),
            fetches: ByAddress::new(Quota::per_minute(count(30))),
            records: RateLimiter::direct(Quota::per_minute(count(60))),
            unrecorded: AtomicU64::new(0),
        }
    }
}

impl Throttle {
    pub fn may_fail(&self, ip: IpAddr) -> bool {
        self.failures.allows(ip)
    }

    pub fn may_register(&self, ip: IpAddr) -> bool {
        self.registrations.allows(ip)
    }

    /// Whether a request from this address may make us fetch something.
    pub fn may_fetch(&self, ip: IpAddr) -> bool {
        self.fetches.allows(ip)
    }

    /// If a failure may be recorded, how many before it were not.
    pub fn may_record(&self, is_within_own_rate: bool) -> Option<u64> {
        if is_within_own_rate && self.records.check().is_ok() {
            return Some(self.unrecorded.swap(0, Ordering::Relaxed));
        }
        self.unrecorded.fetch_add(1, Ordering::Relaxed);
        None
    }
}
