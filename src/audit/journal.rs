//! Appending to the chain.
//!
//! The server and commands append to the same files. Each takes a lock for one batch, and first
//! looks whether another has moved the end since it was last there.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::{ControlFlow, Range};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use jiff::tz::Offset;

use super::checkpoint::{Found, Signer};
use super::entry::{Entry, RequestId};
use super::event::Event;
use super::head::{Head, HeadFile, note_loss, remembered_head};
use super::keys::AuditKeys;
use super::line::{self, FORMAT, Line};
use super::location;
use super::segment::{Segment, for_each_line_rev, whole_length};
use crate::config::Config;
use crate::{disk, json};

const SEGMENT_SIZE: u64 = 64 << 20;
/// The end of the log that stays in the page cache, for those who follow it.
const CACHED: u64 = 2 << 20;

pub(super) fn today() -> jiff::civil::Date {
    Offset::UTC.to_datetime(Timestamp::now()).date()
}

fn lines_at<'a>(batch: &'a [u8], spans: &'a [Range<usize>]) -> impl Iterator<Item = Line<'a>> {
    spans.iter().filter_map(|span| Line::split(batch.get(span.clone())?))
}

fn open_lock(dir: &Path) -> io::Result<File> {
    disk::private_dir(dir).and_then(|()| disk::private_file(&dir.join(".lock")))
}

/// The open end of the log.
struct Tail {
    segment: Segment,
    file: File,
    inode: u64,
    length: u64,
    /// How much of it is known to be on disk.
    synced: u64,
    signer: Signer,
}

impl Tail {
    /// A busy log would otherwise fill the page cache, and pay for a fresh page with every write.
    fn sync(&mut self, keep_cached: u64) -> io::Result<()> {
        self.file.sync_data()?;
        #[cfg(target_os = "linux")]
        if let Some(older) = std::num::NonZero::new(self.length.saturating_sub(keep_cached) / CACHED * CACHED)
            && (keep_cached == 0 || self.length / CACHED > self.synced / CACHED)
        {
            let _ = rustix::fs::fadvise(&self.file, 0, Some(older), rustix::fs::Advice::DontNeed);
        }
        self.synced = self.length;
        Ok(())
    }

    fn sign(&mut self, keys: &AuditKeys, is_open: bool) -> io::Result<()> {
        self.signer.catch_up(&self.file, keys)?;
        self.signer.sign(&self.segment, keys, is_open)
    }
}

pub struct Journal {
    pub(super) dir: PathBuf,
    pub(super) keys: AuditKeys,
    node: bytes::Bytes,
    lock: File,
    head_file: HeadFile,
    tail: Option<Tail>,
    pub(super) head: Head,
    /// The writes that have not ended, with their intents' numbers. Only the server knows them, and
    /// so only the server starts new segments.
    pub(super) open_writes: Option<HashMap<RequestId, u64>>,
    /// The last batch, and where each of its lines lies.
    lines: Vec<u8>,
    spans: Vec<Range<usize>>,
}

impl Journal {
    pub fn open(config: &Config, keys: &AuditKeys) -> io::Result<Self> {
        let (dir, keys, node) = (location::dir(config), keys.clone(), location::node_name(config));
        let (lock, node) = (open_lock(&dir)?, json::to_bytes(&node));
        Ok(Self {
            head_file: HeadFile::open(&dir)?,
            dir,
            keys,
            node,
            lock,
            tail: None,
            head: Head::START,
            open_writes: None,
            lines: Vec::new(),
            spans: Vec::new(),
        })
    }

    pub(super) fn locked<T>(&mut self, work: impl FnOnce(&mut Self) -> io::Result<T>) -> io::Result<T> {
        self.lock.lock()?;
        let outcome = work(self);
        self.lock.unlock().and(outcome)
    }

    /// All of the entries are written, or none. With `sync` they are on disk when this returns.
    pub fn append(&mut self, entries: &[Entry], sync: bool) -> io::Result<()> {
        self.locked(|journal| {
            journal.follow_others()?;
            // Any other date, so that a clock that was briefly ahead does not put off the next segment.
            let is_full = |tail: &Tail| tail.length >= SEGMENT_SIZE || tail.segment.date != today();
            if journal.tail.as_ref().is_none_or(|tail| journal.open_writes.is_some() && is_full(tail)) {
                journal.start_segment()?;
            }
            journal.write(entries, sync)
        })
    }

    /// Closes the last segment, so that it can be removed in its turn.
    pub(super) fn rotate(&mut self) -> io::Result<()> {
        self.locked(|journal| journal.follow_others().and_then(|()| journal.start_segment()))
    }

    /// Signs all that has been written, unless the last checkpoint says as much. `is_open` is whether more may follow.
    pub(super) fn checkpoint(&mut self, is_open: bool) -> io::Result<()> {
        self.locked(|journal| {
            journal.follow_others()?;
            let Some(tail) = &mut journal.tail else { return Ok(()) };
            let last = Found::beside(&tail.segment, &journal.keys.public())?.signed();
            // A command leaves it to the server, which has no need to read the whole file for it.
            let is_servers = journal.open_writes.is_none() && last.as_ref().is_some_and(|last| last.is_open);
            if is_servers || last.is_some_and(|last| (last.head, last.is_open) == (journal.head, is_open)) {
                return Ok(());
            }
            tail.sync(CACHED).and_then(|()| tail.sign(&journal.keys, is_open))
        })
    }

    /// Finds the end anew if another process has written, or replaced the file.
    fn follow_others(&mut self) -> io::Result<()> {
        let is_as_left = |tail: &Tail| {
            fs::metadata(&tail.segment.path).is_ok_and(|file| (file.ino(), file.len()) == (tail.inode, tail.length))
        };
        if self.tail.as_ref().is_some_and(is_as_left) { Ok(()) } else { self.find_end() }
    }

