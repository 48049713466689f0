//! Making and lifting freezes.

use askama::Template;
use axum::Form;
use http::StatusCode;
use serde::Deserialize;

use super::session::Visitor;
use super::{Page, filled, not_found, when};
use crate::config::OperatorRole;
use crate::pages::{self, Notice};
use crate::policy::Selector;
use crate::store::controls::{Freeze, Scope};

#[derive(Template)]
#[template(path = "console/freezes.html")]
struct Freezes<'a> {
    visitor: &'a Visitor,
    freezes: Vec<Freeze>,
    callers: Vec<&'a str>,
}

pub(super) async fn show(visitor: Visitor) -> Page {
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
    let reason = filled(&form.reason).map(|reason| config.reason(reason));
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
