//! A record in the making.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::io::Write;

use jiff::Timestamp;

use super::event::Event;
use super::line::{self, FORMAT, PersonDigest, SALT_LEN, to_hex};
use crate::json::string;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RequestId([u8; 24]);

impl RequestId {
    pub fn random() -> Self {
        Self(to_hex(&rand::random::<[u8; 12]>()))
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default()
    }
}

impl std::fmt::Debug for RequestId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.as_str())
    }
}

/// Whatever goes in here has been masked by whoever knows what it is.
#[derive(Debug)]
pub struct Entry {
    pub(super) time: Timestamp,
    pub(super) event: Event,
    /// The members of the head after `event`, then the payload, each with a comma before it.
    text: Vec<u8>,
    payload_from: Option<usize>,
    value_from: usize,
    /// The members that the payload starts with, after its salt.
    erasable: Vec<u8>,
    /// Set on an intent and on the record that ends it.
    pub(super) write: Option<RequestId>,
}

impl Entry {
    pub fn new(event: Event) -> Self {
        Self {
            time: Timestamp::now(),
            event,
            text: Vec::with_capacity(1024),
            payload_from: None,
            value_from: usize::MAX,
            erasable: Vec::new(),
            write: None,
        }
    }

    /// What an operator did. `detail` is a sentence, already masked.
    pub fn command(operator: &str, site: Option<&str>, command: &str, detail: &str) -> Self {
        let mut entry = Self::new(Event::Command);
        entry.text("subject", operator).text("site", site).text("command", command).detail(detail);
        entry
    }

    /// Pairs an intent with its ending, so that a crash between the two can be found.
    pub fn of_write(&mut self, id: RequestId) -> &mut Self {
        self.write = Some(id);
        self
    }

    fn key(&mut self, key: &str) -> &mut Vec<u8> {
        for part in [",\"", key, "\":"] {
            self.text.extend_from_slice(part.as_bytes());
        }
        &mut self.text
    }

    pub fn text<'a>(&mut self, key: &str, value: impl Into<Option<&'a str>>) -> &mut Self {
        match value.into() {
            Some(value) => string::quote(value, self.key(key)),
            None => self.key(key).extend_from_slice(b"null"),
        }
        self
    }

    /// The first `N` hex digits of these bytes.
    pub fn hex<const N: usize>(&mut self, key: &str, bytes: &[u8]) -> &mut Self {
        self.text(key, str::from_utf8(&to_hex::<N>(bytes)).ok())
    }

    pub fn value(&mut self, key: &str, value: impl serde::Serialize) -> &mut Self {
        // Writing to a vector cannot fail.
        let _ = serde_json::to_writer(self.key(key), &value);
        self
    }

    /// A URI, or a name that a client has made up, may hold anything, and so must be erasable.
    pub fn tool(&mut self, name: &str) -> &mut Self {
        match name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-./".contains(&byte)) {
            true => self.text("tool", name),
            false => self.erasable_text("tool", name),
        }
    }

    /// A sentence that quotes someone, and so must be erasable. It comes after the tool.
    pub fn detail(&mut self, sentence: &str) -> &mut Self {
        self.erasable_text("detail", sentence)
    }

    fn erasable_text(&mut self, key: &str, text: &str) -> &mut Self {
        self.erasable.extend_from_slice(format!(",\"{key}\":").as_bytes());
        string::quote(text, &mut self.erasable);
        self
    }

    pub fn people(&mut self, people: &BTreeSet<PersonDigest>) {
        self.erasable.splice(..0, line::people_member(people.iter()));
    }

    /// Starts a member of the payload. Nothing can be added to the head after it.
    pub fn payload(&mut self, key: &str) -> &mut Vec<u8> {
        if self.payload_from.is_none() {
            self.payload_from = Some(self.text.len());
            self.text.extend_from_slice(&line::salt_member());
        }
        self.value_from = self.key(key).len();
        &mut self.text
    }

    /// The value of the payload's member that was started last.
    pub fn last_payload(&self) -> &[u8] {
        self.text.get(self.value_from..).unwrap_or_default()
    }

    /// About how long its line will be.
    pub(super) fn line_len(&self) -> usize {
        self.text.len() + self.erasable.len() + 200
    }

    pub(super) fn size(&self) -> usize {
        self.text.capacity() + self.erasable.capacity()
    }

    /// Appends the entry as a line of the chain, and returns its hash.
    pub(super) fn write_line(
        &self,
        seq: u64,
        node: &[u8],
        chain: impl FnOnce(&[u8]) -> blake3::Hash,
        out: &mut Vec<u8>,
    ) -> blake3::Hash {
        let start = out.len();
        let (head, payload) = self.text.split_at(self.payload_from.unwrap_or(self.text.len()));
        let payload: &[u8] = &match payload.get(SALT_LEN..) {
            _ if self.erasable.is_empty() => Cow::Borrowed(payload),
            rest => [&line::salt_member(), &*self.erasable, rest.unwrap_or_default()].concat().into(),
        };
        let _ = write!(out, "{{\"v\":{},\"seq\":{seq},\"time\":\"{:.3}\",\"node\":", FORMAT, self.time);
        for part in [node, b",\"event\":\"", self.event.as_str().as_bytes(), b"\"", head] {
            out.extend_from_slice(part);
        }
        if !payload.is_empty() {
            for part in [line::DIGEST, &line::payload_digest(payload), b"\""] {
                out.extend_from_slice(part);
            }
        }
        let hash = chain(out.get(start..).unwrap_or_default());
        for part in [line::HASH, &to_hex::<64>(hash.as_bytes()), b"\"", payload, b"}\n"] {
            out.extend_from_slice(part);
        }
        hash
    }
}
