//! A caller's earlier calls, as a test states them or the audit log has them.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;

use super::evaluator::Evaluator;
use crate::clock::millis;
use crate::policy::{DescribedCall, Level, Question, Rules, Selector};
use crate::store::Replies;

#[derive(Default)]
pub struct History {
    replies: HashMap<Arc<str>, Replies>,
    /// Oldest first.
    refusals: Vec<u64>,
}

fn ms(time: Timestamp) -> u64 {
    time.as_millisecond().max(0).cast_unsigned()
}

impl History {
    /// An earlier call may be given by its tool, or by the very selector that a rule asks about.
    pub fn stated(
        evaluator: &Evaluator,
        site: &str,
        mut calls: Vec<DescribedCall>,
        refusals: u32,
        now: Timestamp,
    ) -> Self {
        let mut history = Self { refusals: vec![ms(now); refusals.min(1 << 20) as usize], ..Self::default() };
        calls.sort_by_key(|call| std::cmp::Reverse(call.ago.map(|ago| ago.0)));
        for DescribedCall { tool, site: own, ago } in calls {
            let (site, time) =
                (own.as_deref().unwrap_or(site), ago.map_or(now, |ago| now.saturating_sub(ago.0).unwrap_or(now)));
            if let Some(resolved) = evaluator.resolve(&tool) {
                history.note_reply(&resolved.rules, resolved.rules.base_level(), site, time);
            }
            if let Ok(selector) = tool.parse::<Selector>() {
                history.replies.entry(selector.to_string().into()).or_default().note(site, ms(time));
            }
        }
        history
    }

    pub fn note_reply(&mut self, rules: &Rules, level: Option<Level>, site: &str, time: Timestamp) {
        for one in rules.remembered.iter().filter(|one| level.unwrap_or(Level::UNCLASSIFIED) >= one.from) {
            self.replies.entry(one.selector.clone()).or_default().note(site, ms(time));
        }
    }

    pub fn note_refusal(&mut self, time: Timestamp) {
        self.refusals.push(ms(time));
    }

    pub fn forget_refusals(&mut self) {
        self.refusals.clear();
    }

    pub fn answers(&self, questions: Vec<Question>, site: &str, now: Timestamp) -> Vec<(Question, u64)> {
        let answer = |question: &Question| match question {
            Question::Replies { selector, within, from_other_site } => self
                .replies
                .get(selector)
                .is_some_and(|replies| replies.has_any(*within, from_other_site.then_some(site), ms(now)))
                .into(),
            Question::Refusals { within } => {
                (self.refusals.len() - self.refusals.partition_point(|time| time + millis(*within) <= ms(now))) as u64
            }
        };
        questions.into_iter().map(|question| (question.clone(), answer(&question))).collect()
    }
}
