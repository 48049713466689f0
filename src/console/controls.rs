//! Changed definitions, freezes, grants, and the page that sets up a client.

use askama::Template;
use axum::Form;
use axum::extract::Query;
use http::StatusCode;
use serde::Deserialize;

use super::session::Visitor;
use super::{Page, filled, not_found, when};
use crate::auth::oauth::FLEET;
use crate::catalog;
use crate::config::OperatorRole;
use crate::connect::{Client, SetUp};
use crate::gateway::changes_across;
use crate::pages::{self, Notice};
use crate::policy::Selector;
use crate::store::State;
use crate::store::controls::{Freeze, Scope};
use crate::store::grants::Grant;
use crate::words::shorten;

const MOST_DIFFS_SHOWN: usize = 50;

struct Change {
    tool: String,
    digest: String,
    sites: Vec<String>,
    diff: Vec<String>,
}

#[derive(Template)]
#[template(path = "console/definitions.html")]
struct Definitions<'a> {
    visitor: &'a Visitor,
    changes: Vec<Change>,
    more: usize,
}

pub(super) async fn definitions(visitor: Visitor) -> Page {
    futures_util::future::join_all(visitor.sites().flat_map(|site| site.feeds()).map(|feed| feed.stored())).await;
    let all = changes_across(visitor.sites(), &visitor.gateway.controls());
    let more = all.len().saturating_sub(MOST_DIFFS_SHOWN);
    let changes = all.into_iter().take(MOST_DIFFS_SHOWN).map(|(changed, sites)| Change {
        diff: catalog::diff(&changed.old, &changed.new),
        digest: changed.new.digest.to_string(),
        tool: changed.tool,
        sites,
    });
    visitor.page(&Definitions { visitor: &visitor, changes: changes.collect(), more })
}

#[derive(Deserialize)]
pub(super) struct Chosen {
    form_key: Option<String>,
    id: String,
}

pub(super) async fn accept(visitor: Visitor, Form(form): Form<Chosen>) -> Page {
    visitor.permit(&form.form_key, OperatorRole::Admin)?;
    let mut changes = changes_across(visitor.fleet.sites(), &visitor.gateway.controls());
    changes.retain(|(changed, _)| changed.new.digest.to_hex().as_str() == form.id);
    let sites: Vec<_> = changes.iter().flat_map(|(_, sites)| sites.iter().map(String::as_str)).collect();
    let (changed, _) =
        changes.first().filter(|_| sites.iter().any(|site| visitor.sees(Some(site)))).ok_or_else(not_found)?;
    // Acceptance is by content, and so holds for every site that has the change.
    if !sites.iter().all(|site| visitor.sees(Some(site))) {
        return Err(Notice::new(
            StatusCode::FORBIDDEN,
            "This change reaches further",
            "Only an administrator of all sites can accept it.",
        ));
    }
    let digest = changed.new.digest;
    visitor.gateway.state.run(move |state| state.accept([digest])).await?;
    let only = sites.first().copied().filter(|_| sites.len() == 1);
    visitor
        .did(
            only,
            "site accept",
            &format!("Accepted the changed definition of {} on {}.", changed.tool, shorten(&sites.join(", "), 500)),
        )
        .await;
    Ok(pages::redirect("/console/definitions"))
}

#[derive(Template)]
#[template(path = "console/freezes.html")]
struct Freezes<'a> {
    visitor: &'a Visitor,
    freezes: Vec<Freeze>,
    callers: Vec<&'a str>,
}

pub(super) async fn freezes(visitor: Visitor) -> Page {
    let mut freezes = visitor.gateway.controls().freezes.clone();
    freezes.retain(|freeze| freeze.scope.site.is_none() || visitor.sees(freeze.scope.site.as_deref()));
    let accounts = visitor.fleet.config.callers.values().map(|caller| &caller.account);
    let callers = accounts
        .filter(|account| visitor.sites().any(|site| account.reach.includes(&site.config)))
        .map(|account| &*account.name);
    visitor.page(&Freezes { visitor: &visitor, freezes, callers: callers.collect() })
}

#[derive(Deserialize)]
pub(super) struct FreezeForm {
    form_key: Option<String>,
    site: Option<String>,
    caller: Option<String>,
    except: Option<String>,
    reason: Option<String>,
    all_calls: Option<String>,
}

