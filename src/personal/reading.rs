//! A text as a person would read it, with a way back to where each part was written.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use regex::Regex;

use crate::json::string;
use crate::text::regex;

/// Without HTML entities, percent-encoding and `\u` escapes, and with plain spaces, dashes and apostrophes.
pub struct Reading<'a> {
    pub text: Cow<'a, str>,
    /// After each stretch that was changed: its end in `text`, and in what was written.
    marks: Vec<(usize, usize)>,
}

impl<'a> Reading<'a> {
    pub fn of(written: &'a str) -> Self {
        static ENCODED: LazyLock<Regex> = LazyLock::new(|| {
            regex(concat!(
                r"&#?[a-zA-Z0-9]{2,8};|\\u[0-9a-fA-F]{4}|[\u{a0}\u{202f}\u{2010}-\u{2013}\u{2019}]",
                // One character's bytes.
                r"|(?i-u:%[0-7][0-9a-f]|%[c-f][0-9a-f](?:%[89ab][0-9a-f]){1,3})",
            ))
        });
        let decode = |encoded: &str| {
            let decoded = match encoded.as_bytes() {
                [b'&', ..] => html_escape::decode_html_entities(encoded),
                [b'%', ..] => percent_decode_str(encoded).decode_utf8_lossy(),
                _ => string::decode(encoded.as_bytes()),
            };
            decoded.chars().map(plain).collect()
        };
        Self::changing(written, ENCODED.find_iter(written).map(|found| (found.range(), decode(found.as_str()))))
    }

    /// Letters beyond ASCII in lower case. The others are left to the search.
    pub fn folded(text: &'a str) -> Self {
        let capitals = text.char_indices().filter(|(_, c)| !c.is_ascii() && c.is_uppercase());
        Self::changing(text, capitals.map(|(at, c)| (at..at + c.len_utf8(), c.to_lowercase().collect())))
    }

    fn changing(written: &'a str, changes: impl Iterator<Item = (Range<usize>, String)>) -> Self {
        let (mut text, mut marks, mut copied) = (String::new(), Vec::new(), 0);
        for (span, new) in changes {
            text.extend(written.get(copied..span.start).into_iter().chain([&*new]));
            marks.push((text.len(), span.end));
            copied = span.end;
        }
        if marks.is_empty() {
            return Self { text: written.into(), marks };
        }
        text.extend(written.get(copied..));
        Self { text: text.into(), marks }
    }

    /// Where a stretch of `text` was written.
    pub fn origin(&self, span: Range<usize>) -> Range<usize> {
        let origin = |at: usize| {
            let mark =
                self.marks.partition_point(|(end, _)| *end <= at).checked_sub(1).and_then(|last| self.marks.get(last));
            mark.map_or(at, |(end, written_end)| written_end + at - end)
        };
        origin(span.start)..origin(span.end)
    }
}

fn plain(character: char) -> char {
    match character {
        '\u{a0}' | '\u{202f}' => ' ',
        '\u{2010}'..='\u{2013}' => '-',
        '\u{2019}' => '\'',
        other => other,
    }
}
