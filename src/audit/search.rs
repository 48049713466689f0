//! Finding records.

use std::io;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

use itertools::Itertools;
use jiff::Timestamp;
use memchr::memmem::Finder;

use super::line::{FORMAT, Line};
use super::segment::{Segment, for_each_line, for_each_line_rev};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    OldestFirst,
    NewestFirst,
}

type Test = Arc<dyn Fn(&Line<'_>) -> bool + Send + Sync>;

/// Records are always written the same way, so a filter looks for their text and parses nothing.
#[derive(Clone, Default)]
pub struct Filter {
    /// Tried last, since they cost more.
    tests: Vec<Test>,
    members: Vec<Finder<'static>>,
    since: Option<String>,
    until: Option<String>,
    before_seq: Option<u64>,
}

impl Filter {
    pub fn with(mut self, key: &str, value: Option<&str>) -> Self {
        let member = |value| Finder::new(&format!(",\"{key}\":{}", serde_json::Value::from(value))).into_owned();
        self.members.extend(value.map(member));
        self
    }

    /// An ability is recorded under its tool's name.
    pub fn tool(self, name: Option<&str>) -> Self {
        let Some(name) = name else { return self };
        let name = if name.contains(':') { name.into() } else { name.replace('/', "-") };
        self.when(move |line| line.tool().is_some_and(|tool| tool == name))
    }

    pub fn when(mut self, test: impl Fn(&Line<'_>) -> bool + Send + Sync + 'static) -> Self {
        self.tests.push(Arc::new(test));
        self
    }

    pub fn event(self, word: &str) -> Self {
        self.with("event", Some(word).filter(|word| *word != "all"))
    }

    /// From `since` on, and before `until`.
    pub fn between(self, since: Option<Timestamp>, until: Option<Timestamp>) -> Self {
        let as_written = |time: Timestamp| format!("{time:.3}");
        Self { since: since.map(as_written), until: until.map(as_written), ..self }
    }

    pub fn before(self, before_seq: Option<u64>) -> Self {
        Self { before_seq, ..self }
    }

    pub fn matches(&self, line: &Line<'_>) -> bool {
        self.before_seq.is_none_or(|before| line.seq < before)
            && self.since.as_ref().is_none_or(|since| line.time >= since.as_bytes())
            && self.until.as_ref().is_none_or(|until| line.time < until.as_bytes())
            && self.members.iter().all(|member| member.find(line.head).is_some())
            && self.tests.iter().all(|test| test(line))
    }

    /// A segment holds records from its own date to the next segment's. One made just before
    /// midnight can land in the next day's, hence the day of slack.
    fn may_match(&self, segment: &Segment, next: Option<&Segment>) -> bool {
        let day = |date: jiff::civil::Date| date.to_string();
        let ends = next.map(|next| next.date.max(segment.date)).map(|last| day(last.tomorrow().unwrap_or(last)));
        self.since.as_ref().zip(ends).is_none_or(|(since, ends)| *since < ends)
            && self.until.as_ref().is_none_or(|until| day(segment.date.yesterday().unwrap_or(segment.date)) < *until)
            && self.before_seq.is_none_or(|before| segment.first_seq < before)
    }
}

/// Calls `each` with every record that may matter and whether it matches, so that the caller can
/// show progress or give up. Returns how many lines were no records.
pub fn search(
    dir: &Path,
    filter: &Filter,
    order: Order,
    mut each: impl FnMut(Line<'_>, bool) -> ControlFlow<()>,
) -> io::Result<u64> {
    let all = Segment::all(dir)?;
    let mut segments: Vec<_> =
        (1..).zip(&all).filter(|(next, one)| filter.may_match(one, all.get(*next))).map(|(_, one)| one).collect();
    if order == Order::NewestFirst {
        segments.reverse();
    }
    let mut damaged = 0;
    let mut take = |text: &[u8]| match Line::split(text) {
        Some(line) if line.format > FORMAT => ControlFlow::Break(Err(io::Error::other(format!(
            "record {} has format {}: run a newer Sitewarden",
            line.seq, line.format
        )))),
        Some(line) => each(line, filter.matches(&line)).map_break(Ok),
        None => {
            damaged += 1;
            ControlFlow::Continue(())
        }
    };
    for segment in segments {
        let Some(file) = segment.open()? else { continue };
        let flow = if order == Order::NewestFirst {
            for_each_line_rev(&file, &mut take)
        } else {
            for_each_line(&file, &mut 0, &mut take)
        };
        if let ControlFlow::Break(stopped) = flow? {
            stopped?;
            break;
        }
    }
    Ok(damaged)
}

/// Like [`search`], oldest first, through several nodes' logs as if they were one.
pub fn search_merged(
    dirs: &[PathBuf],
    filter: &Filter,
    mut each: impl FnMut(Line<'_>, bool) -> ControlFlow<()>,
) -> io::Result<u64> {
    const READ_AHEAD: usize = 256;
    if let [dir] = dirs {
        return search(dir, filter, Order::OldestFirst, each);
    }
    std::thread::scope(|scope| {
        let start = |dir| {
            let (sender, lines) = mpsc::sync_channel(READ_AHEAD);
            let send =
                move |line: Line<'_>, matches| match sender.send((line.time.to_vec(), line.text.to_vec(), matches)) {
                    Ok(()) => ControlFlow::Continue(()),
                    Err(_) => ControlFlow::Break(()),
                };
            (scope.spawn(move || search(dir, filter, Order::OldestFirst, send)), lines)
        };
        let (readers, streams): (Vec<_>, Vec<_>) = dirs.iter().map(PathBuf::as_path).map(start).unzip();
        for (_, text, matches) in streams.into_iter().kmerge_by(|a, b| a.0 < b.0) {
            if Line::split(&text).is_some_and(|line| each(line, matches).is_break()) {
                break;
            }
        }
        readers.into_iter().map(|reader| reader.join().map_err(|_| io::Error::other("a search broke off"))?).sum()
    })
}
