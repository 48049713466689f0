//! Turning text into stems.

use std::collections::HashSet;
use std::sync::LazyLock;

use rust_stemmers::{Algorithm, Stemmer};

/// Snowball would merge each of these with another word, as "customer" with "custom".
const UNSTEMMED: [&str; 12] = [
    "active",
    "activity",
    "automator",
    "customer",
    "installed",
    "listing",
    "mailing",
    "marketing",
    "news",
    "settings",
    "subscriber",
    "takings",
];

type Set = LazyLock<HashSet<String>>;

pub(super) static STOP_WORDS: Set = LazyLock::new(|| {
    stems(
        "a an the to of in on for and or with from at by as it its this that these those our my your his her their we \
         i you me us them him she he they be been s t ve ll re m d can could please just so there into about up out \
         off not no don didn hasn haven isn any some one want need should would will now then than also if inside \
         over across whole which who where what when why how is are am do did does has have had was were still here \
         more much",
    )
    .collect()
});

/// A tool with one of these in its name only looks.
pub(super) static READING_VERBS: Set = LazyLock::new(|| {
    stems(
        "list get query search count read find describe check analyze detect validate resolve render scan export ping \
         snapshot health audit select",
    )
    .collect()
});

/// These say little about which tool is meant, however few tools have them.
pub(super) static GENERIC_VERBS: Set = LazyLock::new(|| {
    stems("list query get read search find create add upsert save insert build manage update change edit set delete remove")
        .collect()
});

pub(super) fn stem(word: &str) -> String {
    let word = word.to_lowercase();
    let singular =
        word.strip_suffix("ies").map_or_else(|| word.trim_end_matches('s').into(), |start| format!("{start}y"));
    match UNSTEMMED.iter().find(|kept| **kept == word || **kept == singular) {
        Some(kept) => (*kept).into(),
        None => Stemmer::create(Algorithm::English).stem(&word).into(),
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())
}

pub(super) fn stems(text: &str) -> impl Iterator<Item = String> {
    words(text).map(stem)
}

/// In lower case. A name may join them in camelCase too.
pub(super) fn words_of_name(name: &str) -> Vec<String> {
    static HUMP: LazyLock<regex::Regex> = LazyLock::new(|| crate::text::regex("([a-z])([A-Z])"));
    words(&HUMP.replace_all(name, "$1 $2")).map(str::to_lowercase).collect()
}

/// Each two stems that are neighbours once the stop words are gone.
pub(super) fn pairs(stems: &[String]) -> HashSet<(String, String)> {
    let telling = || stems.iter().filter(|stem| !STOP_WORDS.contains(*stem)).cloned();
    telling().zip(telling().skip(1)).collect()
}
