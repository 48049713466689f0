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

/// A text to erase. It is found in any letter case, however it is escaped.
pub struct Erasable(regex::Regex);

impl Erasable {
    pub fn new(text: &str) -> Result<Self, regex::Error> {
        RegexBuilder::new(&regex::escape(text)).case_insensitive(true).build().map(Self)
    }

    pub fn is_in(&self, json: &str) -> bool {
        let unescaped = |text: &String| text.contains('\\').then(|| string::decode(text.as_bytes()).into_owned());
        std::iter::successors(Some(json.to_owned()), unescaped).take(5).any(|form| {
            self.0.is_match(&form)
                || (form.contains('%') && self.0.is_match(&percent_decode(form.as_bytes()).decode_utf8_lossy()))
        })
    }
}

/// Erases the arguments and output of every record that holds the text, and returns how many there were.
pub fn erase(
    journal: &mut Journal,
    pattern: &Erasable,
    is_dry_run: bool,
    mut progress: impl FnMut(u64),
) -> io::Result<u64> {
    let mut erased = 0;
    for segment in Segment::all(&journal.dir)? {
        let Some(file) = segment.open()? else { continue };
        // The search runs without the lock, which the server's writes wait for.
        let mut found = HashSet::new();
        let _: ControlFlow<()> = for_each_line(&file, &mut 0, |text| {
            progress(text.len() as u64 + 1);
            found.extend(Line::split(text).filter(|line| holds(line, pattern)).map(|line| line.seq));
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

fn holds(line: &Line<'_>, pattern: &Erasable) -> bool {
    // The salt is no part of what was recorded.
    let payload = line.payload.strip_prefix(b",\"salt\":\"").and_then(|rest| rest.get(33..));
    payload.is_some_and(|payload| pattern.is_in(&String::from_utf8_lossy(payload)))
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
