//! The one pass that checks a JSON text and notes where its values lie.

use std::borrow::Cow;
use std::ops::Range;

use super::{inside, string};

/// How strictly and how deeply to read.
#[derive(Clone, Copy, Debug)]
pub struct Scan {
    /// The deepest nesting that is accepted.
    pub depth: usize,
    /// Values deeper than this are checked but not indexed. The root is at depth 0.
    pub index_depth: usize,
    pub unique_keys: bool,
    /// Whether half a surrogate pair is a fault. JSON allows it, but many readers do not.
    pub whole_characters: bool,
}

impl Scan {
    /// PHP's own limit, and far from the end of a thread's stack.
    pub const MAX_DEPTH: usize = 512;
    pub const WHOLE: Self = Self::to_depth(usize::MAX);

    pub const fn to_depth(index_depth: usize) -> Self {
        Self { depth: Self::MAX_DEPTH, index_depth, unique_keys: false, whole_characters: false }
    }

    /// For what clients send. A duplicate key could be read one way here and another at the site.
    pub const fn strict(depth: usize) -> Self {
        Self { depth, index_depth: usize::MAX, unique_keys: true, whole_characters: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{fault} at byte {at}")]
pub struct ScanError {
    pub fault: Fault,
    pub at: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("malformed JSON")]
    Syntax,
    #[error("text that is not UTF-8")]
    Encoding,
    #[error("a duplicate key")]
    DuplicateKey,
    #[error("nesting beyond the depth limit")]
    TooDeep,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Node {
    pub start: u32,
    pub end: u32,
    /// The index of the first node that is not inside this one.
    pub after: u32,
    /// Whether this is a string with a backslash in it.
    pub escaped: bool,
}

impl Node {
    pub fn span(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

pub(super) fn index(text: &[u8], scan: Scan) -> Result<Vec<Node>, ScanError> {
    // Nodes hold 32-bit offsets. A longer value ends early, and so fails.
    let text = text.get(..u32::MAX as usize).unwrap_or(text);
    let mut scanner = Scanner { text, scan, nodes: Vec::with_capacity(32) };
    let end = scanner.value(skip_space(text, 0), 0)?;
    simdutf8::compat::from_utf8(text.get(..end).unwrap_or_default())
        .map_err(|error| ScanError { fault: Fault::Encoding, at: error.valid_up_to() })?;
    if scanner.nodes.len() > 4096 {
        scanner.nodes.shrink_to_fit();
    }
    Ok(scanner.nodes)
}

#[inline]
pub(super) fn skip_space(text: &[u8], mut at: usize) -> usize {
    while let Some(b' ' | b'\n' | b'\r' | b'\t') = text.get(at) {
        at += 1;
    }
    at
}

pub(super) fn syntax(at: usize) -> ScanError {
    ScanError { fault: Fault::Syntax, at }
}

/// Each method takes the offset where its value starts, and returns the offset after it.
struct Scanner<'a> {
    text: &'a [u8],
    scan: Scan,
    nodes: Vec<Node>,
}

impl<'a> Scanner<'a> {
    #[inline(always)]
    fn value(&mut self, start: usize, depth: usize) -> Result<usize, ScanError> {
        let (end, escaped) = match self.text.get(start) {
            Some(b'"') => string::end(self.text, start + 1, self.scan.whole_characters)?,
            Some(b'{') => return self.container(start, depth, b'}'),
            Some(b'[') => return self.container(start, depth, b']'),
            Some(b't') => (self.word(start, b"true")?, false),
            Some(b'f') => (self.word(start, b"false")?, false),
            Some(b'n') => (self.word(start, b"null")?, false),
            _ => (self.number(start)?, false),
        };
        if depth <= self.scan.index_depth {
            let after = self.nodes.len() as u32 + 1;
            self.nodes.push(Node { start: start as u32, end: end as u32, after, escaped });
        }
        Ok(end)
    }

    fn container(&mut self, start: usize, depth: usize, close: u8) -> Result<usize, ScanError> {
        if depth >= self.scan.depth {
            return Err(ScanError { fault: Fault::TooDeep, at: start });
        }
        let index = self.nodes.len();
        if depth <= self.scan.index_depth {
            self.nodes.push(Node::default());
        }
        let mut at = skip_space(self.text, start + 1);
        let mut more = self.text.get(at) != Some(&close);
        while more {
            if close == b'}' {
                self.expect(at, b'"')?;
                at = skip_space(self.text, self.value(at, depth + 1)?);
                at = skip_space(self.text, self.expect(at, b':')?);
            }
            at = skip_space(self.text, self.value(at, depth + 1)?);
            more = self.text.get(at) == Some(&b',');
            if more {
                at = skip_space(self.text, at + 1);
            }
        }
        let end = self.expect(at, close)?;
        let after = self.nodes.len() as u32;
        if let Some(node) = self.nodes.get_mut(index) {
            *node = Node { start: start as u32, end: end as u32, after, escaped: false };
        }
        if self.scan.unique_keys
            && close == b'}'
            && let Some(key) = self.duplicate_key(index)
        {
            return Err(ScanError { fault: Fault::DuplicateKey, at: key.start as usize });
        }
        Ok(end)
    }

    /// Looks through the keys of the object that has just been closed.
    fn duplicate_key(&self, object: usize) -> Option<Node> {
        let after_value = |key: &usize| self.nodes.get(key + 1).map(|value| value.after as usize);
        let keys = std::iter::successors(Some(object + 1), after_value).map_while(|at| self.nodes.get(at).copied());
        // Most objects are small, and comparing a few keys is cheaper than hashing them.
        let mut few = smallvec::SmallVec::<[Cow<[u8]>; 12]>::new();
        let mut many = None;
        keys.into_iter().find(|&key| {
            let name = self.decoded(key);
            if few.contains(&name) {
                true
            } else if few.len() < few.inline_size() {
                few.push(name);
                false
            } else {
                !many.get_or_insert_with(std::collections::HashSet::new).insert(name)
            }
        })
    }

    fn decoded(&self, key: Node) -> Cow<'a, [u8]> {
        let raw = inside(self.text.get(key.span()).unwrap_or_default());
        if key.escaped { string::decode(raw).into_owned().into_bytes().into() } else { raw.into() }
    }

    #[inline]
    fn expect(&self, at: usize, byte: u8) -> Result<usize, ScanError> {
        if self.text.get(at) == Some(&byte) { Ok(at + 1) } else { Err(syntax(at)) }
    }

    fn word(&self, start: usize, word: &[u8]) -> Result<usize, ScanError> {
        word.iter().try_fold(start, |at, &byte| self.expect(at, byte))
    }

    fn number(&self, start: usize) -> Result<usize, ScanError> {
        let mut at = start + usize::from(self.text.get(start) == Some(&b'-'));
        at = self.expect(at, b'0').or_else(|_| self.digits(at))?;
        if self.text.get(at) == Some(&b'.') {
            at = self.digits(at + 1)?;
        }
        if let Some(b'e' | b'E') = self.text.get(at) {
            let signed = matches!(self.text.get(at + 1), Some(b'+' | b'-'));
            at = self.digits(at + 1 + usize::from(signed))?;
        }
        Ok(at)
    }

    fn digits(&self, start: usize) -> Result<usize, ScanError> {
        let rest = self.text.get(start..).unwrap_or_default();
        match rest.iter().take_while(|byte| byte.is_ascii_digit()).count() {
            0 => Err(syntax(start)),
            count => Ok(start + count),
        }
    }
}
