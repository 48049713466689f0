//! Putting placeholders where a site has written people's details.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64;
use regex::Regex;

use super::contacts::{addresses, decoded, phones};
use super::keys::PersonalKeys;
use super::leaves::{Layer, Leaf, Role, for_each_leaf};
use super::placeholder::{Placeholders, has_placeholder};
use crate::mask::MASKED;
use crate::text::{Replacement, regex, replace, stands_alone};

/// JSON that is nested in strings more often than this is hidden whole.
const MAX_NESTING: usize = 8;
/// The lengths of the values that are also looked for elsewhere. Shorter ones are codes such as `US` and `M`.
const REPEATABLE_LEN: std::ops::RangeInclusive<usize> = 3..=1024;
/// Shorter numbers are ids and counts too.
const MIN_REPEATABLE_DIGITS: usize = 5;

/// A part of a text, for whoever decides what takes its place.
enum Piece<'a> {
    Value(&'a str),
    Number(&'a str),
    Key(&'a str),
    Prose(&'a str),
}

/// Hides the details in all that one call shows its client.
#[derive(Clone)]
pub struct Hider<'a> {
    placeholders: Placeholders<'a>,
    keys: &'a PersonalKeys,
    known: BTreeSet<String>,
}

impl<'a> Hider<'a> {
    pub fn new(placeholders: Placeholders<'a>, keys: &'a PersonalKeys) -> Self {
        Self { placeholders, keys, known: BTreeSet::new() }
    }

    /// Notes the details in a call's arguments or target, which a site or a refusal may repeat.
    pub fn learn(&mut self, data: &[u8]) {
        self.learn_from(&String::from_utf8_lossy(data), Layer::Data, true);
    }

    fn learn_from(&mut self, json: &str, layer: Layer, with_contacts: bool) {
        let note = |piece: Piece<'_>| {
            let values: Vec<&str> = match piece {
                Piece::Value(value) | Piece::Number(value) => vec![value.trim()],
                Piece::Prose(text) if with_contacts => {
                    addresses(text).chain(phones(text)).filter_map(|span| text.get(span)).collect()
                }
                Piece::Prose(_) | Piece::Key(_) => return None,
            };
            self.known.extend(values.into_iter().filter(|value| is_repeatable(value)).map(Into::into));
            None
        };
        Walk { keys: self.keys, change: note }.json(json, layer, 0);
    }

    /// Hides within a result, an error or a notification. `None` if there was nothing to hide.
    pub fn message(mut self, json: &[u8]) -> Option<String> {
        let json = &String::from_utf8_lossy(json);
        self.learn_from(json, Layer::Message, false);
        let repeats = self.repeats();
        let hide = |piece: Piece<'_>| match piece {
            Piece::Value(value) => Some(self.placeholders.of_text(value)),
            Piece::Number(number) => Some(self.placeholders.of_number(number)),
            Piece::Key(key) => replace(key, self.contacts(key).collect()),
            Piece::Prose(text) => replace(text, self.repeated(text, &repeats).chain(self.contacts(text)).collect()),
        };
        Walk { keys: self.keys, change: hide }.json(json, Layer::Message, 0).0
    }

    /// Hides within a site's words.
    pub fn text(self, text: &str) -> Cow<'_, str> {
        let hidden = self.message(&crate::json::to_bytes(&text));
        hidden.map_or(text.into(), |json| crate::json::text_of_token(&json).into_owned().into())
    }

    /// Hides only what has been learnt, within words that are not a site's.
    pub fn repeats_in<'t>(&self, text: &'t str) -> Cow<'t, str> {
        replace(text, self.repeated(text, &self.repeats()).collect()).map_or(text.into(), Cow::Owned)
    }

    #[expect(clippy::expect_used, reason = "it fails only for billions of bytes, which no reply may have")]
    fn repeats(&self) -> AhoCorasick {
        AhoCorasick::builder().ascii_case_insensitive(true).build(&self.known).expect("few enough values")
    }

    fn repeated(&self, text: &str, repeats: &AhoCorasick) -> impl Iterator<Item = Replacement> {
        let mut found: Vec<_> = Vec::new();
        for span in repeats.find_overlapping_iter(text).map(|one| one.range()).filter(|span| stands_alone(text, span)) {
            // They come in the order of their ends, so one that holds others replaces them.
            while found.pop_if(|last: &mut std::ops::Range<usize>| span.start <= last.start).is_some() {}
            if found.last().is_none_or(|last| last.end < span.end) {
                found.push(span);
            }
        }
        found.into_iter().filter_map(|span| Some((span.clone(), self.placeholders.of_text(text.get(span)?).into())))
    }

    fn contacts(&self, text: &str) -> impl Iterator<Item = Replacement> {
        let found = addresses(text).chain(phones(text)).filter_map(|span| Some((span.clone(), text.get(span)?)));
        found
            .filter(|(_, contact)| !has_placeholder(contact))
            .map(|(span, contact)| (span, self.placeholders.of_text(&decoded(contact)).into()))
    }
}

