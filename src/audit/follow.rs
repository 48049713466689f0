//! Reading records as they are written.

use std::io;
use std::ops::ControlFlow;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use super::line::Line;
use super::segment::{Segment, for_each_line};

#[derive(Clone, Debug)]
pub struct Follower {
    dir: PathBuf,
    /// The last record that has been taken.
    pub seq: u64,
    /// The segment, inode and offset after that record. Erasure writes a new file, and so voids it.
    position: (u64, u64, u64),
}

impl Follower {
    pub fn after(dir: PathBuf, seq: u64) -> Self {
        Self { dir, seq, position: (0, 0, 0) }
    }

    /// Calls `each` with the records that have come since the last call. One at which it breaks comes again.
    pub fn read(&mut self, mut each: impl FnMut(Line<'_>) -> ControlFlow<()>) -> io::Result<()> {
        for segment in Segment::since(&self.dir, self.seq + 1)? {
            let Some(file) = segment.open()? else { continue };
            let found = file.metadata()?;
            if (self.position.0, self.position.1) != (segment.first_seq, found.ino()) || self.position.2 > found.len() {
                self.position = (segment.first_seq, found.ino(), 0);
            }
            let take = |text: &[u8]| {
                if let Some(line) = Line::split(text).filter(|line| line.seq > self.seq) {
                    each(line)?;
                    self.seq = line.seq;
                }
                ControlFlow::Continue(())
            };
            if self.position.2 < found.len() && for_each_line(&file, &mut self.position.2, take)?.is_break() {
                break;
            }
        }
        Ok(())
    }
}
