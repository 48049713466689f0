//! E-mail addresses and phone numbers, by their form.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::reading::Reading;
use crate::json::string;
use crate::text::regex;

/// `logo@2x.png` is no address.
const FILE_ENDINGS: [&str; 9] = ["png", "jpg", "jpeg", "gif", "webp", "avif", "svg", "css", "js"];

pub fn addresses(text: &str) -> impl Iterator<Item = Range<usize>> {
    // From Thai on, many scripts put nothing between a word and the address after it.
    static ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
        regex(
            r"(?x) (?: [\w--[_\u{e00}-\u{10ffff}]] [[\w.+'%-]--[\u{e00}-\u{10ffff}]]* | [\w--[\x00-\u{dff}]]+ )
              @ (?:[\w-]+\.)+ (?: xn--[a-z0-9-]+ | [a-zA-Z]{2,} | \p{Alphabetic}{2,} )",
        )
    });
    let is_file = |found: &str| found.rsplit('.').next().is_some_and(|ending| FILE_ENDINGS.contains(&ending));
    let candidates = memchr::memchr(b'@', text.as_bytes()).map(|_| ADDRESS.find_iter(text));
    candidates.into_iter().flatten().filter(move |found| !is_file(found.as_str())).map(|found| found.range())
}

pub fn is_address(text: &str) -> bool {
    addresses(text).next() == Some(0..text.len())
}

/// Every address in a JSON text, however often it is escaped, in lower case.
pub fn addresses_in_json(json: &[u8]) -> Vec<String> {
    // As it is, percent-encoded, as an entity, or escaped once or more.
    let may_have_at_sign =
        memchr::memchr3(b'@', b'%', b'&', json).is_some() || memchr::memmem::find(json, br"\u00").is_some();
    if !may_have_at_sign {
        return Vec::new();
    }
    let Some(text) = string::unquoted_forms(json).last() else { return Vec::new() };
    let text = Reading::of(&text).text;
    addresses(&text).filter_map(|span| text.get(span)).map(str::to_lowercase).collect()
}

/// A number needs a `+`, the usual separators, or `tel:` before it.
pub fn phones(text: &str) -> impl Iterator<Item = Range<usize>> {
    static PHONE: LazyLock<Regex> = LazyLock::new(|| {
        regex(
            r"(?x-u)
              \B \+[1-9] (?:[\x20.()/-]{0,2}[0-9]){7,14} \b
            | (?: \([0-9]{3}\)\x20? | \b(?:1[\x20.-])?[0-9]{3}[\x20.-] ) [0-9]{3}[\x20.-][0-9]{4} \b
            | (?: \(0[0-9]{1,4}\)\x20? | \b0[0-9]{1,4}[\x20/-] ) [0-9]{3,4}[\x20-]?[0-9]{3,4} \b
            | \b 0[1-9] (?:[\x20.][0-9]{2}){4} \b
            | \b tel:[0-9]{7,15} \b",
        )
    });
    PHONE
        .find_iter(text)
        .map(|found| found.start() + if found.as_str().starts_with("tel:") { 4 } else { 0 }..found.end())
}

pub fn is_phone_key(key: &str) -> bool {
    let ends_with = |key: &str, ending: &str| {
        let tail = key.len().checked_sub(ending.len()).and_then(|at| key.split_at_checked(at));
        tail.filter(|(_, tail)| tail.eq_ignore_ascii_case(ending)).map(|(start, _)| start.len())
    };
    let key = ends_with(key, "number").and_then(|at| key.get(..at)).unwrap_or(key).trim_end_matches(['_', '-', ' ']);
    key.eq_ignore_ascii_case("tel")
        || ["phone", "mobile", "fax", "whatsapp"].iter().any(|ending| ends_with(key, ending).is_some())
}

/// Under a key such as `mobile`, a page builder has its layout.
pub fn could_be_phone(text: &str) -> bool {
    text.bytes().filter(u8::is_ascii_digit).count() >= 7 && text.bytes().filter(u8::is_ascii_alphabetic).count() <= 3
}
