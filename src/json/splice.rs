//! Building JSON from slices of other JSON.

use bytes::{Bytes, BytesMut};
use smallvec::SmallVec;

use super::{Json, Kind, Value, string};

/// Bytes in pieces. Large slices are shared with their source, and small ones are copied together.
#[derive(Clone, Debug, Default)]
pub struct Rope {
    pieces: Vec<Bytes>,
    tail: Vec<u8>,
}

impl Rope {
    /// Below this, a copy costs less than one more piece to write.
    const SHARE_FROM: usize = 4096;

    pub fn new() -> Self {
        Self { pieces: Vec::new(), tail: Vec::with_capacity(768) }
    }

    pub fn push(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.tail.extend_from_slice(bytes.as_ref());
        self
    }

    pub fn quote(&mut self, text: &str) -> &mut Self {
        string::quote(text, &mut self.tail);
        self
    }

    pub fn number(&mut self, number: impl itoa::Integer) -> &mut Self {
        self.push(itoa::Buffer::new().format(number))
    }

    pub fn share(&mut self, bytes: &Bytes) -> &mut Self {
        if bytes.len() < Self::SHARE_FROM {
            return self.push(bytes);
        }
        if !self.tail.is_empty() {
            self.pieces.push(std::mem::take(&mut self.tail).into());
        }
        self.pieces.push(bytes.clone());
        self
    }

    pub fn value(&mut self, value: Value<'_>) -> &mut Self {
        if value.raw().len() < Self::SHARE_FROM { self.push(value.raw()) } else { self.share(&value.bytes()) }
    }

    pub fn append(&mut self, other: &Self) -> &mut Self {
        for piece in &other.pieces {
            self.share(piece);
        }
        self.push(&other.tail)
    }

    /// Starts a member of the object that is being written, with a comma where one is due.
    pub fn key(&mut self, key: &'static str) -> &mut Self {
        self.comma().push("\"").push(key).push("\":")
    }

    /// Separates what follows from any earlier member or element.
    pub fn comma(&mut self) -> &mut Self {
        if matches!(self.tail.last(), Some(b'{' | b'[')) { self } else { self.push(",") }
    }

    pub fn size(&self) -> usize {
        self.pieces.iter().map(Bytes::len).sum::<usize>() + self.tail.len()
    }

    /// Removes the first piece.
    pub fn pop_front(&mut self) -> Option<Bytes> {
        if self.pieces.is_empty() {
            (!self.tail.is_empty()).then(|| std::mem::take(&mut self.tail).into())
        } else {
            Some(self.pieces.remove(0))
        }
    }

    pub fn slices(&self) -> impl Iterator<Item = &[u8]> {
        self.pieces.iter().map(|piece| &**piece).chain([&*self.tail])
    }

    pub fn into_bytes(self) -> Bytes {
        if self.pieces.is_empty() {
            return self.tail.into();
        }
        let mut whole = BytesMut::with_capacity(self.size());
        self.slices().for_each(|slice| whole.extend_from_slice(slice));
        whole.freeze()
    }
}

impl From<Bytes> for Rope {
    fn from(bytes: Bytes) -> Self {
        Self { pieces: if bytes.is_empty() { Vec::new() } else { vec![bytes] }, tail: Vec::new() }
    }
}

/// A change to one member of an object.
#[derive(Clone, Debug)]
pub enum Edit {
    Set(Bytes),
    Remove,
    /// Adds the elements or members of this array or object at the end. It takes the place of a
    /// member that is missing or of another kind.
    Extend(Bytes),
}

