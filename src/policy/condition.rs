//! The one form of condition that cases, dry runs, rules and `fails_when` share.

use std::fmt::Display;

use super::comparison::Comparison;
use super::path::Argument;
use super::schedule::{Dates, Hours};
use super::when::{After, CallerName, Clause, Refusals, When};
use super::{Facts, Path, Question};
use crate::json::{Json, Value};
use crate::people::People;
use crate::refusal::Refusal;
use crate::toml_schema::{Network, Period};

/// All that a condition can read.
#[derive(Clone, Copy)]
pub(super) struct Evidence<'a> {
    pub arguments: Value<'a>,
    pub items: ItemCount,
    pub state: State<'a>,
    pub facts: &'a Facts<'a>,
}

#[derive(Clone, Copy)]
pub(super) enum ItemCount {
    Known(u64),
    /// A dry run is to count them, and the call is then judged again.
    Pending,
    Unknown,
}

/// Of the call's target.
#[derive(Clone, Copy)]
pub(super) enum State<'a> {
    NoTarget,
    /// It is taken the milder way, to see what is refused whatever it is.
    Pending,
    Unknown,
    Read(Value<'a>),
}

impl<'a> Evidence<'a> {
    /// The arguments and the facts, with no count and no state.
    pub fn new(arguments: Value<'a>, facts: &'a Facts<'a>) -> Self {
        Self { arguments, items: ItemCount::Unknown, state: State::Unknown, facts }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Condition {
    terms: Vec<Term>,
    /// A condition that restricts must not be missed: it ignores letter case and outer white space, one matching
    /// element is enough, and what is not known holds. Any other must hold exactly, for all.
    pub restricts: bool,
}

#[derive(Clone, Debug, PartialEq)]
enum Term {
    /// Sites and callers' names are known when a policy is compiled.
    Site(bool),
    Caller(bool),
    People(Vec<People>),
    Ip(Vec<Network>),
    Hours(Vec<Hours>),
    Dates(Vec<Dates>),
    /// The answer is above this number.
    Memory(Question, u64),
    Items(Comparison),
    Argument(Argument, Comparison),
    Before(Path, Comparison),
}

/// The names in `@site` and `@caller` that fit the site and the caller which a policy is compiled for.
#[derive(Debug, Default)]
pub(super) struct Bindings {
    pub sites: Vec<String>,
    pub caller: Option<String>,
}

impl State<'_> {
    /// `None` where the state does not say, be it that the value has another type than is asked about.
    fn meets(self, path: &Path, comparison: &Comparison, restricts: bool) -> Option<bool> {
        let reply = match self {
            Self::NoTarget => return Some(false),
            Self::Pending | Self::Unknown => return None,
            Self::Read(reply) => reply,
        };
        // Sites write amounts both as numbers and as strings.
        let form = Argument { is_number: true, is_text: true, ..Argument::default() };
        let holds = |value| comparison.holds(Some(value), &form, restricts).ok();
        let found: Vec<_> = path.find_all(reply)?.into_iter().map(holds).collect::<Option<_>>()?;
        Some(found.contains(&true) && (restricts || !found.contains(&false)))
    }
}

impl Term {
    fn new(clause: &Clause, bindings: &Bindings, argument: &impl Fn(&Path) -> Argument) -> Self {
        match clause {
            Clause::Argument(path, comparison) => Self::Argument(argument(path), comparison.clone()),
            Clause::Before(path, comparison) => Self::Before(path.clone(), comparison.clone()),
            Clause::Items(comparison) => Self::Items(comparison.clone()),
            Clause::Site(names) => Self::Site(names.iter().any(|name| bindings.sites.contains(name))),
            Clause::Caller(names) => {
                let mut people = Vec::new();
                for name in names.iter() {
                    match name {
                        CallerName::Caller(name) if bindings.caller.as_ref() == Some(name) => {
                            return Self::Caller(true);
                        }
                        CallerName::Caller(_) => {}
                        CallerName::People(entry) => people.push(entry.clone()),
                    }
                }
                if people.is_empty() { Self::Caller(false) } else { Self::People(people) }
            }
            Clause::Ip(networks) => Self::Ip(networks.to_vec()),
            Clause::Hours(hours) => Self::Hours(hours.to_vec()),
            Clause::Dates(dates) => Self::Dates(dates.to_vec()),
            Clause::After(After { call, within, other_site }) => {
                let selector = call.to_string().into();
                Self::Memory(Question::Replies { selector, within: within.0, from_other_site: *other_site }, 0)
            }
            Clause::Refusals(Refusals { above, within }) => {
                Self::Memory(Question::Refusals { within: within.0 }, (*above).into())
            }
        }
    }

