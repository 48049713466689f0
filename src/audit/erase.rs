//! Erasing payloads on request, with the chain left whole.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::ops::ControlFlow;

use jiff::Timestamp;

use super::checkpoint::{Found, Signer};
use super::event::Event;
use super::journal::Journal;
use super::line::{self, Line};
use super::search::{Filter, Order, search};
use super::segment::{Segment, for_each_line};
use super::sought::Sought;
use crate::disk;

/// What an erasure is about, in one node's log.
#[derive(Default)]
pub struct Matches {
    pub seqs: BTreeSet<u64>,
    /// Those of a person's calls. What else is kept of these is about them too, even where it has only an id.
    pub ids: HashSet<String>,
    /// The records that have it in their heads, which the chain covers.
    pub in_heads: u64,
}

const IDS: [&str; 2] = ["request_id", "approval_id"];

impl Journal {
    /// It reads without the lock, which the server's writes wait for.
    pub fn find(&self, sought: &Sought, until: Timestamp, mut progress: impl FnMut(u64)) -> io::Result<Matches> {
        let (mut matches, filter) = (Matches::default(), Filter::default().between(None, Some(until)));
        search(&self.dir, &filter, Order::OldestFirst, |line, is_earlier| {
            progress(line.text.len() as u64 + 1);
            if is_earlier && sought.is_in_payload(&line) {
                matches.seqs.insert(line.seq);
                let ids = IDS.iter().filter(|_| sought.digest().is_some()).filter_map(|key| line.word(key));
                matches.ids.extend(ids.map(Into::into));
            }
            matches.in_heads += u64::from(is_earlier && sought.is_in(line.head));
            ControlFlow::Continue(())
        })?;
        if !matches.ids.is_empty() {
            search(&self.dir, &filter, Order::OldestFirst, |line, _| {
                // An operator's decision has its approval's id in a sentence.
                let sentence = (line.event() == Some(Event::Command)).then(|| str::from_utf8(line.content()).ok());
                let named = sentence.flatten().into_iter().flat_map(|sentence| sentence.split(['(', ')']));
                let mut ids = IDS.iter().filter_map(|key| line.word(key)).chain(named);
                let is_related = ids.any(|id| matches.ids.contains(id));
                matches.seqs.extend((is_related && !line.content().is_empty()).then_some(line.seq));
                ControlFlow::Continue(())
            })?;
        }
        Ok(matches)
    }

    pub fn erase(&mut self, seqs: &BTreeSet<u64>, sought: &Sought) -> io::Result<()> {
        self.locked(|journal| disk::remove_unfinished(&journal.dir))?;
        let segments = Segment::all(&self.dir)?;
        for (next, segment) in (1..).zip(&segments) {
            let end = segments.get(next).map_or(u64::MAX, |next| next.first_seq);
            if seqs.range(segment.first_seq..end).next().is_some() {
                self.locked(|journal| journal.rewrite(segment, seqs, sought))?;
            }
        }
        Ok(())
    }

    fn rewrite(&self, segment: &Segment, seqs: &BTreeSet<u64>, sought: &Sought) -> io::Result<()> {
        let Some(old) = segment.open()? else { return Ok(()) };
        let signed = Found::beside(segment, &self.keys.public())?.signed();
        // If this is interrupted, no checkpoint is better than one that says the file was tampered with.
        signed.iter().try_for_each(|_| fs::remove_file(segment.checkpoint_path()))?;
        disk::replace_with(&segment.path, disk::Access::Private, |new| {
            let mut new = BufWriter::with_capacity(1 << 20, new);
            let copied = for_each_line(&old, &mut 0, |text| {
                let written = match Line::split(text).filter(|line| seqs.contains(&line.seq)) {
                    Some(line) => new.write_all(&self.without_payload(&line, sought)),
                    None => new.write_all(text),
                };
                written.and_then(|()| new.write_all(b"\n")).map_or_else(ControlFlow::Break, ControlFlow::Continue)
            })?;
            copied.break_value().map_or_else(|| new.flush(), Err)
        })?;
        let mut signer = Signer::new();
        signer.catch_up(&File::open(&segment.path)?, &self.keys)?;
        signer.sign(segment, &self.keys, signed.is_some_and(|signed| signed.is_open))
    }

    /// The other people's digests stay, so that the log still says who has read them.
    fn without_payload(&self, line: &Line<'_>, sought: &Sought) -> Vec<u8> {
        let others = line::people_member(line.people().filter(|person| Some(*person) != sought.digest()));
        let mark = line::erasure_mark(&self.keys.chain, line.hash, &others);
        [line.head, line::HASH, line.hash, b"\"", &others, mark.as_bytes(), b"}"].concat()
    }
}
