//! Masking a JSON text, and cutting it to length.

use super::Masker;
use crate::json::{self, Kind, Value, string};

/// The least room in which a part of a value is still worth showing.
const MIN_SHARE: usize = 256;

impl Masker {
    /// Appends a masked JSON text on one line. One longer than `limit` becomes a string of its start.
    pub fn excerpt(&self, json: &[u8], limit: usize, out: &mut Vec<u8>) {
        // A secret that the cut would halve must be seen whole to be recognized.
        let margin = self.known.longest().max(512);
        let window = json.get(..limit + margin).unwrap_or(json);
        let masked = self.json(window);
        let masked = masked.as_ref().map_or(window, String::as_bytes);
        let is_whole = window.len() == json.len();
        if is_whole && masked.len() <= limit {
            return json::push_on_one_line(masked, out);
        }
        let kept = limit.min(masked.len().saturating_sub(if is_whole { 0 } else { margin }));
        let start = masked.get(..kept).unwrap_or_default();
        let start = simdutf8::compat::from_utf8(start).unwrap_or_else(|cut| {
            simdutf8::basic::from_utf8(start.get(..cut.valid_up_to()).unwrap_or_default()).unwrap_or_default()
        });
        string::quote(start, out);
    }

    /// Like [`Self::excerpt`], but what is too long is cut on its own, so that the values beside it stay.
    pub fn abridge(&self, value: Value<'_>, limit: usize, out: &mut Vec<u8>) {
        let mut cut = Vec::new();
        let json = if value.raw().len() <= limit {
            value.raw()
        } else {
            self.fit(value, limit, &mut cut);
            &cut
        };
        json::push_on_one_line(self.json(json).as_ref().map_or(json, String::as_bytes), out);
    }

    fn fit(&self, value: Value<'_>, room: usize, out: &mut Vec<u8>) {
        if value.raw().len() <= room.max(MIN_SHARE) {
            return out.extend_from_slice(value.raw());
        }
        let parts: Vec<_> = match value.kind() {
            Kind::Object => value.members().map(|(key, value)| (key.raw(), value)).collect(),
            _ => value.elements().map(|element| (&[][..], element)).collect(),
        };
        if parts.is_empty() {
            return self.start_of(value, room, out);
        }
        let overhead: usize = parts.iter().map(|(key, _)| key.len() + 2).sum();
        let fair = fair_share(parts.iter().map(|(_, part)| part.raw().len()).collect(), room.saturating_sub(overhead));
        // Where there are too many for each to have a share, the first ones stay.
        let (share, end) = if fair < MIN_SHARE { (room / 8, out.len() + room - room / 8) } else { (fair, usize::MAX) };
        out.extend(value.raw().first());
        for (index, (key, part)) in parts.iter().enumerate() {
            out.extend((index > 0).then_some(b','));
            if out.len().saturating_add(key.len()) > end {
                string::quote(&format!("… [{} more]", parts.len() - index), out);
                out.extend_from_slice(if value.is_object() { b":null" } else { b"" });
                break;
            }
            out.extend_from_slice(key);
            out.extend(value.is_object().then_some(b':'));
            self.fit(*part, share, out);
        }
        out.extend(value.raw().last());
    }

    /// A string of the start of a long text or number.
    fn start_of(&self, value: Value<'_>, room: usize, out: &mut Vec<u8>) {
        let mut excerpt = Vec::new();
        self.excerpt(value.raw(), room, &mut excerpt);
        let excerpt = String::from_utf8_lossy(&excerpt);
        // The excerpt is a string of the JSON's start, quote and escapes included.
        let json = json::text_of_token(&excerpt);
        string::quote(&format!("{}… [cut from {} bytes]", json::text_of_token(&json), value.raw().len()), out);
    }
}

/// The most that any part may take, where the short ones stay whole and the long ones share what is left.
fn fair_share(mut sizes: Vec<usize>, mut room: usize) -> usize {
    sizes.sort_unstable();
    for (size, left) in sizes.iter().zip((1..=sizes.len()).rev()) {
        if *size > room / left {
            return room / left;
        }
        room -= size;
    }
    usize::MAX
}
