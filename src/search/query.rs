//! Ranking tools by a person's words.

use std::collections::{BTreeMap, HashMap};

use super::index::Index;
use super::vocabulary::{Intent, Meaning, VOCABULARY};
use super::words::{GENERIC_VERBS, STOP_WORDS, pairs, stems};

/// How sure the first synonym of a word is, and the share of that for each next one.
const SYNONYM: f32 = 0.85;
const DECAY: f32 = 0.95;
/// How sure one word of a known phrase is.
const PART_OF_PHRASE: f32 = 0.6;
/// Stands for the rarity of a generic verb.
const GENERIC_RARITY: f32 = 1.4;
/// The bonus for two words that are neighbours in a job too.
const PAIR: f32 = 2.0;
/// The bonus for saying all of a tool's name.
const WHOLE_NAME: f32 = 4.0;
/// The factor for a tool of the kind asked for: one that reads, or one that writes.
const RIGHT_KIND: f32 = 1.15;
const MAX_WORDS: usize = 40;

#[derive(Default)]
struct Match<'a> {
    score: f32,
    /// How surely each word of its name was said.
    covered: BTreeMap<&'a str, f32>,
    /// Whether more than a generic verb has matched.
    is_on_topic: bool,
}

/// A word, or the longest phrase that the thesaurus knows.
struct Term<'a> {
    stems: &'a [String],
    meaning: Option<&'static Meaning>,
}

impl<'a> Term<'a> {
    /// A stop word counts only where it opens a question.
    fn all_in(mut rest: &'a [String]) -> Vec<Self> {
        let (mut terms, total) = (Vec::new(), rest.len());
        while !rest.is_empty() {
            let is_first = rest.len() == total;
            let is_known =
                |len: &usize| rest.get(..*len).is_some_and(|phrase| VOCABULARY.meanings.contains_key(phrase));
            let stems;
            (stems, rest) = rest.split_at([3, 2].into_iter().find(is_known).unwrap_or(1));
            let meaning = VOCABULARY.meanings.get(stems);
            if !matches!(stems, [stem] if STOP_WORDS.contains(stem)) || (is_first && meaning.is_some()) {
                terms.push(Self { stems, meaning });
            }
        }
        terms
    }

    fn intent(&self) -> Option<Intent> {
        self.meaning?.intent
    }

    /// Whether it is a verb that above all means a generic one.
    fn is_vague(&self) -> bool {
        let first =
            self.meaning.filter(|meaning| meaning.intent.is_some()).and_then(|meaning| meaning.synonyms.first());
        first.is_some_and(|(_, stem)| GENERIC_VERBS.contains(stem))
    }

    /// The stems that a tool may have for it, each with how sure that is.
    fn readings(&self) -> BTreeMap<&'a str, f32> {
        let synonyms = self.meaning.into_iter().flat_map(|meaning| &meaning.synonyms);
        let synonyms = synonyms.map(|(rank, stem)| (stem, SYNONYM * DECAY.powf(*rank as f32)));
        let own = self.stems.iter().filter(|stem| !STOP_WORDS.contains(*stem));
        let mut readings = BTreeMap::new();
        for (stem, sureness) in
            synonyms.chain(own.map(|stem| (stem, if self.stems.len() == 1 { 1.0 } else { PART_OF_PHRASE })))
        {
            raise(readings.entry(stem.as_str()).or_default(), sureness);
        }
        readings
    }
}

fn raise(value: &mut f32, least: f32) {
    *value = value.max(least);
}

impl Index {
    /// The names of all tools that match, best first.
    pub fn search(&self, query: &str) -> Vec<&str> {
        let stems: Vec<_> = stems(query).take(MAX_WORDS).map(|stem| self.corrected(stem)).collect();
        let (terms, mut matches) = (Term::all_in(&stems), HashMap::new());
        terms.iter().for_each(|term| self.add_matches(term, &mut matches));
        for tool in pairs(&stems).iter().filter_map(|pair| self.pairs.get(pair)).flatten() {
            matches.entry(*tool).or_default().score += PAIR;
        }

        let wants_read = terms.iter().find_map(Term::intent) != Some(Intent::Write);
        let has_topic = terms.iter().any(|term| term.intent().is_none());
        let rank = |(tool, found): (usize, Match<'_>)| {
            let tool = self.tools.get(tool).filter(|_| found.is_on_topic || !has_topic)?;
            let covered = found.covered.values().sum::<f32>() / tool.core.len().max(2) as f32;
            let score = found.score + WHOLE_NAME * covered.powi(2);
            Some((score * if tool.is_read == wants_read { RIGHT_KIND } else { 1.0 }, &*tool.name))
        };
        let mut ranked: Vec<_> = matches.into_iter().filter_map(rank).collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
        ranked.into_iter().map(|(_, name)| name).collect()
    }

    /// Each tool gains what its best reading of the term is worth.
    fn add_matches<'a>(&self, term: &Term<'a>, matches: &mut HashMap<usize, Match<'a>>) {
        let mut best = HashMap::new();
        for (stem, sureness) in term.readings() {
            let Some(postings) = self.postings.get(stem) else { continue };
            let is_generic = term.intent().is_some() && GENERIC_VERBS.contains(stem);
            let is_topic = !is_generic && (!term.is_vague() || term.stems == [stem]);
            for (tool, worth) in &postings.tools {
                let rarity = if is_generic { GENERIC_RARITY } else { postings.rarity };
                raise(best.entry(*tool).or_default(), sureness * worth * rarity);
                let found = matches.entry(*tool).or_default();
                found.is_on_topic |= is_topic;
                if self.tools.get(*tool).is_some_and(|tool| tool.core.contains(stem)) {
                    raise(found.covered.entry(stem).or_default(), sureness);
                }
            }
        }
        best.into_iter().for_each(|(tool, gain)| matches.entry(tool).or_default().score += gain);
    }

    /// A longer stem that nothing has becomes the commonest known one that is one slip away.
    fn corrected(&self, stem: String) -> String {
        if stem.len() < 5
            || self.postings.contains_key(&stem)
            || VOCABULARY.said.contains(&stem)
            || STOP_WORDS.contains(&stem)
        {
            return stem;
        }
        let is_near = |known: &&String| {
            known.bytes().next() == stem.bytes().next()
                && known.len().abs_diff(stem.len()) < 2
                && strsim::osa_distance(known, &stem) == 1
        };
        let tools =
            |known: &&String| (self.postings.get(*known).map(|postings| postings.tools.len()), (*known).clone());
        self.postings.keys().chain(&VOCABULARY.said).filter(is_near).max_by_key(tools).unwrap_or(&stem).clone()
    }
}
