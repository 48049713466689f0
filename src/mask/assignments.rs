//! Secrets in text that follow their name: `.env` and wp-config lines, headers, query strings,
//! connection strings, PHP-serialized options, XML, and JSON that is quoted in prose.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::names::{self, KeySensitivity};
use super::{Finding, MASKED};
use crate::text::regex;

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

pub fn find(text: &str, findings: &mut Vec<Finding>) {
    static STEM: LazyLock<Regex> = LazyLock::new(|| regex(&format!("{}[A-Za-z0-9_.-]*", names::stem())));
    let mut searched = 0;
    while let Some(stem) = STEM.find_at(text, searched) {
        let before = text.get(searched..stem.start()).unwrap_or_default();
        let start = searched + before.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || "_.-".contains(c)).len();
        let finding = value_of(text, start..stem.end());
        searched = finding.as_ref().map_or(stem.end(), |finding| finding.span.end);
        findings.extend(finding);
    }
}

fn value_of(text: &str, name: Range<usize>) -> Option<Finding> {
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
        return sensitivity.masks(value).then(|| Finding { span, replacement: replacement.into() });
    }
    let starts_line = before.trim_end_matches([' ', '\t', '>', '<', '-']).chars().last().is_none_or(|c| c == '\n');
    let is_header = ["authorization", "cookie"].iter().any(|header| word.to_ascii_lowercase().ends_with(header));
    let is_call = || before.trim_end_matches(['\\', '"', '\'', ' ']).ends_with(['(', '[']);
    let span = if (is("argument") && !is_call()) || (is("option") && !word.starts_with("--")) {
        return None;
    } else if is("element") {
        before.ends_with('<').then(|| 0..rest.find('<').unwrap_or(rest.len()))?
    } else if is("encoded") {
        0..up_to(rest.split("%26").next()?, |c| c.is_whitespace() || "&\"'\\".contains(c))
    } else if let Some(quoted) = quoted(rest) {
        quoted
    } else if is("colon") && (is_header || starts_line) {
        0..up_to(rest, |c| "\r\n".contains(c) || (!starts_line && "\"'".contains(c)))
    } else if starts_line && is("equals") && !rest.lines().next()?.contains(['&', ';']) {
        0..up_to(rest, |c| "\r\n".contains(c))
    } else {
        let word = rest.get(..up_to(rest, |c| c.is_whitespace() || "&;\"'<\\".contains(c)))?;
        0..word.trim_end_matches([',', '.', ')', '}', ']']).len()
    };
    let value = rest.get(span.clone())?;
    let is_bare = span.start == 0;
    let is_prose =
        is_bare && (is("prose") || (is("colon") && !is_header)) && reads_as_prose(value, starts_line && is("colon"));
    let is_count = sensitivity == KeySensitivity::SecretText && value.parse::<f64>().is_ok();
    let is_code = is_bare && (["true", "false", "null"].contains(&value) || value.starts_with(['{', '[', '=']));
    (sensitivity.masks(value) && !is_prose && !is_count && !is_code)
        .then(|| Finding::masked(start + span.start..start + span.end))
}

/// "API key" is one name, although it has a space in it.
fn with_previous_word(before: &str, word: &str) -> KeySensitivity {
    let previous = before.strip_suffix(' ').and_then(|before| before.rsplit(|c: char| !c.is_ascii_alphabetic()).next());
    previous.map_or(KeySensitivity::Ordinary, |previous| KeySensitivity::of(&format!("{previous} {word}")))
}

fn up_to(text: &str, ends: impl Fn(char) -> bool) -> usize {
    text.find(ends).unwrap_or(text.len())
}

/// The inside of the quotes that `text` starts with, which may themselves be escaped.
fn quoted(text: &str) -> Option<Range<usize>> {
    let escapes = text.bytes().take_while(|byte| *byte == b'\\').count();
    let quote = text.get(escapes..)?.chars().next().filter(|c| "\"'`".contains(*c))?;
    let inside = text.get(escapes + 1..)?;
    let closes = |at: &usize| {
        let backslashes = inside.as_bytes().iter().take(*at).rev().take_while(|byte| **byte == b'\\').count();
        backslashes % (2 * escapes + 2) == escapes
    };
    let length = inside.match_indices(quote).map(|(at, _)| at).find(closes).map_or(inside.len(), |at| at - escapes);
    Some(escapes + 1..escapes + 1 + length)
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
