//! What a call would do, in words for whoever approves it.

use std::sync::LazyLock;

use super::condition::Condition;
use super::{Facts, Level, Path, Ruling};
use crate::json::{Kind, Value};

/// A `does` of an entry, or of one of its cases.
#[derive(Debug, PartialEq)]
pub(super) struct Phrase {
    pub case: Option<(Condition, Level)>,
    pub text: String,
}

static PLACEHOLDER: LazyLock<regex::Regex> = LazyLock::new(|| crate::text::regex(r"\{([^{}]+)\}"));
const ITEMS: &str = "@items";

/// The placeholders in a `does` that are neither an argument's path nor the count.
pub(super) fn unknown_placeholders(text: &str) -> impl Iterator<Item = &str> {
    let names = PLACEHOLDER.captures_iter(text).filter_map(|found| Some(found.get(1)?.as_str()));
    names.filter(|name| *name != ITEMS && (name.starts_with('@') || name.parse::<Path>().is_err()))
}

impl Ruling {
    /// Completes "which would". It goes to chat rooms and the log, so it holds no value of the target's, and of the
    /// agent's only numbers and single words.
    pub fn effect(&self, facts: &Facts<'_>) -> Option<String> {
        let (rules, arguments) = (&self.rules, self.arguments.value());
        let evidence = rules.evidence(arguments, facts).ok()?;
        // A call counts as at least one item, but an approver is told of an audience of nobody.
        let counts: Vec<_> = rules.state_counts(&evidence).map(|(_, items)| items).collect();
        let is_empty = rules.items.is_empty() && !counts.is_empty() && counts.iter().all(|items| *items == Some(0));
        let fits = |phrase: &&Phrase| {
            phrase.case.as_ref().is_none_or(|(when, level)| *level == self.level && when.holds(&evidence) == Ok(true))
        };
        if let Some(phrase) = rules.phrases.iter().filter(fits).min_by_key(|phrase| phrase.case.is_none()) {
            let fill = |found: &regex::Captures<'_>| {
                found.get(1).map_or(String::new(), |name| self.fill(name.as_str(), is_empty))
            };
            return Some(PLACEHOLDER.replace_all(&phrase.text, fill).into());
        }
        let before = rules.before.as_ref()?;
        let fields: Vec<_> = before.fields_set_by(arguments).map(|(field, _)| field.name().to_string()).collect();
        let names = before.args.iter().filter_map(|(_, own)| Some(format!("{} {}", own.name, self.word(&own.name)?)));
        let target = Some(names.collect::<Vec<_>>().join(", ")).filter(|names| !names.is_empty());
        let of = target.map_or(String::new(), |target| format!(" of {target}"));
        (!fields.is_empty() && before.target(arguments).ok()?.is_some())
            .then(|| format!("change {}{of}", fields.join(", ")))
    }

    fn fill(&self, placeholder: &str, is_empty: bool) -> String {
        let word = match placeholder {
            ITEMS if is_empty => Some("0".into()),
            ITEMS if self.is_counted => Some(self.items.to_string()),
            ITEMS => Some("an unknown number of".into()),
            path => path.parse().ok().and_then(|path| self.word(&path)),
        };
        word.unwrap_or_else(|| "…".into())
    }

    fn word(&self, argument: &Path) -> Option<String> {
        let path = self.rules.within.then(argument);
        let value = path.find(self.arguments.value()).filter(|_| !self.rules.secrets.contains(&path))?;
        let number = |value: Value<'_>| (value.kind() == Kind::Number).then(|| format!("{value:?}"));
        let word = value.as_str().map(String::from).or_else(|| number(value))?;
        // With a dot, a word could be an address to follow.
        let is_plain =
            word.parse::<f64>().is_ok() || word.bytes().all(|c| c.is_ascii_alphanumeric() || b"_-/".contains(&c));
        (is_plain && (1..=40).contains(&word.len())).then_some(word)
    }
}