    fn holds(&self, evidence: &Evidence<'_>, restricts: bool) -> Result<bool, Refusal> {
        let Facts { person, ip, now, .. } = evidence.facts;
        let known = match self {
            Self::Site(holds) | Self::Caller(holds) => Some(*holds),
            Self::People(people) => {
                Some(person.is_some_and(|person| people.iter().any(|entry| entry.includes(person))))
            }
            Self::Ip(networks) => ip.map(|ip| networks.iter().any(|network| network.0.contains(&ip.to_canonical()))),
            Self::Hours(hours) => now.map(|now| hours.iter().any(|hours| hours.contain(now))),
            Self::Dates(dates) => now.map(|now| dates.iter().any(|dates| dates.contain(now))),
            Self::Memory(question, above) => evidence.facts.answer(question).map(|answer| answer > *above),
            Self::Items(comparison) => match evidence.items {
                ItemCount::Known(count) => {
                    comparison.holds(Some(Json::of(&count).value()), &Argument::default(), restricts).ok()
                }
                ItemCount::Pending => Some(!restricts),
                ItemCount::Unknown => None,
            },
            Self::Argument(argument, comparison) => {
                let (mut some, mut all) = (false, true);
                argument.each_given(evidence.arguments, |given| {
                    let found =
                        comparison.holds(given, argument, restricts).map_err(|wrong| argument.invalid(&wrong))?;
                    (some, all) = (some || found, all && found);
                    Ok(())
                })?;
                Some(some && (all || restricts))
            }
            Self::Before(path, comparison) => match evidence.state {
                State::Pending => Some(!restricts),
                state => state.meets(path, comparison, restricts),
            },
        };
        Ok(known.unwrap_or(restricts))
    }

    /// Whether it asks about a state that is not known.
    fn is_open(&self, evidence: &Evidence<'_>) -> bool {
        matches!(self, Self::Before(path, comparison) if evidence.state.meets(path, comparison, true).is_none())
    }

    fn implies(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Argument(own, comparison), Self::Argument(argument, other)) => {
                own == argument && comparison.implies(other)
            }
            (Self::Before(own, comparison), Self::Before(path, other)) => own == path && comparison.implies(other),
            (Self::Items(own), Self::Items(other)) => own.implies(other),
            (Self::Ip(own), Self::Ip(other)) => {
                own.iter().all(|own| other.iter().any(|other| other.0.contains(&own.0)))
            }
            (Self::Hours(own), Self::Hours(other)) => {
                own.iter().all(|own| other.iter().any(|other| own.lie_within(other)))
            }
            (Self::Dates(own), Self::Dates(other)) => {
                own.iter().all(|own| other.iter().any(|other| own.lie_within(other)))
            }
            (Self::Memory(own, above), Self::Memory(question, other)) => own.is_part_of(question) && above >= other,
            _ => self == other,
        }
    }

    /// Agents are not told who else a rule names, nor from where. `with_lists` is for operators.
    fn words(&self, holds: bool, with_lists: bool) -> String {
        fn either(all: impl IntoIterator<Item = impl Display>) -> String {
            all.into_iter().map(|one| one.to_string()).collect::<Vec<_>>().join(" or ")
        }
        let (is, has) = if holds { ("is", "has had") } else { ("is not", "has not had") };
        match self {
            Self::Site(_) => format!("the site {is} one that it names"),
            Self::People(people) if with_lists => format!("the caller {is} {}", either(people)),
            Self::Caller(_) | Self::People(_) => format!("the caller {is} one that it names"),
            Self::Ip(networks) if with_lists => {
                format!("the client {is} in {}", either(networks.iter().map(|one| one.0)))
            }
            Self::Ip(_) => format!("the client {is} in a network that it names"),
            Self::Hours(hours) => format!("the time {is} within {}", either(hours)),
            Self::Dates(dates) => format!("the date {is} within {}", either(dates)),
            Self::Memory(Question::Replies { selector, within, from_other_site }, _) => {
                let site = if *from_other_site { " on another site" } else { "" };
                format!("the caller {has} a reply from `{selector}`{site} within {}", Period(*within))
            }
            Self::Memory(Question::Refusals { within }, above) => {
                format!(
                    "the caller {has} more than {} within {}",
                    crate::text::count(*above, "refusal"),
                    Period(*within)
                )
            }
            Self::Items(comparison) if holds => format!("the number of items {comparison}"),
            Self::Argument(argument, comparison) if holds => format!("`{}` {comparison}", argument.name),
            Self::Before(path, comparison) if holds => format!("the target's `{path}` {comparison}"),
            Self::Items(_) | Self::Argument(..) | Self::Before(..) => {
                format!("it is not so that {}", self.words(true, with_lists))
            }
        }
    }

    /// Says so where it was not the call's value that decided, but the lack of one.
    fn doubt(&self, evidence: &Evidence<'_>) -> Option<String> {
        match self {
            Self::Items(_) if matches!(evidence.items, ItemCount::Unknown) => {
                Some("the items cannot be counted".into())
            }
            Self::Before(path, _) if self.is_open(evidence) => Some(format!("the target's `{path}` cannot be read")),
            Self::Ip(_) if evidence.facts.ip.is_none() => Some("the client's address is not known".into()),
            Self::Argument(argument, comparison) if comparison.compares_numbers() => {
                let mut is_given = false;
                let read = argument.each(evidence.arguments, |_| {
                    is_given = true;
                    Ok(())
                });
                (read.is_ok() && !is_given)
                    .then(|| format!("`{}` is left out, and so could be any number", argument.name))
            }
            _ => None,
        }
    }
}

