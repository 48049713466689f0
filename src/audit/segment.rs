//! The log's files, and reading their lines in constant memory.

use std::fs::File;
use std::io;
use std::ops::ControlFlow;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use jiff::civil::Date;

const BLOCK: usize = 256 << 10;

/// A file named after its first record: `SEQ-DATE.jsonl`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Segment {
    pub first_seq: u64,
    pub date: Date,
    pub path: PathBuf,
}

pub fn total_size(dir: &Path) -> io::Result<u64> {
    let size = |segment: &Segment| segment.open()?.map_or(Ok(0), |file| Ok(file.metadata()?.len()));
    Segment::all(dir)?.iter().map(size).sum()
}

impl Segment {
    pub(super) fn new(dir: &Path, first_seq: u64, date: Date) -> Self {
        Self { first_seq, date, path: dir.join(format!("{first_seq:014}-{date}.jsonl")) }
    }

    pub(super) fn checkpoint_path(&self) -> PathBuf {
        self.path.with_extension("checkpoint")
    }

    /// Oldest first. A folder that does not exist has none.
    pub fn all(dir: &Path) -> io::Result<Vec<Self>> {
        let parse = |path: PathBuf| {
            let (seq, date) = path.file_name()?.to_str()?.strip_suffix(".jsonl")?.split_once('-')?;
            Some(Self { first_seq: seq.parse().ok()?, date: date.parse().ok()?, path: path.clone() })
        };
        let entries = if dir.exists() { dir.read_dir()?.collect::<io::Result<Vec<_>>>()? } else { Vec::new() };
        let mut all: Vec<_> = entries.into_iter().filter_map(|entry| parse(entry.path())).collect();
        all.sort();
        Ok(all)
    }

    /// The segments from the one that holds `seq` on.
    pub(super) fn since(dir: &Path, seq: u64) -> io::Result<Vec<Self>> {
        let mut all = Self::all(dir)?;
        Ok(all.split_off(all.partition_point(|segment| segment.first_seq <= seq).saturating_sub(1)))
    }

    /// `None` if retention has removed it since it was listed.
    pub(super) fn open(&self) -> io::Result<Option<File>> {
        crate::disk::if_present(File::open(&self.path))
    }
}

/// Calls `each` with the whole lines from `offset` on, and moves `offset` past each one that it takes.
pub(super) fn for_each_line<B>(
    file: &File,
    offset: &mut u64,
    mut each: impl FnMut(&[u8]) -> ControlFlow<B>,
) -> io::Result<ControlFlow<B>> {
    let mut block = vec![0; BLOCK];
    loop {
        let filled = file.read_at(&mut block, *offset)?;
        let (read, mut start) = (block.get(..filled).unwrap_or_default(), 0);
        for end in memchr::memchr_iter(b'\n', read) {
            if let ControlFlow::Break(reason) = each(read.get(start..end).unwrap_or_default()) {
                return Ok(ControlFlow::Break(reason));
            }
            *offset += (end + 1 - start) as u64;
            start = end + 1;
        }
        match (filled == block.len(), start) {
            (false, _) => return Ok(ControlFlow::Continue(())),
            (true, 0) => block.resize(block.len() * 2, 0),
            (true, _) => {}
        }
    }
}

/// The length of a file up to the end of its last whole line.
pub(super) fn whole_length(file: &File) -> io::Result<u64> {
    let mut end = file.metadata()?.len();
    while end > 0 {
        let block = read_before(file, end, BLOCK)?;
        end -= block.len() as u64;
        if let Some(at) = memchr::memrchr(b'\n', &block) {
            return Ok(end + at as u64 + 1);
        }
    }
    Ok(0)
}

/// Calls `each` with the whole lines of a file, last first.
pub(super) fn for_each_line_rev<B>(
    file: &File,
    mut each: impl FnMut(&[u8]) -> ControlFlow<B>,
) -> io::Result<ControlFlow<B>> {
    let (mut end, mut size) = (whole_length(file)?, BLOCK);
    while end > 0 {
        let block = read_before(file, end, size)?;
        let starts_file = block.len() as u64 == end;
        let lines = block.strip_suffix(b"\n").unwrap_or(&block);
        let mut stop = lines.len();
        size *= 2;
        for start in memchr::memrchr_iter(b'\n', lines).map(|at| at + 1).chain(starts_file.then_some(0)) {
            if let ControlFlow::Break(reason) = each(lines.get(start..stop).unwrap_or_default()) {
                return Ok(ControlFlow::Break(reason));
            }
            end -= (stop + 1 - start) as u64;
            (stop, size) = (start.saturating_sub(1), BLOCK);
        }
    }
    Ok(ControlFlow::Continue(()))
}

fn read_before(file: &File, end: u64, size: usize) -> io::Result<Vec<u8>> {
    let mut block = vec![0; size.min(usize::try_from(end).unwrap_or(size))];
    let start = end - block.len() as u64;
    file.read_exact_at(&mut block, start).map(|()| block)
}
