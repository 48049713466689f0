//! One site: which tools a caller has, why, and within which limits.

use std::sync::Arc;
use std::time::Duration;

use askama::Template;
use axum::extract::{Path, Query, State};
use serde::Deserialize;

use super::overview::class_of;
use super::session::OperatorSession;
use super::{Console, Page, filled, not_found};
use crate::call::budgets_of;
use crate::gateway::Site;
use crate::pages::Chart;
use crate::policy::{Level, Per, Role, Rules};
use crate::refusal::Rule;

const GROUPS: [&str; 4] = ["Read-only", "Changes data", "Overwrites or deletes", "Not classified"];

struct Tool {
    name: String,
    level: String,
    is_on: bool,
    /// Why it is on or off, and the line that says so.
    why: &'static str,
    rule: Option<Rule>,
    limits: Vec<String>,
    budget_left: Option<u64>,
}

#[derive(Template)]
#[template(path = "console/site.html")]
struct SitePage<'a> {
    session: &'a OperatorSession,
    site: &'a Site,
    trouble: Option<String>,
    chart: Chart,
    callers: Vec<&'a str>,
    caller: &'a str,
    groups: Vec<(&'static str, Vec<Tool>)>,
    problems: Vec<String>,
}

#[derive(Deserialize)]
pub(super) struct Chosen {
    caller: Option<String>,
}

pub(super) async fn show(
    session: OperatorSession,
    State(console): State<Console>,
    Path(id): Path<String>,
    Query(chosen): Query<Chosen>,
) -> Page {
    let (site, config) = (
        session.snapshot.site(&id).filter(|_| session.sees(Some(&id))).ok_or_else(not_found)?,
        &session.snapshot.config,
    );
    let controls = session.gateway.controls().clone();
    let _ = site
        .load_all(&controls, Duration::from_secs(if site.is_overdue(Duration::from_secs(3)) { 0 } else { 3 }))
        .await;
    let callers: Vec<_> =
        config.callers.values().filter(|caller| caller.account.sites.includes(&site.config)).collect();
    let caller = callers
        .iter()
        .find(|caller| Some(&*caller.account.name) == filled(&chosen.caller))
        .or(callers.first())
        .map(|caller| &***caller);
    let view = site.view(config, caller, &controls);

    let mut all: Vec<_> = view.offers().map(|offer| (offer.rules.clone(), offer.is_blocked())).collect();
    let abilities =
        tokio::time::timeout(Duration::from_secs(3), view.abilities_without_tools()).await.unwrap_or_default();
    all.extend(abilities.into_iter().map(|(rules, _)| (Arc::new(rules), false)));
    // Each person has budgets of their own, so for a caller of people only the site's shared ones can be shown.
    let (owner, has_people) =
        caller.map_or(("", false), |caller| (&*caller.account.name, !caller.account.people.is_empty()));
    let shown = |rules: &Rules| {
        budgets_of(rules.applicable_budgets().filter(|budget| budget.per == Per::Site || !has_people), &id, owner)
    };
    let budgets: Vec<_> = all.iter().map(|(rules, _)| shown(rules)).collect();
    let left: Vec<_> = session
        .gateway
        .state
        .run(move |state| budgets.iter().map(|own| state.budget_left(own)).collect())
        .await
        .unwrap_or_default();

    let mut groups = GROUPS.map(|title| (title, Vec::new()));
    for (index, (rules, is_blocked)) in all.iter().enumerate() {
        let level = rules.shown_level().filter(|_| rules.base_level().is_some()).or(rules.base_level());
        let group = match (level, &rules.role) {
            (_, Some(Role::Dispatcher(_))) => rules.shown_level().map_or(0, group_of),
            (level, _) => level.map_or(3, group_of),
        };
        let tool = Tool { budget_left: left.get(index).copied().flatten(), ..describe(rules, level, *is_blocked) };
        if let Some((_, tools)) = groups.get_mut(group) {
            tools.push(tool);
        }
    }
    session.page(&SitePage {
        session: &session,
        site,
        trouble: site.trouble().map(|failure| config.masker.text(&failure.cause).into()),
        chart: console.activity.charts([site.id()].into_iter()).1,
        callers: callers.iter().map(|caller| &*caller.account.name).collect(),
        caller: owner,
        groups: groups.into_iter().filter(|(_, tools)| !tools.is_empty()).collect(),
        problems: site.problems(),
    })
}

fn group_of(level: Level) -> usize {
    usize::from(level.is_write()) + usize::from(level.is_destructive())
}

fn describe(rules: &Rules, level: Option<Level>, is_blocked: bool) -> Tool {
    let (why, rule) = if is_blocked { ("its changed definition is not accepted", None) } else { rules.reason() };
    let is_on = rules.is_on() && !is_blocked;
    Tool {
        name: rules.name().into(),
        level: match (level, &rules.role) {
            (_, Some(Role::Dispatcher(_))) => "judged as the ability that it runs".into(),
            (level, _) => level.map_or("no level".into(), |level| level.to_string()),
        },
        is_on,
        why,
        rule,
        limits: if is_on { rules.limits().into_iter().chain(rules.argument_limits()).collect() } else { Vec::new() },
        budget_left: None,
    }
}