fn is_repeatable(value: &str) -> bool {
    let is_short_number = value.len() < MIN_REPEATABLE_DIGITS && !value.contains(char::is_alphabetic);
    let is_short_name = matches!(value.as_bytes(), [b'A'..=b'Z', b'a'..=b'z']);
    (REPEATABLE_LEN.contains(&value.len()) || is_short_name) && !is_short_number && !has_placeholder(value)
}

/// Takes a text apart into pieces, through any JSON within it, and puts it together with their changes.
struct Walk<'a, F> {
    keys: &'a PersonalKeys,
    change: F,
}

impl<F: FnMut(Piece<'_>) -> Option<String>> Walk<'_, F> {
    /// Changes the value that `text` starts with, and says how long that was.
    fn json(&mut self, text: &str, layer: Layer, nesting: usize) -> (Option<String>, usize) {
        let mut changes = Vec::new();
        let length = for_each_leaf(text, self.keys, layer, |leaf| {
            let quoted = self.leaf(&leaf, nesting).map(|changed| serde_json::Value::from(changed).to_string());
            changes.extend(quoted.map(|quoted| (leaf.span, quoted.into())));
        });
        (text.get(..length).and_then(|value| replace(value, changes)), length)
    }

    fn leaf(&mut self, Leaf { role, text, is_number, .. }: &Leaf<'_>, nesting: usize) -> Option<String> {
        match role {
            _ if text.trim().is_empty() || *text == MASKED => None,
            Role::Personal | Role::Phone if *is_number => (self.change)(Piece::Number(text)),
            Role::Personal | Role::Phone => (self.change)(Piece::Value(text)),
            Role::Key => (self.change)(Piece::Key(text)),
            Role::Blob => {
                let file = String::from_utf8(BASE64.decode(text).ok()?).ok()?;
                self.text(&file, nesting).map(|changed| BASE64.encode(changed))
            }
            Role::Other if *is_number => None,
            Role::Other => self.text(text, nesting),
        }
    }

    fn text(&mut self, text: &str, nesting: usize) -> Option<String> {
        static JSON_START: LazyLock<Regex> = LazyLock::new(|| regex(r#"(?-u)^"[{\["\\]|[{\[]\s*["{\[]"#));
        if nesting >= MAX_NESTING {
            return (self.change)(Piece::Value(text));
        }
        let (mut changes, mut done) = (Vec::new(), 0);
        while done < text.len() {
            let start = JSON_START.find_at(text, done).map_or(text.len(), |found| found.start());
            let (changed, length) = self.json(text.get(start..)?, Layer::Data, nesting + 1);
            changes.extend(self.prose(text.get(done..start)?).map(|changed| (done..start, changed.into())));
            changes.extend(changed.map(|changed| (start..start + length, changed.into())));
            // A string that is none after all is prose, from its quote on.
            done = if length == 0 && start < text.len() { start + 1 } else { start + length };
        }
        replace(text, changes)
    }

    /// A line such as `- **Last name:** Lovelace` counts as a member.
    fn prose(&mut self, text: &str) -> Option<String> {
        let (mut changes, mut done, mut line_end) = (Vec::new(), 0, 0);
        for line in text.split_inclusive('\n').filter(|_| !self.keys.is_empty()) {
            line_end += line.len();
            let Some((label, rest)) = line.split_once(':').filter(|(_, rest)| rest.starts_with([' ', '*'])) else {
                continue;
            };
            let (label, rest) = (label.trim_matches([' ', '\t', '-', '*']), rest.trim_start_matches([' ', '*']));
            let (value, start) = (rest.trim_end(), line_end - rest.len());
            if !value.is_empty() && value != MASKED && self.keys.includes(&[label.replace(' ', "_")]) {
                let end = start + value.len();
                changes
                    .extend((self.change)(Piece::Prose(text.get(done..start)?)).map(|new| (done..start, new.into())));
                changes.extend((self.change)(Piece::Value(value)).map(|new| (start..end, new.into())));
                done = end;
            }
        }
        changes.extend((self.change)(Piece::Prose(text.get(done..)?)).map(|new| (done..text.len(), new.into())));
        replace(text, changes)
    }
}
