//! Our own configured secrets, in the encodings that a site may echo them in.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::OnceLock;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::needles::Needles;

const URL_RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

#[derive(Default)]
pub struct KnownSecrets {
    values: Vec<String>,
    /// Built on first use, so that a site that is never called costs nothing.
    needles: OnceLock<Option<Needles>>,
}

impl KnownSecrets {
    /// Values shorter than `shortest` are left out: they would match ordinary words.
    pub fn new(values: impl IntoIterator<Item = impl Into<String>>, shortest: usize) -> Self {
        let mut values: Vec<String> = values.into_iter().map(Into::into).collect();
        values.retain(|value| value.chars().count() >= shortest);
        values.sort_unstable();
        values.dedup();
        Self { values, needles: OnceLock::new() }
    }

    fn needles(&self) -> Option<&Needles> {
        self.needles.get_or_init(|| Needles::new(self.values.iter().flat_map(|value| encodings(value)))).as_ref()
    }

    pub(super) fn longest(&self) -> usize {
        self.needles().map_or(0, |needles| needles.longest)
    }

    pub(super) fn is_in(&self, raw: &[u8]) -> bool {
        self.needles().is_some_and(|needles| needles.find(raw).next().is_some())
    }

    pub(super) fn spans(&self, text: &str) -> impl Iterator<Item = Range<usize>> {
        self.needles().into_iter().flat_map(|needles| needles.find(text.as_bytes()))
    }
}

impl std::fmt::Debug for KnownSecrets {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} secrets", self.values.len())
    }
}

fn encodings(value: &str) -> BTreeSet<String> {
    let in_url = utf8_percent_encode(value, URL_RESERVED).to_string();
    let in_html = value.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;");
    let plain = [
        value.to_owned(),
        // WordPress takes an Application Password with or without its spaces.
        value.replace(' ', ""),
        in_url.replace("%20", "+"),
        in_url,
        in_html,
        STANDARD_NO_PAD.encode(value),
        URL_SAFE_NO_PAD.encode(value),
    ];
    let is_escapable = |form: &&String| form.contains(|c: char| !c.is_ascii() || c < ' ' || "\"\\/<>&".contains(c));
    let mut forms = BTreeSet::from(plain);
    // Replies hold their data twice: as JSON, and as JSON in a string.
    for _ in 0..2 {
        forms.extend(forms.iter().filter(is_escapable).flat_map(|form| json_spellings(form)).collect::<Vec<_>>());
    }
    forms
}

/// As JavaScript, Python, PHP and Go write a string.
fn json_spellings(text: &str) -> [String; 5] {
    let quoted = serde_json::Value::from(text).to_string();
    let minimal = quoted.get(1..quoted.len() - 1).unwrap_or_default();
    let escaping = |is_escaped: fn(char) -> bool| -> String {
        let spell = |c: char| match is_escaped(c) {
            true => c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
            false => c.to_string(),
        };
        minimal.chars().map(spell).collect()
    };
    let ascii = escaping(|c| !c.is_ascii());
    [minimal.to_owned(), minimal.replace('/', "\\/"), ascii.replace('/', "\\/"), ascii, escaping(|c| "<>&".contains(c))]
}