impl Condition {
    pub fn new(when: &When, restricts: bool, bindings: &Bindings, argument: impl Fn(&Path) -> Argument) -> Self {
        Self { terms: when.0.iter().map(|clause| Term::new(clause, bindings, &argument)).collect(), restricts }
    }

    /// A value of the wrong type is refused, unless another term fails anyway.
    pub fn holds(&self, evidence: &Evidence<'_>) -> Result<bool, Refusal> {
        let mut holds = Ok(true);
        for term in &self.terms {
            match term.holds(evidence, self.restricts) {
                Ok(false) => return Ok(false),
                found => holds = holds.and(found),
            }
        }
        holds
    }

    /// Whether it would hold in one state of the target and not in another, and the state is not known.
    pub fn is_open(&self, evidence: &Evidence<'_>) -> bool {
        let may_hold = |term: &Term| term.is_open(evidence) || term.holds(evidence, self.restricts) != Ok(false);
        self.terms.iter().any(|term| term.is_open(evidence)) && self.terms.iter().all(may_hold)
    }

    pub fn state_paths(&self) -> impl Iterator<Item = &Path> {
        self.terms.iter().filter_map(|term| if let Term::Before(path, _) = term { Some(path) } else { None })
    }

    /// Whether it holds for every call of this caller on this site, or for none. `None` where that depends.
    pub fn constant(&self) -> Option<bool> {
        let fixed = |term: &Term| if let Term::Site(holds) | Term::Caller(holds) = term { Some(*holds) } else { None };
        let is_never = self.terms.iter().any(|term| fixed(term) == Some(false));
        (is_never || self.terms.iter().all(|term| fixed(term).is_some())).then_some(!is_never)
    }

    /// Whether `other` is certain to hold where this does.
    pub fn implies(&self, other: &Self) -> bool {
        let is_implied = |term: &Term| {
            matches!(term, Term::Site(true) | Term::Caller(true)) || self.terms.iter().any(|own| own.implies(term))
        };
        self.constant() == Some(false) || other.terms.iter().all(is_implied)
    }

    pub fn comparisons(&self) -> impl Iterator<Item = (&Argument, &Comparison)> {
        self.terms.iter().filter_map(|term| {
            if let Term::Argument(argument, comparison) = term { Some((argument, comparison)) } else { None }
        })
    }

    /// What must hold for this argument's type to matter.
    pub fn without(&self, argument: &Argument) -> Self {
        let is_other = |term: &&Term| !matches!(term, Term::Argument(own, _) if own == argument);
        Self { terms: self.terms.iter().filter(is_other).cloned().collect(), ..*self }
    }

    pub fn reads_facts(&self) -> bool {
        self.comparisons().count() < self.terms.len()
    }

    pub fn reads_items(&self) -> bool {
        self.terms.iter().any(|term| matches!(term, Term::Items(_)))
    }

    /// Whether counting more items could make it let a call through.
    pub fn favours_more_items(&self) -> bool {
        let is_ceiling = |comparison: &Comparison| comparison.is_one_sided(self.restricts);
        self.terms.iter().any(|term| matches!(term, Term::Items(comparison) if !is_ceiling(comparison)))
    }

    pub fn questions(&self) -> impl Iterator<Item = &Question> {
        self.terms.iter().filter_map(|term| if let Term::Memory(question, _) = term { Some(question) } else { None })
    }

    /// Why it holds for this call, or why it does not.
    pub fn reasons(&self, evidence: &Evidence<'_>, holds: bool) -> impl Iterator<Item = String> {
        let deciding = self.terms.iter().filter(move |term| term.holds(evidence, self.restricts) == Ok(holds));
        deciding.map(move |term| term.doubt(evidence).unwrap_or_else(|| term.words(holds, false)))
    }
}

/// The alternate form, `{:#}`, is for operators.
impl Display for Condition {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let terms: Vec<_> = self.terms.iter().map(|term| term.words(true, f.alternate())).collect();
        f.write_str(&terms.join(" and "))
    }
}
