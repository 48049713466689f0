//! Secrets in text that follow their name: `.env` and wp-config lines, headers, query strings,
//! connection strings, PHP-serialized options, XML, and JSON that is quoted in prose.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::lookahead::Lookahead;
use super::names::{self, KeySensitivity};
use super::{MASKED, masked};
use crate::text::{Replacement, regex};

/// How a name is joined to its value. The group that matches says which syntax it is.
static SEPARATOR: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r#"(?x) ^(?:
          (?<serialized> \\*"; s:(?<length>[0-9]{1,7}): \\*" )
        | (?<argument> \\*["'] \x20*,\x20* ) \\*["']
        | (?<field> \\*["'] \x20+ (?:value|content) = )
        | (?<element> > )
        | (?<encoded> (?i:%5D)? %3[Dd] )
        | (?: \\*["'] | (?i:%5D) )? \]? [\x20\t]* (?: (?<equals> => | := | = ) | (?<colon> : ) ) [\x20\t]*
        | (?<prose> \x20 (?:is|was) :? \x20 )
        | (?<option> \x20 )
        )"#,
    )
});

pub fn find(text: &str, findings: &mut Vec<Replacement>) {
    static STEM: LazyLock<Regex> = LazyLock::new(|| regex(&format!("{}[A-Za-z0-9_.-]*", names::stem())));
    let mut lookahead = Lookahead::new(text);
    let mut searched = 0;
    while let Some(stem) = STEM.find_at(text, searched) {
        let before = text.get(searched..stem.start()).unwrap_or_default();
        let start = searched + before.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || "_.-".contains(c)).len();
        let finding = value_of(text, start..stem.end(), &mut lookahead);
        searched = finding.as_ref().map_or(stem.end(), |finding| finding.0.end);
        findings.extend(finding);
    }
}

/// Many names can share one stretch of text as their value, so only `lookahead` may read far ahead. The
/// exceptions are a value that gets masked, and one that can follow only one name: a line or an element.
fn value_of(text: &str, name: Range<usize>, lookahead: &mut Lookahead) -> Option<Replacement> {
    let (before, word, after) = (text.get(..name.start)?, text.get(name.clone())?, text.get(name.end..)?);
    let separator = SEPARATOR.captures(after)?;
    let is = |syntax| separator.name(syntax).is_some();
    let sensitivity = KeySensitivity::of(word).max(with_previous_word(before, word));
    if sensitivity == KeySensitivity::Ordinary {
        return None;
    }
    let start = name.end + separator.name("argument").unwrap_or(separator.get_match()).end();
    let rest = text.get(start..)?;

    if let Some(length) = separator.name("length") {
        // PHP counts the bytes, so the count must change with the value.
        let value = rest.get(..length.as_str().parse().ok()?).unwrap_or(rest);
        let replacement = format!("{}{}{MASKED}", MASKED.len(), after.get(length.end()..separator.get_match().end())?);
        let span = name.end + length.start()..start + value.len();
        let masks = lookahead.masks(sensitivity, start..span.end)?;
        return masks.then(|| (span, replacement.into()));
    }
    let starts_line = before.trim_end_matches([' ', '\t', '>', '<', '-']).chars().last().is_none_or(|c| c == '\n');
    let is_header = ["authorization", "cookie"].iter().any(|header| word.to_ascii_lowercase().ends_with(header));
    let is_call = || before.trim_end_matches(['\\', '"', '\'', ' ']).ends_with(['(', '[']);
    let span = if (is("argument") && !is_call()) || (is("option") && !word.starts_with("--")) {
        return None;
    } else if is("element") {
        before.ends_with('<').then(|| start..start + up_to(rest, &['<']))?
    } else if is("encoded") {
        lookahead.encoded(start)?
    } else if let Some(quoted) = lookahead.quoted(start) {
        quoted
    } else if starts_line && (is("colon") || (is("equals") && !rest.lines().next()?.contains(['&', ';']))) {
        start..start + up_to(rest, &['\r', '\n'])
    } else if is("colon") && is_header {
        lookahead.inline_header(start)?
    } else {
        lookahead.word(start)?
    };
    let value = text.get(span.clone())?;
    let is_bare = span.start == start;
    let is_code = is_bare && (["true", "false", "null"].contains(&value) || value.starts_with(['{', '[', '=']));
    if is_code || !lookahead.masks(sensitivity, span.clone())? {
        return None;
    }
    // These two read the value, so they come last. They spare only a line, a short word or a number.
    let is_prose =
        is_bare && (is("prose") || (is("colon") && !is_header)) && reads_as_prose(value, starts_line && is("colon"));
    let is_count = sensitivity == KeySensitivity::SecretText && value.parse::<f64>().is_ok();
    (!is_prose && !is_count).then(|| masked(span))
}

/// "API key" is one name, although it has a space in it.
fn with_previous_word(before: &str, word: &str) -> KeySensitivity {
    let previous = before.strip_suffix(' ').and_then(|before| before.rsplit(|c: char| !c.is_ascii_alphabetic()).next());
    previous.map_or(KeySensitivity::Ordinary, |previous| KeySensitivity::of(&format!("{previous} {word}")))
}

fn up_to(text: &str, ends: &[char]) -> usize {
    text.find(ends).unwrap_or(text.len())
}

/// "Password: must be long", "the token is expired". One word alone after a label is a value.
fn reads_as_prose(value: &str, follows_label: bool) -> bool {
    let is_word = |word: &str| {
        let word = word.trim_end_matches([',', '.', '!', '?', ':']);
        word.len() <= 16
            && word.chars().next().is_none_or(char::is_alphabetic)
            && word.chars().skip(1).all(char::is_lowercase)
    };
    let mut words = value.split_whitespace();
    words.next().is_none_or(is_word) && words.next().map_or(!follows_label, is_word)
}
