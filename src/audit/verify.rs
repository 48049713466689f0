//! Checking the chain.

use std::io;
use std::ops::ControlFlow;
use std::path::Path;

use super::event::Event;
use super::journal::Head;
use super::line::{self, FORMAT, Line, to_hex};
use super::segment::{Segment, for_each_line};

#[derive(Debug)]
pub enum Verification {
    Intact {
        records: u64,
        erased: u64,
        head: Head,
    },
    /// The first bad record: where it stands, and what is wrong.
    Broken {
        file: String,
        line: u64,
        seq: u64,
        problem: String,
    },
}

struct Chain<'a> {
    key: &'a [u8; 32],
    witness: Option<Head>,
    head: Head,
    first_seq: u64,
    records: u64,
    erased: u64,
    /// The last record that retention says it has removed.
    expired_through: u64,
}

/// `witness` is a head that was noted elsewhere. The log must still hold it.
pub fn verify(
    dir: &Path,
    key: &[u8; 32],
    witness: Option<Head>,
    mut progress: impl FnMut(u64),
) -> io::Result<Verification> {
    let mut chain = Chain { key, witness, head: Head::START, first_seq: 1, records: 0, erased: 0, expired_through: 0 };
    let segments = Segment::all(dir)?;
    let broken = |segment: Option<&Segment>, line, seq, problem| {
        let file =
            segment.and_then(|segment| segment.path.file_name()).unwrap_or_default().to_string_lossy().into_owned();
        Ok(Verification::Broken { file, line, seq, problem })
    };
    let mut number = 0;
    for segment in &segments {
        let Some(file) = segment.open()? else { continue };
        number = 0;
        let checked = for_each_line(&file, &mut 0, |text| {
            number += 1;
            progress(text.len() as u64 + 1);
            chain.take(text).map_or_else(ControlFlow::Break, ControlFlow::Continue)
        })?;
        if let ControlFlow::Break(problem) = checked {
            return broken(Some(segment), number, chain.head.seq + 1, problem);
        }
    }
    if chain.first_seq > chain.expired_through + 1 {
        let problem = format!("the records before {} are missing, and retention did not remove them", chain.first_seq);
        return broken(segments.first(), 1, chain.expired_through + 1, problem);
    }
    if let Some(witness) = witness.filter(|witness| witness.seq > chain.head.seq) {
        let problem = format!("the log ends here, but it once reached record {}", witness.seq);
        return broken(segments.last(), number + 1, chain.head.seq + 1, problem);
    }
    if witness.is_some_and(|witness| witness.seq < chain.first_seq) {
        return Err(io::Error::other("retention has removed the record of that head: check with a newer one"));
    }
    Ok(Verification::Intact { records: chain.records, erased: chain.erased, head: chain.head })
}

impl Chain<'_> {
    fn take(&mut self, text: &[u8]) -> Result<(), String> {
        let line = Line::split(text).ok_or("this line is not a record")?;
        if line.format > FORMAT {
            return Err(format!("it has format {}, which only a newer Sitewarden can check", line.format));
        }
        if self.records == 0 && line.seq > 1 {
            // Retention removes whole segments, and each begins with the hash that it follows.
            let previous =
                line.word("previous").and_then(|hash| hash.parse().ok()).ok_or("the records before it are missing")?;
            (self.first_seq, self.head) = (line.seq, Head { seq: line.seq - 1, hash: previous });
        }
        if line.seq != self.head.seq + 1 {
            return Err(format!("it is missing or out of order: record {} stands in its place", line.seq));
        }
        let head = Head { seq: line.seq, hash: line::chain(self.key, &self.head.hash, line.head) };
        if to_hex(head.hash.as_bytes()) != *line.hash {
            return Err("it has been changed, or was written with another key".into());
        }
        match line.digest() {
            None if line.payload.is_empty() => {}
            Some(digest) if *digest == line::payload_digest(line.payload) => {}
            Some(_) if line.payload == line::erasure_mark(self.key, line.hash).as_bytes() => self.erased += 1,
            _ => return Err("its arguments or output have been changed".into()),
        }
        if self.witness.is_some_and(|witness| witness.seq == head.seq && witness != head) {
            return Err("it is not the record that was noted: the log has been written anew".into());
        }
        if line.payload.is_empty() && line.event() == Some(Event::Retention) {
            self.expired_through = self.expired_through.max(line.number("through").unwrap_or(0));
        }
        (self.head, self.records) = (head, self.records + 1);
        Ok(())
    }
}
