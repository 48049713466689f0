//! Where a value ends and whether it looks random, without reading the same text for every name.
//!
//! A value that is not masked is searched for further names. In `key=key=key=…` each of those has all
//! that follows as its value, so reading every value afresh would take quadratic time.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use super::names::{self, KeySensitivity};

/// Answers questions about the values in one text. They must come in the order of the values' starts.
pub struct Lookahead<'a> {
    text: &'a str,
    whitespace: NextMatch,
    encoded_end: NextMatch,
    header_end: NextMatch,
    word_end: NextMatch,
    /// The end of the latest word, before and after its punctuation is trimmed.
    trimmed_word: Option<(usize, usize)>,
    /// No random run that is still ahead is complete before this offset.
    min_random_end: usize,
    /// Built on first use, since most texts have no quoted value.
    closing_quotes: Option<ClosingQuotes>,
}

/// For each quote character and number of backslashes before it, the offsets of the quotes that can close it.
type ClosingQuotes = HashMap<(u8, usize), VecDeque<usize>, foldhash::fast::RandomState>;

impl<'a> Lookahead<'a> {
    pub fn new(text: &'a str) -> Self {
        Self {
            text,
            whitespace: NextMatch::new(|rest| rest.find(char::is_whitespace)),
            encoded_end: NextMatch::new(find_encoded_end),
            header_end: NextMatch::new(|rest| rest.find(['\r', '\n', '"', '\''])),
            word_end: NextMatch::new(|rest| rest.find(|c: char| c.is_whitespace() || "&;\"'<\\".contains(c))),
            trimmed_word: None,
            min_random_end: 0,
            closing_quotes: None,
        }
    }

    /// A value in a query string that is itself percent-encoded.
    pub fn encoded(&mut self, start: usize) -> Option<Range<usize>> {
        Some(start..self.encoded_end.at_or_after(self.text, start)?)
    }

    /// The value of a header that stands within a line, as in a curl command.
    pub fn inline_header(&mut self, start: usize) -> Option<Range<usize>> {
        Some(start..self.header_end.at_or_after(self.text, start)?)
    }

    /// A value of one word, without the punctuation that follows it.
    pub fn word(&mut self, start: usize) -> Option<Range<usize>> {
        let end = self.word_end.at_or_after(self.text, start)?;
        let trimmed_end = match self.trimmed_word {
            Some((latest_end, trimmed_end)) if latest_end == end => trimmed_end.max(start),
            _ => start + self.text.get(start..end)?.trim_end_matches([',', '.', ')', '}', ']']).len(),
        };
        self.trimmed_word = Some((end, trimmed_end));
        Some(start..trimmed_end)
    }

    /// The inside of the quotes that open at `start`, which may themselves be escaped.
    pub fn quoted(&mut self, start: usize) -> Option<Range<usize>> {
        let rest = self.text.as_bytes().get(start..)?;
        let escapes = rest.iter().take_while(|byte| **byte == b'\\').count();
        let quote = *rest.get(escapes).filter(|byte| b"\"'`".contains(byte))?;
        let inside = start + escapes + 1;
        let closing =
            self.closing_quotes.get_or_insert_with(|| closing_quotes(self.text)).get_mut(&(quote, escapes))?;
        while closing.front().is_some_and(|at| *at < inside) {
            closing.pop_front();
        }
        Some(inside..closing.front().map_or(self.text.len(), |at| at - escapes))
    }

    /// The same as [`KeySensitivity::masks`], for the value at `span`.
    pub fn masks(&mut self, sensitivity: KeySensitivity, span: Range<usize>) -> Option<bool> {
        if sensitivity != KeySensitivity::Ambiguous {
            return Some(sensitivity.masks(self.text.get(span)?));
        }
        if span.end < self.min_random_end || self.whitespace.at_or_after(self.text, span.start)? < span.end {
            return Some(false);
        }
        // The search goes past the value's end, so that it also answers for the longer values that follow.
        self.min_random_end = match names::random_run_end(self.text.get(span.start..)?) {
            Some(end) => span.start + end,
            None => usize::MAX,
        };
        Some(self.min_random_end <= span.end)
    }
}

/// A forward search that is repeated only when its last result has been passed.
struct NextMatch {
    find: fn(&str) -> Option<usize>,
    found: Option<usize>,
}

impl NextMatch {
    fn new(find: fn(&str) -> Option<usize>) -> Self {
        Self { find, found: None }
    }

    /// The end of the text counts as a match. `None` if no character starts at `start`.
    fn at_or_after(&mut self, text: &str, start: usize) -> Option<usize> {
        if self.found.is_none_or(|found| found < start) {
            let rest = text.get(start..)?;
            self.found = Some(start + (self.find)(rest).unwrap_or(rest.len()));
        }
        self.found
    }
}

fn find_encoded_end(text: &str) -> Option<usize> {
    let ends = |&(at, c): &(usize, char)| {
        c.is_whitespace() || "&\"'\\".contains(c) || text.get(at..).is_some_and(|rest| rest.starts_with("%26"))
    };
    text.char_indices().find(ends).map(|(at, _)| at)
}

fn closing_quotes(text: &str) -> ClosingQuotes {
    let mut closing = ClosingQuotes::default();
    let mut backslashes = 0;
    for (at, byte) in text.bytes().enumerate() {
        if b"\"'`".contains(&byte) {
            // Where a quote takes `escapes` backslashes, a backslash of the value takes `2 * escapes + 2`.
            for escapes in (0..=backslashes).filter(|escapes| backslashes % (2 * escapes + 2) == *escapes) {
                closing.entry((byte, escapes)).or_default().push_back(at);
            }
        }
        backslashes = if byte == b'\\' { backslashes + 1 } else { 0 };
    }
    closing
}
