//! Personal members in prose and markup: `- **Last name:** Lovelace`, `<b>Last name:</b> Lovelace`, `<last_name>Lovelace<`.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::keys::PersonalKeys;
use crate::mask::MASKED;
use crate::text::regex;

const MAX_LABEL_LEN: usize = 64;

/// In order. A value reaches to the end of its line, or to the next tag.
pub(super) fn labelled_values(text: &str, keys: &PersonalKeys) -> Vec<Range<usize>> {
    static SEPARATOR: LazyLock<Regex> = LazyLock::new(|| regex(r"(?-u):(?:[ \t*]|</?[a-z]{1,6}>)+|>"));
    let (mut values, mut done) = (Vec::new(), 0);
    while let Some(separator) = SEPARATOR.find_at(text, done).filter(|_| !keys.is_empty()) {
        let (before, after) =
            (text.get(done..separator.start()).unwrap_or(""), text.get(separator.end()..).unwrap_or(""));
        done = separator.end();
        if has_personal_label(before.trim_end_matches('*'), separator.as_str() == ">", keys) {
            let value = after.split(['\n', '<']).next().unwrap_or(after).trim_end();
            values.extend((!value.is_empty() && value != MASKED).then(|| done..done + value.len()));
            done += value.len();
        }
    }
    values
}

fn has_personal_label(before: &str, is_element: bool, keys: &PersonalKeys) -> bool {
    let is_in_label = |byte: &u8| byte.is_ascii_alphanumeric() || b"_- ".contains(byte);
    let length = before.bytes().rev().take(MAX_LABEL_LEN).take_while(is_in_label).count();
    let Some((start, label)) = before.split_at_checked(before.len() - length) else { return false };
    let mut endings = std::iter::successors(Some(label), |words| Some(words.split_once(' ')?.1));
    if is_element {
        start.ends_with('<') && keys.includes(&[label])
    } else {
        endings.any(|words| keys.includes(&[words]))
    }
}
