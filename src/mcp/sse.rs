//! Server-sent events: reading them from any chunking, and writing them.

use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};

use crate::json::{self, Rope};

pub const KEEP_ALIVE: &[u8] = b":\n\n";

/// Frames one JSON-RPC message.
pub fn message(message: &Rope) -> Rope {
    let mut out = Rope::new();
    out.push("event: message\ndata: ");
    if message.slices().all(|slice| memchr::memchr2(b'\n', b'\r', slice).is_none()) {
        out.append(message);
    } else {
        let mut line = Vec::with_capacity(message.size());
        message.slices().for_each(|slice| json::push_on_one_line(slice, &mut line));
        out.share(&line.into());
    }
    out.push("\n\n");
    out
}

#[derive(Debug, PartialEq, Eq)]
pub struct Event {
    /// Empty unless the event names its type.
    pub kind: Bytes,
    pub data: Bytes,
}

#[derive(Debug, Default)]
pub struct Decoder {
    unread: BytesMut,
    /// How much of `unread` is known to hold no line end.
    searched: usize,
    after_carriage_return: bool,
    kind: Bytes,
    data: Option<BytesMut>,
    pub last_id: Option<Bytes>,
    pub retry: Option<Duration>,
}

impl Decoder {
    pub fn push(&mut self, chunk: &[u8]) {
        self.unread.extend_from_slice(chunk);
    }

    /// Ends an event whose stream closed without the final blank line.
    pub fn close(&mut self) {
        self.push(b"\n\n");
    }

    /// The bytes that are held for the event in the making.
    pub fn held(&self) -> usize {
        self.unread.len() + self.data.as_ref().map_or(0, BytesMut::len)
    }

    pub fn next_event(&mut self) -> Option<Event> {
        loop {
            let line = self.next_line()?;
            if !line.is_empty() {
                self.read_field(line);
                continue;
            }
            let kind = std::mem::take(&mut self.kind);
            if let Some(data) = self.data.take().filter(|data| !data.is_empty()) {
                return Some(Event { kind, data: data.freeze() });
            }
        }
    }

    fn next_line(&mut self) -> Option<BytesMut> {
        // A CR ends its line at once, so that no event waits for an LF that may never come.
        if !self.unread.is_empty() && std::mem::take(&mut self.after_carriage_return) && self.unread.starts_with(b"\n")
        {
            self.unread.advance(1);
        }
        let Some(end) = memchr::memchr2(b'\n', b'\r', self.unread.get(self.searched..)?) else {
            self.searched = self.unread.len();
            return None;
        };
        let line = self.unread.split_to(std::mem::take(&mut self.searched) + end);
        self.after_carriage_return = self.unread.get_u8() == b'\r';
        Some(line)
    }

    fn read_field(&mut self, mut value: BytesMut) {
        let name = value.split_to(memchr::memchr(b':', &value).unwrap_or(value.len()));
        value.advance(if value.starts_with(b": ") { 2 } else { value.len().min(1) });
        match (name.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&name), &mut self.data) {
            (b"data", None) => self.data = Some(value),
            (b"data", Some(data)) => {
                data.extend_from_slice(b"\n");
                data.extend_from_slice(&value);
            }
            (b"event", _) => self.kind = Bytes::copy_from_slice(&value),
            (b"id", _) => self.last_id = Some(Bytes::copy_from_slice(&value)),
            (b"retry", _) => self.retry = String::from_utf8_lossy(&value).parse().ok().map(Duration::from_millis),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn a_pretty_printed_message_stays_one_event() {
        let framed = message(&Bytes::from("{\r\n  \"a\": \"x y\"\n}").into());
        assert_eq!(framed.into_bytes(), "event: message\ndata: {\"a\": \"x y\"}\n\n");
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn events_survive_any_line_ends_and_chunking(
            events in prop::collection::vec(prop::collection::vec("[a-z:{}]{1,9}", 1..3), 1..5),
            end in prop::sample::select(vec!["\n", "\r", "\r\n"]),
            size in 1..20usize,
        ) {
            let event = |lines: &Vec<String>| lines.iter().map(|line| format!("data: {line}{end}")).collect::<String>();
            let stream: String = events.iter().map(|lines| format!("{}: note{end}id: 7{end}{end}", event(lines))).collect();
            let mut decoder = Decoder::default();
            let mut read = Vec::new();
            for chunk in format!("\u{feff}{stream}").as_bytes().chunks(size) {
                decoder.push(chunk);
                read.extend(std::iter::from_fn(|| decoder.next_event()).map(|event| event.data));
            }
            prop_assert_eq!(read, events.iter().map(|lines| lines.join("\n")).collect::<Vec<_>>());
            prop_assert_eq!(decoder.last_id.unwrap(), "7");
        }
    }
}
