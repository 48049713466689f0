//! Signing the segments that were closed without a checkpoint, by a crash or by an earlier release.

use std::io;
use std::os::unix::fs::MetadataExt;

use super::checkpoint::{Found, Signer};
use super::journal::Journal;
use super::segment::Segment;

impl Journal {
    /// It reads without the lock, which the server's writes wait for.
    pub fn sign_closed_segments(&mut self, is_stopping: impl Fn() -> bool) -> io::Result<()> {
        for segment in Segment::all(&self.dir)?.iter().rev().skip(1).take_while(|_| !is_stopping()) {
            let is_signed = Found::beside(segment, &self.keys.public())?.signed().is_some_and(|found| !found.is_open);
            let Some(file) = segment.open()?.filter(|_| !is_signed) else { continue };
            let mut signer = Signer::new();
            signer.catch_up(&file, &self.keys)?;
            self.locked(|journal| {
                // Retention or an erasure may have come in between.
                let inode = file.metadata()?.ino();
                let is_as_read = segment.path.metadata().is_ok_and(|now| now.ino() == inode);
                if is_as_read { signer.sign(segment, &journal.keys, false) } else { Ok(()) }
            })?;
        }
        Ok(())
    }
}
