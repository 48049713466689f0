//! JSON that is checked once and never rebuilt.
//!
//! A [`Json`] keeps the bytes that it was given, with a flat index of where each value lies. Reading
//! goes through the index, and writing splices slices of the input, so number text and unknown
//! members pass through untouched.

mod indent;
mod scan;
mod splice;
pub mod string;
mod tokens;

use std::any::Any;
use std::borrow::Cow;
use std::fmt;
use std::sync::{Arc, LazyLock, OnceLock};

use bytes::Bytes;

pub use indent::indented;
use scan::Node;
pub use scan::{Fault, Scan, ScanError};
pub use splice::{Edit, Patched, Rope};
pub use tokens::{Token, text_of_token, tokens};

/// One valid JSON value. Clones share the text and the index.
#[derive(Clone)]
pub struct Json {
    text: Bytes,
    index: Arc<Index>,
    root: usize,
}

struct Index {
    nodes: Vec<Node>,
    /// Whatever accounts for the memory of `nodes`.
    lease: OnceLock<Box<dyn Any + Send + Sync>>,
}

impl Json {
    /// Reads a text that holds one value and nothing else.
    pub fn parse(text: impl Into<Bytes>, scan: Scan) -> Result<Self, ScanError> {
        let json = Self::parse_start(text.into(), scan)?;
        let end = json.value().node().end as usize;
        match scan::skip_space(&json.text, end) {
            at if at == json.text.len() => Ok(json),
            at => Err(ScanError { fault: Fault::Syntax, at }),
        }
    }

    /// Reads the first value of a text, whatever follows it.
    pub fn parse_start(text: Bytes, scan: Scan) -> Result<Self, ScanError> {
        let index = Arc::new(Index { nodes: scan::index(&text, scan)?, lease: OnceLock::new() });
        Ok(Self { text, index, root: 0 })
    }

    /// Indexes JSON that this program has written, or put together from parts that it has checked.
    pub fn own(text: impl Into<Bytes>) -> Self {
        Self::spliced(text.into(), usize::MAX)
    }

    /// Like [`Self::own`], for an object of which only the members are of interest.
    pub fn shallow(text: impl Into<Bytes>) -> Self {
        Self::spliced(text.into(), 1)
    }

    #[expect(
        clippy::expect_used,
        reason = "only a bug here could make such a text invalid, and no value could stand in"
    )]
    fn spliced(text: Bytes, index_depth: usize) -> Self {
        // Each part is within the depth limit, and wrapping them adds a few levels.
        Self::parse(text, Scan { depth: 2 * Scan::MAX_DEPTH, ..Scan::to_depth(index_depth) }).expect("valid JSON")
    }

    /// Has a large index counted, once: what `reserve` returns for its size in bytes lives as long as the index.
    pub fn account_for_index<L: Any + Send + Sync, E>(
        &self,
        reserve: impl FnOnce(usize) -> Result<L, E>,
    ) -> Result<(), E> {
        const NEGLIGIBLE: usize = 16 << 10;
        let size = self.index.nodes.capacity() * size_of::<Node>();
        if size > NEGLIGIBLE && self.index.lease.get().is_none() {
            let lease = reserve(size)?;
            self.index.lease.get_or_init(|| Box::new(lease));
        }
        Ok(())
    }

    pub fn of(value: &impl serde::Serialize) -> Self {
        Self::own(to_bytes(value))
    }

    pub fn empty_object() -> Self {
        static EMPTY: LazyLock<Json> = LazyLock::new(|| Json::own("{}"));
        EMPTY.clone()
    }

    pub fn value(&self) -> Value<'_> {
        Value { json: self, at: self.root }
    }

    pub fn get(&self, key: &str) -> Option<Value<'_>> {
        self.value().get(key)
    }

    pub fn raw(&self) -> &[u8] {
        self.value().raw()
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value().fmt(f)
    }
}

#[expect(clippy::expect_used, reason = "it fails only for a map whose keys are not strings, and we have none")]
pub fn to_bytes(value: &impl serde::Serialize) -> Bytes {
    serde_json::to_vec(value).expect("string keys").into()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Null,
    Bool,
    Number,
    String,
    Array,
    Object,
}

/// A value somewhere in a [`Json`].
#[derive(Clone, Copy)]
pub struct Value<'a> {
    json: &'a Json,
    at: usize,
}

impl<'a> Value<'a> {
    fn node(self) -> Node {
        self.json.index.nodes.get(self.at).copied().unwrap_or_default()
    }

