//! Calls by site and hour over the last day, counted as their records are written.

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::audit::{self, Event, Follower, Line, Segment};
use crate::gateway::Gateway;
use crate::pages::{Bar, Chart};
use crate::policy::Level;

const HOUR: Duration = Duration::from_secs(3600);
const HOURS: u32 = 24;

/// An hour as it starts a record's time: `2027-01-02T10`.
type Hour = [u8; 13];

#[derive(Default)]
pub struct Activity(Mutex<HashMap<String, BTreeMap<Hour, Bar>, foldhash::fast::RandomState>>);

fn hours() -> Vec<(Hour, Timestamp)> {
    let times = (0..HOURS).rev().map(|ago| Timestamp::now() - HOUR * ago);
    times.filter_map(|time| Some((*time.to_string().as_bytes().first_chunk()?, time))).collect()
}

impl Bar {
    /// Counts a call's record, unless it is of a call that Sitewarden has made for itself.
    pub fn count(&mut self, line: &Line<'_>) {
        if line.is_auxiliary() {
            return;
        }
        let is_write = line.word("level").and_then(|level| level.parse().ok()).is_some_and(Level::is_write);
        match line.word("outcome") {
            Some("ok") if is_write && !line.is_dry_run() => self.writes += 1,
            Some("ok") => self.reads += 1,
            _ => self.refused += 1,
        }
    }
}

impl Activity {
    /// Runs until it is dropped. It counts nothing until there is an operator to look.
    pub async fn follow(self: Arc<Self>, gateway: Arc<Gateway>) {
        while gateway.snapshot().config.operators.is_empty() {
            sleep(Duration::from_secs(1)).await;
        }
        let (live, past, dir) = (self.clone(), self.clone(), audit::dir(&gateway.snapshot().config));
        let head = gateway.audit().observe(move |line| live.count(&line));
        let take = move |line: Line<'_>| {
            if line.seq > head.seq {
                return ControlFlow::Break(());
            }
            past.count(&line);
            ControlFlow::Continue(())
        };
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || a_day_back(dir)?.read(take)).await {
            tracing::warn!(%error, "the audit log cannot be read for the console");
        }
        loop {
            let oldest = hours().first().map(|(hour, _)| *hour).unwrap_or_default();
            self.0.lock().values_mut().for_each(|hours| hours.retain(|hour, _| *hour >= oldest));
            sleep(HOUR).await;
        }
    }

    fn count(&self, line: &Line<'_>) {
        if let (Some(Event::Call), Some(site), Some(hour)) = (line.event(), line.word("site"), line.time.first_chunk())
        {
            let mut sites = self.0.lock();
            if !sites.contains_key(site) {
                sites.insert(site.into(), BTreeMap::new());
            }
            sites.get_mut(site).into_iter().for_each(|hours| hours.entry(*hour).or_default().count(line));
        }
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

fn a_day_back(dir: std::path::PathBuf) -> std::io::Result<Follower> {
    let since = jiff::tz::Offset::UTC.to_datetime(Timestamp::now() - HOUR * HOURS).date();
    let segments = Segment::all(&dir)?;
    let first = segments.iter().find(|segment| segment.date >= since).or(segments.last());
    Ok(Follower::after(dir, first.map_or(0, |segment| segment.first_seq - 1)))
}
