//! What a server looks for in the log before it starts to write.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::ops::ControlFlow;

use super::entry::Entry;
use super::event::Event;
use super::head::Head;
use super::journal::Journal;
use super::line::{self, FORMAT, Line, Outcome};
use super::segment::{Segment, for_each_line};

impl Journal {
    /// Makes this the server's journal, and ends, as `unknown`, every write that a crash left open.
    /// On a full disk it returns those endings, to be written when there is room.
    pub(super) fn recover(&mut self) -> io::Result<Vec<Entry>> {
        self.check_key()?;
        self.locked(|journal| crate::disk::remove_unfinished(&journal.dir))?;
        let mut open = HashMap::new();
        for segment in Segment::since(&self.dir, self.open_since()?)? {
            let Some(file) = segment.open()? else { continue };
            let _: ControlFlow<()> = for_each_line(&file, &mut 0, |text| {
                match Line::split(text).and_then(|line| Some((line.event()?, line.word("request_id")?, line))) {
                    Some((Event::Intent, id, line)) => _ = open.insert(id.to_owned(), line.text.to_vec()),
                    Some((Event::Call, id, _)) => _ = open.remove(id),
                    _ => {}
                }
                ControlFlow::Continue(())
            })?;
        }
        let mut intents: Vec<_> = open.values().filter_map(|text| Line::split(text)).collect();
        intents.sort_by_key(|line| line.seq);
        let mut endings = intents.iter().map(unknown_ending).collect::<io::Result<Vec<_>>>()?;
        match self.append(&endings, true) {
            Ok(()) => endings.clear(),
            Err(error) if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => {}
            Err(error) => return Err(error),
        }
        self.open_writes = Some(HashMap::new());
        Ok(endings)
    }

    /// A chain that went on under another key could be verified with neither. One record that does
    /// not fit may have been tampered with, which must not keep the server from starting.
    fn check_key(&self) -> io::Result<()> {
        let Some(file) = Segment::all(&self.dir)?.last().map(Segment::open).transpose()?.flatten() else {
            return Ok(());
        };
        let (mut previous, mut misfits) = (None, 0);
        let _: ControlFlow<()> = for_each_line(&file, &mut 0, |text| {
            let Some((head, line)) = Line::split(text).and_then(|line| Some((Head::of(&line)?, line))) else {
                return ControlFlow::Break(());
            };
            let before = previous.replace(head.hash).or_else(|| Some(Head::before(&line)?.hash));
            let is_misfit = before
                .filter(|_| line.format <= FORMAT)
                .is_some_and(|before| line::chain(&self.keys.chain, &before, line.head) != head.hash);
            misfits += usize::from(is_misfit);
            if is_misfit && misfits < 2 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        match misfits {
            2 => Err(io::Error::other(
                "it was written with another key: use that key, or move the folder and audit.head away to start a new log",
            )),
            _ => Ok(()),
        }
    }

    /// The oldest intent that was still open when the last segment began.
    fn open_since(&self) -> io::Result<u64> {
        let Some(last) = Segment::all(&self.dir)?
            .into_iter()
            .rfind(|segment| segment.path.metadata().is_ok_and(|file| file.len() > 0))
        else {
            return Ok(0);
        };
        let noted = |text: &[u8]| ControlFlow::Break(Line::split(text).map(|line| line.number("open_since")));
        // A segment whose first line is torn tells nothing, so all are read.
        Ok(match for_each_line(&File::open(&last.path)?, &mut 0, noted)?.break_value().flatten() {
            Some(noted) => noted.unwrap_or(last.first_seq),
            None => 0,
        })
    }
}

fn unknown_ending(intent: &Line<'_>) -> io::Result<Entry> {
    let mut ending = Entry::new(Event::Call);
    let is_own = |key: &str| ["v", "seq", "time", "node", "event", "digest"].contains(&key);
    let head = intent.metadata().ok_or_else(|| io::Error::other(format!("record {} is damaged", intent.seq)))?;
    for (key, value) in head.iter().filter(|(key, _)| !is_own(key)) {
        ending.value(key, value);
    }
    ending.text("code", "outcome_unknown").value("outcome", Outcome::Unknown).value("intent", intent.seq);
    let record = intent.json().map_err(io::Error::other)?;
    for key in ["people", "tool", "cut", "arguments"].into_iter().filter(|key| !head.contains_key(*key)) {
        record.get(key).into_iter().for_each(|value| ending.payload(key).extend_from_slice(value.raw()));
    }
    Ok(ending)
}