impl FreezeForm {
    fn scope(&self, visitor: &Visitor) -> Result<Scope, Notice> {
        visitor.permit(&self.form_key, OperatorRole::Admin)?;
        let scope = Scope { site: filled(&self.site).map(Into::into), caller: filled(&self.caller).map(Into::into) };
        visitor.sees(scope.site.as_deref()).then_some(scope).ok_or_else(not_found)
    }
}

pub(super) async fn freeze(visitor: Visitor, Form(form): Form<FreezeForm>) -> Page {
    let (scope, config) = (form.scope(&visitor)?, &visitor.fleet.config);
    if scope.site.as_ref().is_some_and(|id| !config.sites.contains_key(id))
        || scope.caller.as_ref().is_some_and(|name| !config.callers.contains_key(name))
    {
        return Err(not_found());
    }
    let except: Vec<String> = filled(&form.except)
        .unwrap_or_default()
        .split([',', ' '])
        .filter(|part| !part.is_empty())
        .map(Into::into)
        .collect();
    let invalid = |help| {
        Notice::new(StatusCode::BAD_REQUEST, "Nothing was frozen", format!("An exception is not a selector: {help}"))
    };
    except.iter().try_for_each(|selector| selector.parse::<Selector>().map(drop)).map_err(invalid)?;
    let reason = filled(&form.reason).map(|reason| shorten(&config.masker.text(reason), 500).into());
    let freeze = Freeze {
        scope,
        except,
        all_calls: form.all_calls.is_some(),
        reason,
        by: visitor.name.clone(),
        since: jiff::Timestamp::now(),
    };
    let stored = freeze.clone();
    visitor.gateway.state.run(move |state| state.freeze(&stored)).await?;
    visitor.did(freeze.scope.site.as_deref(), "freeze", &freeze.sentence()).await;
    Ok(pages::redirect("/console/freezes"))
}

pub(super) async fn unfreeze(visitor: Visitor, Form(form): Form<FreezeForm>) -> Page {
    let scope = form.scope(&visitor)?;
    let lifted = scope.clone();
    if visitor.gateway.state.run(move |state| state.unfreeze(&lifted)).await? {
        visitor.did(scope.site.as_deref(), "unfreeze", &format!("Lifted the freeze {scope}.")).await;
    }
    Ok(pages::redirect("/console/freezes"))
}

#[derive(Template)]
#[template(path = "console/grants.html")]
struct Grants<'a> {
    visitor: &'a Visitor,
    grants: Vec<Grant>,
}

fn site_of(grant: &Grant) -> Option<&str> {
    grant.endpoint.as_deref().filter(|endpoint| *endpoint != FLEET)
}

pub(super) async fn grants(visitor: Visitor) -> Page {
    let mut grants = visitor.gateway.state.run(State::grants).await?;
    grants.retain(|grant| visitor.sees(site_of(grant)));
    visitor.page(&Grants { visitor: &visitor, grants })
}

pub(super) async fn revoke(visitor: Visitor, Form(form): Form<Chosen>) -> Page {
    visitor.permit(&form.form_key, OperatorRole::Admin)?;
    let grant = visitor.gateway.state.run(move |state| state.grant(&form.id)).await?;
    let grant = grant.filter(|grant| visitor.sees(site_of(grant))).ok_or_else(not_found)?;
    let id = grant.id.clone();
    visitor.gateway.state.run(move |state| state.end_grant(&id)).await?;
    visitor
        .did(
            site_of(&grant),
            "grant revoke",
            &format!("Revoked the grant of {} to {}.", grant.actor(), grant.client_name),
        )
        .await;
    Ok(pages::redirect("/console/grants"))
}

#[derive(Template)]
#[template(path = "console/connect.html")]
struct Connect<'a> {
    visitor: &'a Visitor,
    client: Client,
    site: &'a str,
    set_up: SetUp,
}

#[derive(Deserialize)]
pub(super) struct Picked {
    client: Option<Client>,
    site: Option<String>,
}

pub(super) async fn connect(visitor: Visitor, Query(picked): Query<Picked>) -> Page {
    let (client, site) = (
        picked.client.unwrap_or(Client::Claude),
        filled(&picked.site).filter(|id| visitor.sites().any(|site| site.id() == *id)),
    );
    visitor.page(&Connect {
        visitor: &visitor,
        client,
        site: site.unwrap_or_default(),
        set_up: client.set_up(&visitor.fleet.config, site),
    })
}
