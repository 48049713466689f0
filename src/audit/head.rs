//! The newest record of a chain, and the note of it that is kept outside the log.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::line::Line;
use crate::disk;

/// The newest record of a chain. Kept elsewhere, it shows whether the log's end has been cut off.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Head {
    pub seq: u64,
    pub hash: blake3::Hash,
}

impl Head {
    pub const START: Self = Self { seq: 0, hash: blake3::Hash::from_bytes([0; 32]) };

    pub(super) fn of(line: &Line<'_>) -> Option<Self> {
        Some(Self { seq: line.seq, hash: blake3::Hash::from_hex(line.hash).ok()? })
    }

    /// What the first record of a segment follows.
    pub(super) fn before(line: &Line<'_>) -> Option<Self> {
        Some(Self { seq: line.seq.checked_sub(1)?, hash: line.word("previous")?.parse().ok()? })
    }
}

impl std::fmt::Display for Head {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.seq, self.hash)
    }
}

impl std::str::FromStr for Head {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = |(seq, hash): (&str, &str)| Some(Self { seq: seq.parse().ok()?, hash: hash.parse().ok()? });
        text.split_once(':').and_then(parse).ok_or("write SEQ:HASH, as the log and `status` show it")
    }
}

/// The last head that is known to have reached the disk, in a file beside the log's folder.
pub(super) struct HeadFile(File);

impl HeadFile {
    pub fn open(log: &Path) -> io::Result<Self> {
        let path = log.with_extension("head");
        disk::private_file(&path)?;
        File::options().write(true).open(path).map(Self)
    }

    /// In place and without a sync: an older head that a power cut leaves behind is still true.
    pub fn write(&self, head: Head) -> io::Result<()> {
        self.0.write_all_at(format!("{:020}:{}\n", head.seq, head.hash).as_bytes(), 0)
    }
}

/// `None` where none has been written whole.
pub fn remembered_head(log: &Path) -> io::Result<Option<Head>> {
    Ok(read_if_present(&log.with_extension("head"))?.and_then(|text| text.trim().parse().ok()))
}

fn loss_file(log: &Path) -> PathBuf {
    log.with_extension("loss")
}

pub(super) fn note_loss(log: &Path, sentence: &str) -> io::Result<()> {
    disk::replace(&loss_file(log), sentence.as_bytes(), disk::Access::Private)
}

/// What the log has lost, until an operator removes the note of it.
pub fn loss(log: &Path) -> Option<String> {
    let path = loss_file(log);
    let noted =
        read_if_present(&path).unwrap_or_else(|error| Some(format!("A note of loss is unreadable: {error}.")))?;
    Some(format!("{noted} Once you have looked into it, remove {}.", path.display()))
}

pub(super) fn read_if_present(path: &Path) -> io::Result<Option<String>> {
    Ok(disk::if_present(fs::read(path))?.map(|bytes| String::from_utf8_lossy(&bytes).into()))
}