    /// The value's text, as it was written.
    pub fn raw(self) -> &'a [u8] {
        self.json.text.get(self.node().span()).unwrap_or_default()
    }

    pub fn bytes(self) -> Bytes {
        self.json.text.slice(self.node().span())
    }

    pub fn to_json(self) -> Json {
        Json { root: self.at, ..self.json.clone() }
    }

    /// The value with all of its inside indexed, for one that lay below [`Scan::index_depth`].
    pub fn expand(self) -> Json {
        Json::own(self.bytes())
    }

    /// Reads the value into an ordinary type. For cold paths.
    pub fn deserialize<T: serde::Deserialize<'a>>(self) -> Option<T> {
        serde_json::from_slice(self.raw()).ok()
    }

    pub fn kind(self) -> Kind {
        match self.raw().first() {
            Some(b'{') => Kind::Object,
            Some(b'[') => Kind::Array,
            Some(b'"') => Kind::String,
            Some(b't' | b'f') => Kind::Bool,
            Some(b'n') | None => Kind::Null,
            Some(_) => Kind::Number,
        }
    }

    pub fn is_object(self) -> bool {
        self.kind() == Kind::Object
    }

    /// Whether this is `{}` or `[]`, which PHP does not tell apart.
    pub fn is_empty(self) -> bool {
        matches!(self.kind(), Kind::Array | Kind::Object) && inside(self.raw()).trim_ascii_start().is_empty()
    }

    pub fn as_bool(self) -> Option<bool> {
        (self.kind() == Kind::Bool).then(|| self.raw() == b"true")
    }

    pub fn as_str(self) -> Option<Cow<'a, str>> {
        (self.kind() == Kind::String).then(|| string::decode(inside(self.raw())))
    }

    pub fn as_number<T: std::str::FromStr>(self) -> Option<T> {
        str::from_utf8(self.raw()).ok().filter(|_| self.kind() == Kind::Number)?.parse().ok()
    }

    /// Whether this is a string that reads `text`, however it is spelled.
    pub fn is(self, text: &str) -> bool {
        if self.node().escaped {
            return self.as_str().is_some_and(|own| own == text);
        }
        let raw = self.raw();
        raw.len() == text.len() + 2 && raw.first() == Some(&b'"') && inside(raw) == text.as_bytes()
    }

    fn children(self, kind: Kind) -> impl Iterator<Item = Value<'a>> {
        let end = if self.kind() == kind { self.node().after as usize } else { 0 };
        let first = Value { at: self.at + 1, ..self };
        std::iter::successors(Some(first), |child| Some(Value { at: child.node().after as usize, ..*child }))
            .take_while(move |child| child.at < end)
    }

    /// An array's elements; none for any other value.
    pub fn elements(self) -> impl Iterator<Item = Value<'a>> {
        self.children(Kind::Array)
    }

    /// An object's keys and values; none for any other value.
    pub fn members(self) -> impl Iterator<Item = (Value<'a>, Value<'a>)> {
        let mut children = self.children(Kind::Object);
        std::iter::from_fn(move || children.next().zip(children.next()))
    }

    /// A member's value. Of duplicates it is the last, as in PHP, JavaScript and Python.
    pub fn get(self, key: &str) -> Option<Value<'a>> {
        self.members().filter(|(name, _)| name.is(key)).last().map(|(_, value)| value)
    }

    pub fn str_at(self, key: &str) -> Option<Cow<'a, str>> {
        self.get(key)?.as_str()
    }

    /// The text of every key, string and number within the value.
    pub fn scalars(self) -> impl Iterator<Item = Cow<'a, str>> {
        let text = |value: Value<'a>| {
            value.as_str().or_else(|| (value.kind() == Kind::Number).then(|| String::from_utf8_lossy(value.raw())))
        };
        (self.at..self.node().after as usize).filter_map(move |at| text(Value { at, ..self }))
    }

    /// A digest that no change of escapes, member order or white space alters.
    pub fn digest(self) -> blake3::Hash {
        let mut canonical = Vec::with_capacity(self.raw().len());
        self.write_canonical(&mut canonical);
        blake3::hash(&canonical)
    }

    fn write_canonical(self, out: &mut Vec<u8>) {
        let children: Vec<Value> = match self.kind() {
            Kind::Array => self.elements().collect(),
            Kind::Object => {
                let mut members: Vec<_> = self.members().collect();
                members.sort_by_cached_key(|(key, _)| key.as_str());
                members.into_iter().flat_map(<[Value; 2]>::from).collect()
            }
            Kind::String => return string::quote(&self.as_str().unwrap_or_default(), out),
            _ => return out.extend(self.raw()),
        };
        out.extend(self.raw().first());
        for child in children {
            child.write_canonical(out);
            out.push(b',');
        }
        out.extend(self.raw().last());
    }
}

impl fmt::Debug for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(self.raw()))
    }
}

/// What stands between a value's quotes or brackets.
fn inside(raw: &[u8]) -> &[u8] {
    match raw {
        [_, inside @ .., _] => inside,
        _ => &[],
    }
}

/// Appends JSON without its line breaks. In valid JSON they can only be white space.
pub fn push_on_one_line(mut json: &[u8], out: &mut Vec<u8>) {
    while let Some((line, rest)) = memchr::memchr2(b'\n', b'\r', json).and_then(|at| json.split_at_checked(at)) {
        out.extend_from_slice(line);
        json = rest.trim_ascii_start();
    }
    out.extend_from_slice(json);
}

#[cfg(test)]
mod tests;
