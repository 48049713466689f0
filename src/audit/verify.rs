//! Checking the chain and its checkpoints.

use std::io;
use std::ops::ControlFlow;
use std::path::Path;

use super::checkpoint::{Checkpoint, Digest, Found};
use super::event::Event;
use super::head::Head;
use super::keys::{AuditKeys, PublicKey};
use super::line::{FORMAT, Line};
use super::segment::{Segment, for_each_line};

/// Who checks, by what they hold.
#[derive(Clone, Copy)]
pub enum Verifier<'a> {
    Owner(&'a AuditKeys),
    Auditor(&'a PublicKey),
}

#[derive(Debug)]
pub enum Verification {
    Intact {
        records: u64,
        erased: u64,
        head: Head,
        /// For an auditor: the records after the head, which a running server had not signed yet.
        unsigned: u64,
    },
    /// The first bad record: where it stands, and what is wrong.
    Broken { file: String, line: u64, seq: u64, problem: String },
}

struct Chain<'a> {
    /// `None` for an auditor.
    keys: Option<&'a AuditKeys>,
    witnesses: &'a [Head],
    head: Head,
    first_seq: u64,
    records: u64,
    erased: u64,
    unsigned: u64,
    /// The last record that retention says it has removed.
    expired_through: u64,
    /// The first of the losses that the chain goes on after, so that none can hide a later change.
    gap: Option<(Segment, Problem)>,
}

/// Where a segment goes wrong: its line, the record's number, and what is wrong.
type Problem = (u64, u64, String);

/// `witnesses` are heads that were noted elsewhere. The log must still hold them.
pub fn verify(
    dir: &Path,
    verifier: Verifier<'_>,
    witnesses: &[Head],
    mut progress: impl FnMut(u64),
) -> io::Result<Verification> {
    let (keys, public_key) = match verifier {
        Verifier::Owner(keys) => (Some(keys), keys.public()),
        Verifier::Auditor(key) => (None, key.clone()),
    };
    let mut chain = Chain {
        keys,
        witnesses,
        head: Head::START,
        first_seq: 1,
        records: 0,
        erased: 0,
        unsigned: 0,
        expired_through: 0,
        gap: None,
    };
    let segments = Segment::all(dir)?;
    let broken = |segment: Option<&Segment>, (line, seq, problem): Problem| {
        let name = segment.map_or(dir, |segment| &segment.path).file_name().unwrap_or_default();
        Ok(Verification::Broken { file: name.to_string_lossy().into_owned(), line, seq, problem })
    };
    for segment in &segments {
        if let Err(problem) =
            chain.take_segment(segment, &public_key, Some(segment) == segments.last(), &mut progress)?
        {
            return broken(Some(segment), problem);
        }
    }
    if chain.first_seq > chain.expired_through + 1 {
        let problem = format!("the records before {} are missing, and retention did not remove them", chain.first_seq);
        return broken(segments.first(), (1, chain.expired_through + 1, problem));
    }
    if let Some((segment, (line, seq, problem))) =
        chain.gap.take().filter(|_| witnesses.iter().all(|one| one.seq <= chain.head.seq))
    {
        let problem = format!("{problem}. But for such gaps, the chain is whole up to {}", chain.head);
        return broken(Some(&segment), (line, seq, problem));
    }
    if let Some(witness) = witnesses.iter().find(|witness| witness.seq > chain.head.seq) {
        let line = segments.last().map_or(1, |last| (chain.head.seq + 2).saturating_sub(last.first_seq));
        return broken(segments.last(), (line, chain.head.seq + 1, ends_before(*witness)));
    }
    if witnesses.iter().any(|witness| witness.seq < chain.first_seq) {
        return Err(io::Error::other("retention has removed the record of that head: check with a newer one"));
    }
    let Chain { records, erased, head, unsigned, .. } = chain;
    Ok(Verification::Intact { records, erased, head, unsigned })
}

fn ends_before(head: Head) -> String {
    format!("the log ends here, but it once reached record {}", head.seq)
}

