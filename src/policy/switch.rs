//! Whether calls of a level are on: `deny`, `only`, `allow` and `max_level`.

use super::layers::Layer;
use super::lineage::{Effect, Matcher};
use super::{LayerKind, Layers, Level, MaxLevel, Role, Rules, Target, TargetKind};
use crate::refusal::{Code, Refusal, Rule};

pub(super) const ADVICE: &str =
    "Do not retry or look for another way to do the same; tell the user, who can ask an administrator.";

/// What the site's layer says, or one listed file of another layer. So an `allow` elsewhere lifts only the
/// `max_level` of its own lineage.
#[derive(Clone, Debug)]
pub(super) struct Switch {
    pub layer: LayerKind,
    /// Off for calls of this level and above.
    deny: Option<(Level, Rule)>,
    pub allow: Option<Rule>,
    pub max_level: Option<(MaxLevel, Rule)>,
    /// Whether it allows anything by name, which a dispatcher might then reach.
    allows_others: bool,
}

/// The rule that lets a call through, if there is one; or the one that stops it.
pub type Verdict<'a> = Result<Option<&'a Rule>, (Code, Option<&'a Rule>)>;

/// A tool, prompt or resource that is to be switched.
#[derive(Clone, Copy)]
pub(super) struct Switched<'a> {
    pub target: &'a Target,
    pub dispatcher: Option<&'a Target>,
    /// A dispatcher does nothing itself, so `only` is about its abilities.
    pub is_dispatcher: bool,
}

impl Layers {
    /// The site's comes first.
    pub(super) fn switches(&self, switched: Switched<'_>) -> Vec<Switch> {
        let mut site = Switch::new(&self.site, &Vec::from_iter(self.matchers(&self.site)), switched);
        let rule = || Rule::from("the test's site");
        if self.stand_in.is_open {
            site =
                Switch { deny: None, allow: self.stand_in.max_level.is_none().then(rule), allows_others: true, ..site };
        }
        let stand_in = self.stand_in.max_level.map(|max| (max, "the test's max_level".into()));
        site.max_level =
            stand_in.or(site.max_level).or_else(|| Some((MaxLevel::UpTo(Level::Readonly), "default".into())));
        let others = [&self.baseline, &self.caller].into_iter();
        let others =
            others.flat_map(|layer| self.matchers(layer).map(move |matcher| Switch::new(layer, &[matcher], switched)));
        [site].into_iter().chain(others.filter(|switch| switch.deny.is_some() || switch.max_level.is_some())).collect()
    }
}

impl Switch {
    fn new(
        layer: &Layer,
        matchers: &[Matcher<'_>],
        Switched { target, dispatcher, is_dispatcher }: Switched<'_>,
    ) -> Self {
        // A prompt can do what the tool of its name does, so denying the name denies both.
        let namesake = (target.kind == TargetKind::Prompt).then(|| Target { kind: TargetKind::Tool, ..target.clone() });
        let denied: Vec<_> = [target].into_iter().chain(dispatcher).chain(&namesake).collect();
        let denies =
            matchers.iter().filter_map(|matcher| matcher.widest(|file| &file.deny, &denied, Effect::Restricts));
        let leaves_out = matchers.iter().filter(|_| !is_dispatcher).flat_map(|matcher| {
            let lists = matcher.lineage.values(|file| file.only.as_ref());
            lists.filter(move |(only, policy)| matcher.widest_in(only, policy, &[target], Effect::Permits).is_none())
        });
        let leaves_out = leaves_out.map(|(only, policy)| (Level::LOWEST, policy.rule(&only.span)));
        let ceilings = matchers.iter().flat_map(|matcher| matcher.lineage.values(|file| file.max_level.as_ref()));
        let mut policies = matchers.iter().flat_map(|matcher| &matcher.lineage.policies);
        Self {
            layer: layer.kind,
            deny: denies.chain(leaves_out).min_by_key(|(from, _)| *from),
            allow: matchers
                .iter()
                .find_map(|matcher| Some(matcher.widest(|file| &file.allow, &[target], Effect::Permits)?.1)),
            max_level: ceilings
                .min_by_key(|(max, _)| max.value)
                .map(|(max, policy)| (max.value, policy.rule(&max.span))),
            allows_others: policies.any(|policy| !policy.file.allow.is_empty()),
        }
    }

    fn verdict(&self, level: Option<Level>) -> Verdict<'_> {
        let counts_as = level.unwrap_or(Level::UNCLASSIFIED);
        match (&self.deny, &self.allow, &self.max_level) {
            (Some((from, rule)), ..) if counts_as >= *from => Err((Code::ToolOff, Some(rule))),
            (_, Some(rule), _) => Ok(Some(rule)),
            _ if level.is_none() && self.layer == LayerKind::Site => Err((Code::Unclassified, None)),
            (.., Some((max, rule))) if max.admits(counts_as) => Ok(Some(rule)),
            (.., Some((_, rule))) => Err((Code::LevelTooHigh, Some(rule))),
            (.., None) => Ok(None),
        }
    }

    /// Whether some ability of this level could get through by way of a dispatcher.
    fn may_dispatch(&self, level: Level) -> bool {
        match self.verdict(Some(level)) {
            Err((code, _)) => code == Code::LevelTooHigh && self.allows_others,
            Ok(_) => true,
        }
    }
}

