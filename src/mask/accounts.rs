//! Card numbers and IBANs, by their form and their check digits.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use crate::text::{regex, stands_alone};

/// Part of every match, as for the shapes of secrets: twelve digits, ten after a bank's code, or Norway's short IBAN.
pub const ANCHOR: &str =
    "[0-9]{4}[ .+-]?[0-9]{4}[ .+-]?[0-9]{2}[ .+-]?[0-9]{2}|[A-Z][ -]?[0-9]{4}[ -]?[0-9]{4}[ -]?[0-9]{2}|NO[0-9]{2} ";

const CARD: &str = r"(?-u)[2-6][0-9]{3}(?:[0-9]{10,15}|[ .+-][0-9]{6}[ .+-][0-9]{4,5}|(?:[ .+-][0-9]{4}){3})\b";
const IBAN: &str = r"(?-u)[a-zA-Z]{2}[0-9]{2}(?:[A-Z0-9]{11,30}|(?:[ -][A-Z0-9]{4}){2,7}(?:[ -][A-Z0-9]{1,3})?)\b";
const MIN_IBAN_LEN: usize = 15;

pub fn find(text: &str) -> Vec<Range<usize>> {
    static PATTERNS: LazyLock<[Regex; 2]> = LazyLock::new(|| [CARD, IBAN].map(regex));
    let ([cards, ibans], mut found, mut at) = (&*PATTERNS, Vec::new(), 0);
    while let Some(card) = cards.find_at(text, at) {
        let is_decimals = matches!(text.as_bytes().get(..card.start()), Some([.., b'0'..=b'9', b'.']));
        let is_valid = stands_alone(text, &card.range()) && !is_decimals && is_card(card.as_str());
        found.extend(is_valid.then(|| card.range()));
        // A year or an amount may stand just before the number.
        at = if is_valid { card.end() } else { card.start() + 1 };
    }
    for iban in ibans.find_iter(text) {
        // So may a word in capitals just after it.
        let mut starts = std::iter::successors(Some(iban.as_str()), |text| Some(text.rsplit_once([' ', '-'])?.0));
        found.extend(starts.find(|start| is_iban(start)).map(|start| iban.start()..iban.start() + start.len()));
    }
    found
}

/// By its network's first digits and length, and Luhn's check.
pub fn is_card(text: &str) -> bool {
    let digits: Vec<u32> = text.chars().filter_map(|c| c.to_digit(10)).collect();
    let fits = match digits.as_slice() {
        [3, 4 | 7, ..] => digits.len() == 15,
        [3, 0 | 6 | 8, ..] => matches!(digits.len(), 14 | 16),
        [2, 2..=7, ..] | [5, ..] => digits.len() == 16,
        [3, 5, ..] | [4 | 6, ..] => matches!(digits.len(), 16 | 19),
        _ => false,
    };
    let weigh = |(place, digit): (usize, &u32)| if place % 2 == 1 { digit * 2 % 10 + digit / 5 } else { *digit };
    fits && digits.iter().rev().enumerate().map(weigh).sum::<u32>() % 10 == 0
}

fn is_iban(text: &str) -> bool {
    let values: Vec<u32> = text.chars().filter_map(|c| c.to_digit(36)).collect();
    let rotated = values.iter().skip(4).chain(values.iter().take(4));
    values.len() >= MIN_IBAN_LEN
        && rotated.fold(0, |rest, value| (rest * if *value > 9 { 100 } else { 10 } + value) % 97) == 1
}