/// An object with changes that are applied as it is written.
#[derive(Clone, Debug)]
pub struct Patched {
    base: Json,
    edits: SmallVec<[(&'static str, Edit); 4]>,
}

impl Patched {
    pub fn new(base: Json) -> Self {
        Self { base, edits: SmallVec::new() }
    }

    /// The object without its changes.
    pub fn base(&self) -> &Json {
        &self.base
    }

    /// Changes a member. Extensions add up; any other edit replaces an earlier one.
    pub fn edit(&mut self, key: &'static str, edit: Edit) -> &mut Self {
        let Some((_, earlier)) = self.edits.iter_mut().find(|(edited, _)| *edited == key) else {
            self.edits.push((key, edit));
            return self;
        };
        match (earlier, edit) {
            (Edit::Set(first) | Edit::Extend(first), Edit::Extend(second)) => {
                let mut both = Rope::new();
                extend(first, &second, &mut both);
                *first = both.into_bytes();
            }
            (earlier, edit) => *earlier = edit,
        }
        self
    }

    pub fn is_edited(&self, key: &str) -> bool {
        self.edits.iter().any(|(edited, _)| *edited == key)
    }

    pub fn set(&mut self, key: &'static str, value: impl Into<Bytes>) -> &mut Self {
        self.edit(key, Edit::Set(value.into()))
    }

    pub fn write(&self, out: &mut Rope) {
        out.push("{");
        let mut applied = 0u64;
        for (key, value) in self.base.value().members() {
            let Some((index, (_, edit))) = self.edits.iter().enumerate().find(|(_, (name, _))| key.is(name)) else {
                out.comma().push(key.raw()).push(":").value(value);
                continue;
            };
            applied |= 1 << index;
            match edit {
                Edit::Remove => {}
                Edit::Set(new) => _ = out.comma().push(key.raw()).push(":").share(new),
                Edit::Extend(more) => extend(&value.bytes(), more, out.comma().push(key.raw()).push(":")),
            }
        }
        for (index, (key, edit)) in self.edits.iter().enumerate() {
            if let (0, Edit::Set(new) | Edit::Extend(new)) = (applied >> index & 1, edit) {
                out.key(key).share(new);
            }
        }
        out.push("}");
    }

    pub fn to_bytes(&self) -> Bytes {
        let mut out = Rope::new();
        self.write(&mut out);
        out.into_bytes()
    }
}

fn extend(container: &Bytes, more: &Bytes, out: &mut Rope) {
    if container.first() != more.first() || super::inside(container).trim_ascii_start().is_empty() {
        out.share(more);
    } else {
        out.share(&container.slice(..container.len() - 1)).push(",").share(&more.slice(1..));
    }
}

impl Value<'_> {
    /// The object with only the members that `keep` accepts. Any other value becomes `{}`.
    pub fn retain(self, keep: impl Fn(&str) -> bool) -> Bytes {
        self.retain_members(|key, _| key.as_str().is_some_and(|key| keep(&key)))
    }

    pub fn retain_members(self, keep: impl Fn(Self, Self) -> bool) -> Bytes {
        let mut out = Rope::new();
        out.push("{");
        for (key, value) in self.members().filter(|(key, value)| keep(*key, *value)) {
            out.comma().push(key.raw()).push(":").value(value);
        }
        out.push("}");
        out.into_bytes()
    }

    /// The array with `change` applied to each element. It drops an element by returning `None`.
    pub fn map_elements(self, mut change: impl FnMut(Self) -> Option<Bytes>) -> Bytes {
        if self.kind() != Kind::Array {
            return self.bytes();
        }
        let mut out = Rope::new();
        out.push("[");
        for element in self.elements().filter_map(&mut change) {
            out.comma().share(&element);
        }
        out.push("]");
        out.into_bytes()
    }

    /// The object with `change` applied to each member's value.
    pub fn map_values(self, change: impl Fn(Self) -> Bytes) -> Bytes {
        let mut out = Rope::new();
        out.push("{");
        for (key, value) in self.members() {
            out.comma().push(key.raw()).push(":").share(&change(value));
        }
        out.push("}");
        out.into_bytes()
    }

    /// The object with one member set, in its old place or at the end.
    pub fn with(self, name: &str, new: &Bytes) -> Bytes {
        let mut out = Rope::new();
        out.push("{");
        for (key, value) in self.members() {
            out.comma().push(key.raw()).push(":");
            if key.is(name) {
                out.share(new)
            } else {
                out.value(value)
            };
        }
        if self.get(name).is_none() {
            out.comma().quote(name).push(":").share(new);
        }
        out.push("}");
        out.into_bytes()
    }
}
