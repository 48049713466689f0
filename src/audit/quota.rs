//! Keeping one caller from filling the disk for all.
//!
//! 1. A call that reaches no site costs nothing, so its record comes out of a small allowance. As that
//!    runs low the record loses its payload, and then such calls are only counted.
//! 2. A call that is sent always has its whole record. So a caller who has lately written more than
//!    the disk still has free is not admitted, which leaves at least half of it to the others.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dashmap::DashMap;

use super::entry::Entry;
use super::event::Event;
use crate::text::count;

const BURST_BYTES: f64 = (8 << 20) as f64;
const REFILL_BYTES_PER_SECOND: f64 = 2048.0;
/// What a caller has written counts half as much after this long.
const HALF_LIFE: Duration = Duration::from_secs(86_400);

/// How much of a record of a call that reached no site may be kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allowance {
    Whole,
    HeadOnly,
    CountOnly,
}

struct Usage {
    written: u64,
    halved_at: Instant,
    allowance: f64,
    refilled_at: Instant,
    /// By code or outcome.
    suppressed: BTreeMap<&'static str, u64>,
}

impl Default for Usage {
    fn default() -> Self {
        let now = Instant::now();
        Self { written: 0, halved_at: now, allowance: BURST_BYTES, refilled_at: now, suppressed: BTreeMap::new() }
    }
}

impl Usage {
    fn refill(&mut self) {
        let elapsed = std::mem::replace(&mut self.refilled_at, Instant::now()).elapsed();
        self.allowance = BURST_BYTES.min(self.allowance + elapsed.as_secs_f64() * REFILL_BYTES_PER_SECOND);
    }
}

/// By caller or person.
#[derive(Default)]
pub struct Quotas(DashMap<Arc<str>, Usage, foldhash::fast::RandomState>);

impl Quotas {
    pub fn has_room(&self, owner: &str, free_bytes: u64) -> bool {
        self.0.get(owner).is_none_or(|usage| usage.written < free_bytes)
    }

    /// With [`Allowance::CountOnly`], the call has been counted under `result`.
    pub fn allowance(&self, owner: &Arc<str>, result: &'static str) -> Allowance {
        let mut usage = self.0.entry(owner.clone()).or_default();
        usage.refill();
        if usage.allowance > BURST_BYTES / 2.0 {
            return Allowance::Whole;
        }
        if usage.allowance > 0.0 {
            return Allowance::HeadOnly;
        }
        *usage.suppressed.entry(result).or_default() += 1;
        Allowance::CountOnly
    }

    pub fn charge(&self, owner: &Arc<str>, entry: &Entry, is_from_allowance: bool) {
        let mut usage = self.0.get_mut(owner).unwrap_or_else(|| self.0.entry(owner.clone()).or_default());
        usage.written += entry.line_len() as u64;
        if is_from_allowance {
            usage.allowance -= entry.line_len() as f64;
        }
    }

    /// A record for each caller whose calls have only been counted since the last time.
    pub fn take_summaries(&self) -> Vec<Entry> {
        let mut summaries = Vec::new();
        self.0.retain(|owner, usage| {
            if usage.halved_at.elapsed() >= HALF_LIFE {
                (usage.written, usage.halved_at) = (usage.written / 2, Instant::now());
            }
            if !usage.suppressed.is_empty() {
                summaries.push(summary(owner, &std::mem::take(&mut usage.suppressed)));
            }
            usage.written > 0
        });
        summaries
    }
}

/// An owner reads `CALLER` or `CALLER/PERSON`.
fn summary(owner: &str, results: &BTreeMap<&str, u64>) -> Entry {
    let (caller, subject) = owner.split_once('/').map_or((owner, None), |(caller, subject)| (caller, Some(subject)));
    let calls: u64 = results.values().sum();
    let detail = format!("{} that reached no site came too fast for a record each.", count(calls, "call"));
    let mut entry = Entry::new(Event::Suppressed);
    entry
        .text("caller", caller)
        .text("subject", subject)
        .value("calls", calls)
        .value("results", results)
        .text("detail", &*detail);
    entry
}
