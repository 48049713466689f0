//! Signed checkpoints, one beside each segment, by which an auditor checks the log without its key.
//!
//! A checkpoint has a digest of the segment's records up to some head. Only records that fit the keyed chain
//! are ever signed, so nobody gets a forged one signed by putting it into the file.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};

use super::head::{Head, read_if_present};
use super::keys::{AuditKeys, PublicKey};
use super::line::Line;
use super::segment::{Segment, for_each_line};
use crate::{disk, json};

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    pub time: jiff::Timestamp,
    pub head: Head,
    pub digest: blake3::Hash,
    /// Whether a server was still writing the segment, so that unsigned records may follow.
    pub is_open: bool,
}

pub(super) enum Found {
    Signed(Checkpoint),
    Missing,
    Forged,
}

impl Found {
    pub fn beside(segment: &Segment, key: &PublicKey) -> io::Result<Self> {
        let Some(text) = read_if_present(&segment.checkpoint_path())? else { return Ok(Self::Missing) };
        let open = |(body, signature): (&str, &str)| {
            let is_signed = key.has_signed(body.as_bytes(), &hex::decode(signature.trim()).ok()?);
            serde_json::from_str(body).ok().filter(|_| is_signed)
        };
        Ok(text.split_once('\n').and_then(open).map_or(Self::Forged, Self::Signed))
    }

    pub fn signed(self) -> Option<Checkpoint> {
        if let Self::Signed(checkpoint) = self { Some(checkpoint) } else { None }
    }
}

/// Of a segment's records from its first on. A payload is covered by its head, and what is left of an erased one is not.
pub(super) struct Digest(BufWriter<blake3::Hasher>);

impl Digest {
    pub fn new() -> Self {
        // BLAKE3 is several times faster on long inputs.
        Self(BufWriter::with_capacity(64 << 10, blake3::Hasher::new()))
    }

    pub fn add(&mut self, line: &Line<'_>) -> io::Result<()> {
        let remains = if line.is_erased() { line.payload } else { &[] };
        [line.head, line.hash, remains, b"\n"].iter().try_for_each(|part| self.0.write_all(part))
    }

    pub fn so_far(&mut self) -> io::Result<blake3::Hash> {
        self.0.flush().map(|()| self.0.get_ref().finalize())
    }
}

/// Follows one file.
pub(super) struct Signer {
    digest: Digest,
    head: Option<Head>,
    /// How much of the file is in the digest.
    offset: u64,
}

impl Signer {
    pub fn new() -> Self {
        Self { digest: Digest::new(), head: None, offset: 0 }
    }

    /// Takes lines that this process has just written at `offset`, which spares reading them back.
    pub fn add_own<'a>(&mut self, offset: u64, lines: impl Iterator<Item = Line<'a>>) -> io::Result<()> {
        let mut last = None;
        if offset == self.offset {
            for line in lines {
                self.digest.add(&line)?;
                self.offset += line.text.len() as u64 + 1;
                last = Some(line);
            }
        }
        self.head = last.and_then(|line| Head::of(&line)).or(self.head);
        Ok(())
    }

    /// Takes the rest of the file, up to the first record that does not fit the chain.
    pub fn catch_up(&mut self, file: &File, keys: &AuditKeys) -> io::Result<()> {
        let Self { digest, head, offset } = self;
        let stopped = for_each_line(file, offset, |text| {
            let fitting = Line::split(text).filter(|line| {
                let previous = head.or_else(|| Head::before(line));
                previous
                    .is_some_and(|last| line.seq == last.seq + 1 && line.check(&last.hash, Some(&keys.chain)).is_ok())
            });
            let Some(line) = fitting else { return ControlFlow::Break(Ok(())) };
            *head = Head::of(&line);
            digest.add(&line).map_or_else(|error| ControlFlow::Break(Err(error)), ControlFlow::Continue)
        })?;
        stopped.break_value().unwrap_or(Ok(()))
    }

    /// The records must be on disk, and the log locked. A checkpoint that reaches further stays: it shows a cut.
    pub fn sign(&mut self, segment: &Segment, keys: &AuditKeys, is_open: bool) -> io::Result<()> {
        let earlier = Found::beside(segment, &keys.public())?.signed();
        let Some(head) = self.head.filter(|head| earlier.is_none_or(|earlier| earlier.head.seq <= head.seq)) else {
            return Ok(());
        };
        let body =
            json::to_bytes(&Checkpoint { time: jiff::Timestamp::now(), head, digest: self.digest.so_far()?, is_open });
        let text = [&body, &b"\n"[..], hex::encode(keys.sign(&body)).as_bytes(), b"\n"].concat();
        disk::replace(&segment.checkpoint_path(), &text, disk::Access::Private)
    }
}