    fn write(&mut self, entries: &[Entry], sync: bool) -> io::Result<()> {
        let tail = self.tail.as_mut().ok_or(io::ErrorKind::NotFound)?;
        let mut head = self.head;
        self.lines.clear();
        self.spans.clear();
        self.lines.shrink_to(4 << 20);
        for entry in entries {
            let start = self.lines.len();
            head.seq += 1;
            head.hash = entry.write_line(
                head.seq,
                &self.node,
                |text| line::chain(&self.keys.chain, &head.hash, text),
                &mut self.lines,
            );
            self.spans.push(start..self.lines.len() - 1);
        }
        let sync = sync || tail.length > tail.synced + 2 * CACHED;
        if let Err(error) =
            tail.file.write_all(&self.lines).and_then(|()| if sync { tail.sync(CACHED) } else { Ok(()) })
        {
            // If this fails too, the next batch finds the torn line and records it.
            let _ = tail.file.set_len(tail.length);
            return Err(error);
        }
        tail.signer.add_own(tail.length, lines_at(&self.lines, &self.spans))?;
        tail.length += self.lines.len() as u64;
        if sync {
            // The records are written, and the head that stays if this fails is still true.
            let _ = self.head_file.write(head);
        }
        for (seq, entry) in (self.head.seq + 1..).zip(entries) {
            match (&mut self.open_writes, entry.write) {
                (Some(open), Some(id)) if entry.event == Event::Intent => _ = open.insert(id, seq),
                (Some(open), Some(id)) => _ = open.remove(&id),
                _ => {}
            }
        }
        self.head = head;
        Ok(())
    }

    pub(super) fn last_written(&self) -> impl Iterator<Item = Line<'_>> {
        lines_at(&self.lines, &self.spans)
    }

    fn open_tail(&mut self, segment: Segment) -> io::Result<&mut Tail> {
        let file = disk::private_file(&segment.path)?;
        let found = file.metadata()?;
        let same = self.tail.take().filter(|old| old.inode == found.ino() && old.length <= found.len());
        let signer = same.map_or_else(Signer::new, |old| old.signer);
        Ok(self.tail.insert(Tail { segment, file, inode: found.ino(), length: found.len(), synced: 0, signer }))
    }

    /// Reads where the chain ends on disk, and cuts off a last line that was only half written.
    fn find_end(&mut self) -> io::Result<()> {
        if !self.dir.exists() {
            self.lock = open_lock(&self.dir)?;
            self.lock.lock()?;
        }
        let (segments, mut torn, mut end) = (Segment::all(&self.dir)?, 0, Head::START);
        self.tail.take_if(|_| segments.is_empty());
        for segment in segments.into_iter().rev() {
            let tail = self.open_tail(segment)?;
            let whole = whole_length(&tail.file)?;
            torn += tail.length - whole;
            tail.file.set_len(whole)?;
            tail.length = whole;
            if whole == 0 {
                fs::remove_file(&tail.segment.path)?;
                self.tail = None;
                continue;
            }
            let last = |text: &[u8]| {
                Line::split(text)
                    .map_or(ControlFlow::Continue(()), |line| ControlFlow::Break((line.format, Head::of(&line))))
            };
            match for_each_line_rev(&tail.file, last)? {
                ControlFlow::Break((format, _)) if format > FORMAT => {
                    self.tail = None;
                    return Err(io::Error::other(format!(
                        "it has format {format}, and this release writes {FORMAT}: run the newer Sitewarden"
                    )));
                }
                ControlFlow::Break((_, Some(found))) => end = found,
                _ => {}
            }
            break;
        }
        let known = remembered_head(&self.dir)?.filter(|known| known.seq > self.head.seq).unwrap_or(self.head);
        self.head = if end.seq > known.seq { end } else { known };
        if end.seq < known.seq {
            self.note_loss(end.seq + 1).inspect_err(|_| self.tail = None)?;
        }
        if torn > 0 && self.tail.is_some() {
            let mut entry = Entry::new(Event::Recovery);
            entry.text("detail", "A last line that was only half written has been removed.").value("torn_bytes", torn);
            self.write(&[entry], true)?;
        }
        Ok(())
    }

    /// The chain goes on from the head that is remembered, in a new segment, and so shows the gap.
    fn note_loss(&mut self, first: u64) -> io::Result<()> {
        let detail = format!("Records {first} to {} have gone from the audit log.", self.head.seq);
        tracing::error!("{detail}");
        note_loss(&self.dir, &detail)?;
        let mut entry = Entry::new(Event::Recovery);
        entry.text("detail", &*detail).value("lost_from", first).value("lost_through", self.head.seq);
        self.start_segment().and_then(|()| self.write(&[entry], true))
    }

    fn start_segment(&mut self) -> io::Result<()> {
        if let Some(tail) = &mut self.tail {
            tail.sync(0)?;
            if let Err(error) = tail.sign(&self.keys, false) {
                tracing::warn!(%error, "an audit file is closed without its checkpoint, which is tried again later");
            }
        }
        let mut opening = Entry::new(Event::Segment);
        let open_since = self.open_writes.iter().flat_map(HashMap::values).min();
        opening.text("previous", self.head.hash.to_hex().as_str()).value("open_since", open_since);
        let segment = Segment::new(&self.dir, self.head.seq + 1, today());
        self.open_tail(segment.clone())?;
        self.write(&[opening], true).and_then(|()| disk::sync_dir_of(&segment.path)).inspect_err(|_| self.tail = None)
    }
}