/// The first refusal in their order, and of several ceilings the lowest.
fn first_stop<'a>(
    switches: impl Iterator<Item = &'a Switch>,
    level: Option<Level>,
) -> Option<(Code, Option<&'a Rule>, Option<MaxLevel>)> {
    let stops = switches.filter_map(|switch| {
        let (code, rule) = switch.verdict(level).err()?;
        Some((code, rule, switch.max_level.as_ref().map(|(max, _)| *max).filter(|_| code == Code::LevelTooHigh)))
    });
    stops.min_by_key(|(code, _, max)| (*code, *max))
}

impl Rules {
    /// What one layer says of a call of this level.
    pub fn verdict(&self, layer: LayerKind, level: Option<Level>) -> Verdict<'_> {
        let own = || self.switches.iter().filter(move |switch| switch.layer == layer);
        match first_stop(own(), level) {
            Some((code, rule, _)) => Err((code, rule)),
            None => Ok(own().find_map(|switch| switch.verdict(level).ok()?)),
        }
    }

    /// Whether all three layers let a call of this level through.
    pub(super) fn switch(&self, level: Option<Level>) -> Result<(), Refusal> {
        let Some((code, rule, max)) = first_stop(self.switches.iter(), level) else { return Ok(()) };
        let name = self.name();
        let text = match (code, max) {
            (Code::Unclassified, _) => {
                format!("`{name}` is off because no policy has given it a safety level yet. {ADVICE}")
            }
            (_, Some(max)) => {
                let level = level.unwrap_or(Level::UNCLASSIFIED);
                let milder =
                    if self.is_on() { "Milder calls of this tool are allowed: see its description." } else { ADVICE };
                format!(
                    "This call of `{name}` is at safety level {level}, and the highest allowed here is {max}. {milder}"
                )
            }
            _ => format!("`{name}` is switched off by policy. {ADVICE}"),
        };
        let mut refusal = Refusal::new(code, text);
        refusal.rule = rule.cloned();
        Err(refusal)
    }

    pub(super) fn is_enabled_at(&self, level: Option<Level>) -> bool {
        self.switches.iter().all(|switch| switch.verdict(level).is_ok())
            && self.flat_denial(level.unwrap_or(Level::UNCLASSIFIED)).is_none()
    }

    /// Whether some call of this level gets through.
    pub(super) fn is_callable_at(&self, level: Option<Level>) -> bool {
        let counts_as = level.unwrap_or(Level::UNCLASSIFIED);
        match self.role {
            Some(Role::Dispatcher(_)) => {
                self.switches.iter().all(|switch| switch.may_dispatch(counts_as))
                    && self.flat_denial(counts_as).is_none()
            }
            _ => self.is_enabled_at(level) && self.caps.iter().all(|cap| cap.can_count || counts_as < cap.from),
        }
    }

    /// Every level that a call can have, whatever the switches say. `None` is unclassified.
    pub(super) fn possible_levels(&self) -> Vec<Option<Level>> {
        match self.role {
            Some(Role::Dispatcher(_)) => Level::ALL.iter().copied().map(Some).collect(),
            _ => self.grading.possible_levels(),
        }
    }

    /// The levels at which some call gets through. Empty for a tool that is off.
    pub fn callable_levels(&self) -> Vec<Level> {
        let on = self.possible_levels().into_iter().filter(|level| self.is_callable_at(*level));
        on.map(|level| level.unwrap_or(Level::UNCLASSIFIED)).collect()
    }

    pub fn is_on(&self) -> bool {
        !self.callable_levels().is_empty()
    }

    /// The rule in the site's layer that switches calls on.
    pub fn enabling_rule(&self) -> Option<&Rule> {
        let site = self.switches.first()?;
        site.allow.as_ref().or(site.max_level.as_ref().map(|(_, rule)| rule))
    }

    /// Why the tool is on or off, in a few words, and the rule that says so.
    pub fn reason(&self) -> (String, Option<Rule>) {
        let Some(refusal) = self.refusal_if_off() else {
            let is_allowed = self.switches.first().is_some_and(|site| site.allow.is_some());
            return (
                if is_allowed { "allowed by name" } else { "within max_level" }.into(),
                self.enabling_rule().cloned(),
            );
        };
        let reason = match (refusal.code, &refusal.rule_name) {
            (_, Some(name)) => format!("denied by the rule \"{name}\""),
            (Code::ToolOff, _) => "denied, or left out of `only`".into(),
            (Code::LevelTooHigh, _) => "above max_level".into(),
            (Code::Unclassified, _) => "no policy gives it a level".into(),
            _ => "its cap has nothing to count".into(),
        };
        (reason, refusal.rule.clone())
    }

    /// Why even the mildest call is refused.
    pub fn refusal_if_off(&self) -> Option<Refusal> {
        if self.is_on() {
            return None;
        }
        let mildest = self.possible_levels().into_iter().flatten().min();
        let denied = || Some(self.flat_denial(mildest.unwrap_or(Level::UNCLASSIFIED))?.flat_refusal(self.name()));
        self.switch(mildest)
            .err()
            .or_else(denied)
            .or_else(|| self.uncountable_cap().map(|rule| self.cannot_count(rule)))
    }
}
