//! What the decision gives a call that it allows.

use std::sync::Arc;

use bytes::Bytes;

use super::path::Argument;
use super::{Counter, Level, Path, Role, Rules};
use crate::json::Json;
use crate::refusal::{Code, Refusal, Rule};

pub enum Decision {
    Permit(Permit),
    NeedsCount(Uncounted),
}

/// Proof that the policy allows a call, with nothing left to find out.
#[derive(Clone, Debug)]
pub struct Permit(Ruling);

/// A call that picks its items by a filter. Only a dry run's count can turn it into a [`Permit`].
#[derive(Clone, Debug)]
pub struct Uncounted {
    ruling: Ruling,
    dry_run_flag: Path,
    count_path: Path,
}

/// What the policy found a call to be. It proves nothing by itself.
#[derive(Clone, Debug)]
pub struct Ruling {
    pub rules: Arc<Rules>,
    /// The bytes that were judged, with the policy's defaults in them.
    pub arguments: Json,
    pub level: Level,
    pub items: u64,
    /// Whether `items` says how many items the call covers, and is not 1 for want of a count.
    pub is_counted: bool,
    pub is_dry_run: bool,
}

impl Decision {
    /// `selection` is an argument that picks items without listing them.
    pub(super) fn new(ruling: Ruling, selection: Option<&Argument>) -> Result<Self, Refusal> {
        let Some(selection) = selection else { return Ok(Self::Permit(Permit(ruling.within_caps()?))) };
        let counting = ruling.rules.counting_dry_run(ruling.arguments.value())?;
        match (counting, ruling.item_limit()) {
            (None, Some(limit)) => Err(uncountable(selection).by(limit)),
            (Some((flag, count)), limit) if limit.or(ruling.approval()).is_some() => {
                let (dry_run_flag, count_path) = (flag.clone(), count.clone());
                Ok(Self::NeedsCount(Uncounted { ruling: ruling.within_caps()?, dry_run_flag, count_path }))
            }
            _ => Ok(Self::Permit(Permit(ruling.within_caps()?))),
        }
    }

    pub fn ruling(&self) -> &Ruling {
        match self {
            Self::Permit(permit) => permit,
            Self::NeedsCount(uncounted) => &uncounted.ruling,
        }
    }
}

fn uncountable(selection: &Argument) -> Refusal {
    selection
        .invalid("picks items that cannot be counted beforehand, and a limit on items applies; list the items instead")
}

impl Uncounted {
    /// The dry run that counts the items.
    pub fn dry_run(&self) -> Permit {
        let arguments = self.dry_run_flag.put(self.ruling.arguments.value(), &Bytes::from_static(b"true"), true);
        Permit(Ruling { arguments: Json::own(arguments), is_dry_run: true, ..self.ruling.clone() })
    }

    /// Where the dry run's reply has the count.
    pub fn count_path(&self) -> &Path {
        &self.count_path
    }

    /// Decides again with what the dry run matched, or with `None` if it gave no count.
    pub fn counted(&self, matched: Option<u64>) -> Result<Permit, Refusal> {
        let ruling = &self.ruling;
        if matched.is_none()
            && let Some((limit, selection)) = ruling.item_limit().zip(ruling.rules.selection(ruling.arguments.value())?)
        {
            return Err(uncountable(selection).by(limit));
        }
        let items = matched.map_or(ruling.items, |matched| matched.max(ruling.items));
        Ruling { items, is_counted: matched.is_some(), ..ruling.clone() }.within_caps().map(Permit)
    }
}

impl Permit {
    /// For Sitewarden's own read of a tool that only tells what the site offers. `None` for any other tool.
    pub fn for_lookup(rules: &Arc<Rules>, arguments: Json) -> Option<Self> {
        let level = rules.base_level().unwrap_or(Level::Readonly);
        let ruling = Ruling { rules: rules.clone(), arguments, level, items: 1, is_counted: false, is_dry_run: false };
        matches!(rules.role, Some(Role::Lister(_) | Role::Describer(_) | Role::StatesLimits)).then_some(Self(ruling))
    }

    /// Whether a call that was admitted under this permit has met all that `newer` asks for.
    pub fn satisfies(&self, newer: &Self) -> bool {
        let is_paid =
            |paid: &[Counter], due: &Counter| paid.iter().any(|own| (&own.name, own.quota) == (&due.name, due.quota));
        let [rates, budgets] = [self.rates().cloned().collect::<Vec<_>>(), self.budgets().cloned().collect()];
        self.arguments.raw() == newer.arguments.raw()
            && newer.level <= self.level
            && (newer.items <= self.items || newer.budgets().next().is_none())
            && (newer.approval().is_none() || self.approval().is_some())
            && (newer.rules.mask_replies.is_none() || self.rules.mask_replies.is_some())
            && newer.rates().all(|rate| is_paid(&rates, rate))
            && newer.budgets().all(|budget| is_paid(&budgets, budget))
    }
}

impl std::ops::Deref for Permit {
    type Target = Ruling;

    fn deref(&self) -> &Ruling {
        &self.0
    }
}

impl Ruling {
    pub fn rates(&self) -> impl Iterator<Item = &Counter> {
        self.rules.rates.iter().filter(|rate| self.level >= rate.from)
    }

    pub fn budgets(&self) -> impl Iterator<Item = &Counter> {
        self.rules.budgets.iter().filter(|budget| self.level >= budget.from && !self.is_dry_run)
    }

    /// The rule by which a person must approve this call.
    pub fn approval(&self) -> Option<&Rule> {
        self.rules.approval.as_ref().filter(|(from, _)| self.level >= *from && !self.is_dry_run).map(|(_, rule)| rule)
    }

    /// The rule in the site's layer that switches this call on.
    pub fn rule(&self) -> Option<&Rule> {
        let [_, site, _] = &self.rules.switches;
        site.allow.as_ref().or(site.max_level.as_ref().map(|(_, rule)| rule))
    }

    /// A cap or budget that needs to know the number of items.
    fn item_limit(&self) -> Option<&Rule> {
        let cap = self.rules.caps.iter().find(|cap| self.level >= cap.from).map(|cap| &cap.rule);
        cap.or_else(|| self.budgets().next().map(|budget| &budget.rule))
    }

    fn within_caps(self) -> Result<Self, Refusal> {
        let mut caps = self.rules.caps.iter().filter(|cap| self.level >= cap.from);
        if let Some(cap) = caps.clone().find(|cap| !cap.can_count) {
            return Err(self.rules.cannot_count(&cap.rule));
        }
        let Some(cap) = caps.find(|cap| self.items > cap.max) else { return Ok(self) };
        let (got, max) = (self.items, cap.max);
        let batch = self.rules.recommended_batch.unwrap_or(max).min(max);
        let text = format!(
            "This call of `{}` covers {}, and one call may cover at most {max}. Nothing was run. \
             Narrow it, or split it into calls of {batch} or fewer.",
            self.rules.name(),
            crate::text::count(got, "item")
        );
        let mut refusal = Refusal::new(Code::CapReached, text).by(&cap.rule);
        (refusal.max, refusal.got) = (Some(max), Some(got));
        Err(refusal)
    }
}
