//! What is known beforehand: the words that people use for those of tools, and what well-known tools are used for.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use super::words::stems;

pub(super) static VOCABULARY: LazyLock<Vocabulary> = LazyLock::new(Vocabulary::read);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Intent {
    Read,
    Write,
}

#[derive(Default)]
pub(super) struct Meaning {
    /// Each stem that a tool might have for it, with its place in its line.
    pub synonyms: Vec<(usize, String)>,
    /// Set for a verb.
    pub intent: Option<Intent>,
}

#[derive(Default)]
pub(super) struct Vocabulary {
    /// By the stems of a word or phrase.
    pub meanings: HashMap<Vec<String>, Meaning>,
    /// Every stem in those keys.
    pub said: HashSet<String>,
    /// The stems that tools have for verbs.
    pub verbs: HashSet<String>,
    jobs: HashMap<&'static str, &'static str>,
}

/// Each line's section, each of the names before its `=`, and the text after that.
fn entries(table: &'static str) -> impl Iterator<Item = (&'static str, &'static str, &'static str)> {
    let mut section = "";
    let lines = table.lines().filter(|line| !line.starts_with('#')).filter_map(move |line| {
        section = line.strip_prefix('[').map_or(section, |name| name.trim_end_matches(']'));
        Some((section, line.split_once('=')?))
    });
    lines.flat_map(|(section, (names, text))| names.split(',').map(move |name| (section, name.trim(), text)))
}

impl Vocabulary {
    fn read() -> Self {
        let jobs = entries(include_str!("jobs.txt")).map(|(_, tool, jobs)| (tool, jobs)).collect();
        let mut vocabulary = Self { jobs, ..Self::default() };
        for (section, said, meant) in entries(include_str!("thesaurus.txt")) {
            let intent =
                [("read", Intent::Read), ("write", Intent::Write)].into_iter().find(|(name, _)| *name == section);
            let meaning = vocabulary.meanings.entry(stems(said).collect()).or_default();
            meaning.synonyms.extend(stems(meant).enumerate());
            meaning.intent = meaning.intent.or(intent.map(|(_, intent)| intent));
            vocabulary.said.extend(stems(said));
            vocabulary.verbs.extend(stems(meant).filter(|_| intent.is_some()));
        }
        vocabulary
    }

    /// With commas between them. `tool` is the site's own name for a tool or ability.
    pub fn jobs_of(&self, tool: &str) -> &'static str {
        self.jobs.get(&*tool.replace('/', "-")).copied().unwrap_or_default()
    }
}