impl Chain<'_> {
    fn take_segment(
        &mut self,
        segment: &Segment,
        key: &PublicKey,
        is_last: bool,
        progress: &mut impl FnMut(u64),
    ) -> io::Result<Result<(), Problem>> {
        // Before the file, which a running server only makes longer.
        let (found, is_auditor) = (Found::beside(segment, key)?, self.keys.is_none());
        let Some(file) = segment.open()? else { return Ok(Ok(())) };
        let whole_file = |problem: &str| Ok(Err((1, segment.first_seq, problem.into())));
        let checkpoint = match found {
            Found::Missing if is_auditor => return whole_file("its file has no checkpoint, so nothing vouches for it"),
            Found::Forged if is_auditor => return whole_file("its file's checkpoint was not signed with this key"),
            // In a backup of a running node, an open one may be newer than its file. The owner has the noted head.
            found => found.signed().filter(|checkpoint| is_auditor || !checkpoint.is_open),
        };
        let (mut number, mut digest) = (0, Digest::new());
        let stopped = for_each_line(&file, &mut 0, |text| {
            number += 1;
            progress(text.len() as u64 + 1);
            let resumed = (number == 1 && self.records > 0).then(|| Head::before(&Line::split(text)?)).flatten();
            if let Some(before) = resumed.filter(|before| before.seq > self.head.seq) {
                let problem = format!("the records from it to {} are missing", before.seq);
                self.gap.get_or_insert_with(|| (segment.clone(), (1, self.head.seq + 1, problem)));
                self.head = before;
            }
            let seq = self.head.seq + 1;
            let taken = match checkpoint.as_ref().filter(|checkpoint| is_auditor && checkpoint.head == self.head) {
                Some(Checkpoint { is_open: true, .. }) if is_last => {
                    self.unsigned += 1;
                    return ControlFlow::Continue(());
                }
                Some(_) => Err("it stands after its file's checkpoint, so nothing vouches for it".into()),
                None => self.take(text, number == 1),
            };
            match taken {
                Ok(line) if is_auditor => {
                    digest.add(&line).map_or_else(|error| ControlFlow::Break(Err(error)), ControlFlow::Continue)
                }
                Ok(_) => ControlFlow::Continue(()),
                Err(problem) => ControlFlow::Break(Ok((number, seq, problem))),
            }
        })?;
        match (stopped.break_value().transpose()?, checkpoint) {
            (Some(problem), _) => Ok(Err(problem)),
            (None, Some(signed)) if signed.head.seq > self.head.seq => {
                let unproven = if is_auditor { ", so its checkpoint vouches for none of this file" } else { "" };
                let problem = (number + 1, self.head.seq + 1, ends_before(signed.head) + unproven);
                if is_last {
                    return Ok(Err(problem));
                }
                self.gap.get_or_insert((segment.clone(), problem));
                Ok(Ok(()))
            }
            (None, Some(signed)) if is_auditor && signed.digest != digest.so_far()? => {
                whole_file(&format!("one of the records from here to {} is not as it was signed", signed.head.seq))
            }
            (None, _) => Ok(Ok(())),
        }
    }

    fn take<'l>(&mut self, text: &'l [u8], opens_segment: bool) -> Result<Line<'l>, String> {
        let line = Line::split(text).ok_or("this line is not a record")?;
        if line.format > FORMAT {
            return Err(format!("it has format {}, which only a newer Sitewarden can check", line.format));
        }
        if self.records == 0 && line.seq > 1 {
            // Retention removes whole segments, and each begins with the hash that it follows.
            (self.first_seq, self.head) = (line.seq, Head::before(&line).ok_or("the records before it are missing")?);
        }
        if line.seq != self.head.seq + 1 {
            return Err(format!("it is missing or out of order: record {} stands in its place", line.seq));
        }
        line.check(&self.head.hash, self.keys.map(|keys| &keys.chain))?;
        if opens_segment && Head::before(&line).is_some_and(|before| before != self.head) {
            return Err("its file belongs to another log".into());
        }
        let head = Head::of(&line).ok_or("its hash has been changed")?;
        if self.witnesses.iter().any(|witness| witness.seq == head.seq && *witness != head) {
            return Err("it is not the record that was noted: the log has been written anew".into());
        }
        if line.payload.is_empty() && line.event() == Some(Event::Retention) {
            self.expired_through = self.expired_through.max(line.number("through").unwrap_or(0));
        }
        (self.head, self.records) = (head, self.records + 1);
        self.erased += u64::from(line.is_erased());
        Ok(line)
    }
}
