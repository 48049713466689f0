//! Erasing payloads on request, with the chain left whole.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::ControlFlow;

use percent_encoding::percent_decode;
use regex::RegexBuilder;

use super::journal::Journal;
use super::line::{self, Line};
use super::segment::{Segment, for_each_line};
use crate::disk;
use crate::json::string;

/// Erases the arguments and output of every record that holds `text`, in any letter case and
/// however it is escaped. Returns how many there were; with `is_trial`, it only counts them.
pub fn erase(journal: &mut Journal, text: &str, is_dry_run: bool, mut progress: impl FnMut(u64)) -> io::Result<u64> {
    let pattern = RegexBuilder::new(&regex::escape(text)).case_insensitive(true).build().map_err(io::Error::other)?;
    let mut erased = 0;
    for segment in Segment::all(&journal.dir)? {
        let Some(file) = segment.open()? else { continue };
        // The search runs without the lock, which the server's writes wait for.
        let mut found = HashSet::new();
        let _: ControlFlow<()> = for_each_line(&file, &mut 0, |text| {
            progress(text.len() as u64 + 1);
            found.extend(Line::split(text).filter(|line| holds(line, &pattern)).map(|line| line.seq));
            ControlFlow::Continue(())
        })?;
        if !found.is_empty() && !is_dry_run {
            journal.locked(|journal| {
                segment.open()?.map_or(Ok(()), |file| rewrite(&segment, &file, &found, &journal.key))
            })?;
        }
        erased += found.len() as u64;
    }
    Ok(erased)
}

fn holds(line: &Line<'_>, pattern: &regex::Regex) -> bool {
    // The salt is no part of what was recorded.
    let Some(payload) = line.payload.strip_prefix(b",\"salt\":\"").and_then(|rest| rest.get(33..)) else {
        return false;
    };
    let unescaped = |text: &String| text.contains('\\').then(|| string::decode(text.as_bytes()).into_owned());
    let mut forms = std::iter::successors(Some(String::from_utf8_lossy(payload).into_owned()), unescaped).take(5);
    forms.any(|form| {
        pattern.is_match(&form)
            || (form.contains('%') && pattern.is_match(&percent_decode(form.as_bytes()).decode_utf8_lossy()))
    })
}

fn rewrite(segment: &Segment, old: &File, erased: &HashSet<u64>, key: &[u8; 32]) -> io::Result<()> {
    disk::replace_with(&segment.path, disk::Access::Private, |new| {
        let mut new = BufWriter::with_capacity(1 << 20, new);
        let copied = for_each_line(old, &mut 0, |text| {
            let written = match Line::split(text).filter(|line| erased.contains(&line.seq)) {
                Some(line) => new.write_all(
                    &[line.head, line::HASH, line.hash, b"\"", line::erasure_mark(key, line.hash).as_bytes(), b"}"]
                        .concat(),
                ),
                None => new.write_all(text),
            };
            written.and_then(|()| new.write_all(b"\n")).map_or_else(ControlFlow::Break, ControlFlow::Continue)
        })?;
        copied.break_value().map_or_else(|| new.flush(), Err)
    })
}
