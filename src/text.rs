//! Text for people: suggestions for misspelt names, and small phrases.

/// The known words that are close to `word`, closest first.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let word: String = word.trim().chars().take(128).flat_map(char::to_lowercase).collect();
    let distance = |known: &'a str| {
        let lower = known.to_lowercase();
        let edits = strsim::osa_distance(&word, &lower);
        let is_part = word.len().min(lower.len()) >= 3 && (lower.contains(&word) || word.contains(&lower));
        (edits <= word.len().div_ceil(3) || is_part).then_some((edits, known))
    };
    let mut close: Vec<_> = known.into_iter().filter_map(distance).collect();
    close.sort_unstable();
    close.into_iter().map(|(_, known)| known).collect()
}

/// "did you mean ...?", or else what there is to choose from.
pub fn suggestion<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const SHOWN: usize = 24;
    let known: Vec<_> = known.into_iter().collect();
    match nearest(word, known.iter().copied()).first() {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None if known.is_empty() => "there is none to choose from".into(),
        None => {
            let shown: Vec<_> = known.iter().take(SHOWN).map(|word| format!("`{word}`")).collect();
            format!("expected one of {}{}", shown.join(", "), if known.len() > SHOWN { ", ..." } else { "" })
        }
    }
}

/// At most `limit` characters of `text`, the last of them an ellipsis where it was cut.
pub fn shorten(text: &str, limit: usize) -> std::borrow::Cow<'_, str> {
    if text.len() <= limit || text.chars().nth(limit).is_none() {
        return text.into();
    }
    text.chars().take(limit.saturating_sub(1)).chain(['…']).collect()
}

/// "1 site", "2 sites".
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Text from an agent or a site, with control, invisible and direction-changing characters spelled out.
pub fn visible(text: &str) -> std::borrow::Cow<'_, str> {
    static HIDDEN: std::sync::LazyLock<regex::Regex> = std::sync::LazyLock::new(|| {
        crate::text::regex(r"[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}--\n\t]")
    });
    HIDDEN.replace_all(text, |found: &regex::Captures<'_>| {
        found.get_match().as_str().chars().map(|c| format!("<U+{:04X}>", u32::from(c))).collect::<String>()
    })
}

/// Compiles a pattern that is part of this program.
#[expect(clippy::expect_used, reason = "the patterns are constants, and tests use each of them")]
pub fn regex(pattern: &str) -> regex::Regex {
    regex::Regex::new(pattern).expect("a valid pattern")
}

#[expect(clippy::expect_used, reason = "the patterns are constants, and tests use each of them")]
pub fn regex_of_bytes(pattern: &str) -> regex::bytes::Regex {
    regex::bytes::Regex::new(pattern).expect("a valid pattern")
}

/// Whether an id or `tag:NAME` names the site that has this id and these tags.
pub fn names_site(entry: &str, id: &str, tags: &[String]) -> bool {
    entry.strip_prefix("tag:").map_or(entry == id, |tag| has_tag(tags, tag))
}

/// Spreadsheets capitalize as they please, and `!tag:bank` must exclude a site tagged `Bank`.
pub fn has_tag(tags: &[String], tag: &str) -> bool {
    let lowered = str::to_lowercase;
    tags.iter().any(|own| own.eq_ignore_ascii_case(tag) || (!own.is_ascii() && lowered(own) == lowered(tag)))
}

/// Ends a text with a full stop, unless it has one or is a question.
pub fn sentence(text: &str) -> String {
    format!("{text}{}", if text.ends_with(['.', '?']) { "" } else { "." })
}
