//! Calls by site and hour over the last day, read off the audit log as it grows.

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;

use crate::audit::{self, Event, Follower, Line, Segment};
use crate::gateway::Gateway;
use crate::pages::{Bar, Chart};
use crate::policy::Level;

const HOUR: Duration = Duration::from_secs(3600);
const HOURS: u32 = 24;

/// An hour as it starts a record's time: `2027-01-02T10`.
type Hour = [u8; 13];

#[derive(Default)]
pub struct Activity(Mutex<HashMap<String, BTreeMap<Hour, Bar>>>);

fn hours() -> Vec<(Hour, Timestamp)> {
    let times = (0..HOURS).rev().map(|ago| Timestamp::now() - HOUR * ago);
    times.filter_map(|time| Some((*time.to_string().as_bytes().first_chunk()?, time))).collect()
}

impl Bar {
    /// Counts a call's record. The dry runs that Sitewarden makes itself are not what an agent did.
    pub fn count(&mut self, line: &Line<'_>) {
        let is_write = line.word("level").and_then(|level| level.parse().ok()).is_some_and(Level::is_write);
        match line.word("outcome") {
            Some("ok") if !is_write => self.reads += 1,
            Some("ok") if !line.is_dry_run() => self.writes += 1,
            Some("ok") => self.reads += u64::from(line.word("parent").is_none()),
            _ => self.refused += 1,
        }
    }
}

impl Activity {
    /// Runs until it is dropped. Where there are no operators to look, it reads nothing.
    pub async fn follow(self: Arc<Self>, gateway: Arc<Gateway>) {
        let dir = audit::dir(&gateway.fleet().config);
        let mut follower = None;
        loop {
            if !gateway.fleet().config.operators.is_empty() {
                let (activity, dir) = (self.clone(), dir.clone());
                let read = move || Some(activity.read(follower.unwrap_or_else(|| a_day_back(dir))));
                follower = tokio::task::spawn_blocking(read).await.unwrap_or_default();
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    fn read(&self, mut follower: Follower) -> Follower {
        let oldest = hours().first().map(|(hour, _)| *hour).unwrap_or_default();
        let read = follower.read(|line| {
            if let (Some(Event::Call), Some(site), Some(hour)) =
                (line.event(), line.word("site"), line.time.first_chunk().filter(|hour| **hour >= oldest))
            {
                let mut sites = self.0.lock();
                if !sites.contains_key(site) {
                    sites.insert(site.into(), BTreeMap::new());
                }
                sites.get_mut(site).into_iter().for_each(|hours| hours.entry(*hour).or_default().count(&line));
            }
            ControlFlow::Continue(())
        });
        if let Err(error) = read {
            tracing::warn!(%error, "the audit log cannot be read for the console");
        }
        self.0.lock().values_mut().for_each(|hours| hours.retain(|hour, _| *hour >= oldest));
        follower
    }

    /// A small chart for each of these sites, and a large one of them all.
    pub(super) fn charts<'a>(&self, sites: impl Iterator<Item = &'a str>) -> (Vec<Chart>, Chart) {
        let (hours, counted) = (hours(), self.0.lock());
        let mut all: Vec<_> = hours
            .iter()
            .map(|(_, time)| Bar { label: time.strftime("%a %H:00 UTC").to_string(), ..Bar::default() })
            .collect();
        let chart = |site: &str| {
            let bars: Vec<_> = hours
                .iter()
                .map(|(hour, _)| counted.get(site).and_then(|own| own.get(hour)).cloned().unwrap_or_default())
                .collect();
            all.iter_mut().zip(&bars).for_each(|(sum, bar)| sum.add(bar));
            Chart::new(bars, true)
        };
        (sites.map(chart).collect(), Chart::new(all, false))
    }
}

fn a_day_back(dir: std::path::PathBuf) -> Follower {
    let since = jiff::tz::Offset::UTC.to_datetime(Timestamp::now() - HOUR * HOURS).date();
    let segments = Segment::all(&dir).unwrap_or_default();
    let first = segments.iter().find(|segment| segment.date >= since).or(segments.last());
    Follower::after(dir, first.map_or(0, |segment| segment.first_seq - 1))
}
