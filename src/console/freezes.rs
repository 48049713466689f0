//! Making and lifting freezes.

use askama::Template;
use axum::Form;
use http::StatusCode;
use serde::Deserialize;

use super::session::OperatorSession;
use super::{Page, filled, not_found, when};
use crate::admin::FreezeRequest;
use crate::config::OperatorRole;
use crate::pages::{self, ErrorPage};
use crate::policy::Selector;
use crate::store::controls::{Freeze, Scope};

#[derive(Template)]
#[template(path = "console/freezes.html")]
struct Freezes<'a> {
    session: &'a OperatorSession,
    freezes: Vec<Freeze>,
    callers: Vec<&'a str>,
    tags: std::collections::BTreeSet<String>,
}

pub(super) async fn show(session: OperatorSession) -> Page {
    let freezes = session.freezes();
    let tags = session
        .sites()
        .flat_map(|site| &site.config.tags)
        .filter(|_| session.sees(None))
        .map(|tag| tag.to_lowercase())
        .collect();
    let accounts = session.snapshot.config.callers.values().map(|caller| &caller.account);
    let callers = accounts
        .filter(|account| session.sites().any(|site| account.sites.includes(&site.config)))
        .map(|account| &*account.name);
    session.page(&Freezes { session: &session, freezes, callers: callers.collect(), tags })
}

#[derive(Deserialize)]
pub(super) struct FreezeForm {
    form_key: Option<String>,
    site: Option<String>,
    caller: Option<String>,
    except: Option<String>,
    reason: Option<String>,
    all_calls: Option<String>,
    period: Option<String>,
}

impl FreezeForm {
    fn scope(&self, session: &OperatorSession) -> Result<Scope, ErrorPage> {
        session.authorize(&self.form_key, OperatorRole::Admin)?;
        let scope = Scope::new(filled(&self.site), filled(&self.caller));
        session.sees(scope.site.as_deref()).then_some(scope).ok_or_else(not_found)
    }
}

pub(super) async fn freeze(session: OperatorSession, Form(form): Form<FreezeForm>) -> Page {
    let (scope, config) = (form.scope(&session)?, &session.snapshot.config);
    if (scope.site.is_some() && !config.sites.values().any(|site| scope.covers_site(site)))
        || scope.caller_name().is_some_and(|name| !config.callers.contains_key(name))
    {
        return Err(not_found());
    }
    let invalid = |help| {
        ErrorPage::new(StatusCode::BAD_REQUEST, "Nothing was frozen", format!("An exception is not a selector: {help}"))
    };
    let except =
        form.except.iter().flat_map(|except| except.split([',', ' '])).map(str::trim).filter(|part| !part.is_empty());
    let except: Vec<Selector> = except.map(str::parse).collect::<Result<_, _>>().map_err(invalid)?;
    let no_period =
        |help| ErrorPage::new(StatusCode::BAD_REQUEST, "Nothing was frozen", format!("That is no period: {help}."));
    let period = filled(&form.period).map(str::parse).transpose().map_err(no_period)?;
    let request = FreezeRequest {
        scope,
        period,
        except: &except,
        all_calls: form.all_calls.is_some(),
        reason: filled(&form.reason),
    };
    session.admin().freeze(request).await?;
    Ok(pages::redirect("/console/freezes"))
}

pub(super) async fn unfreeze(session: OperatorSession, Form(form): Form<FreezeForm>) -> Page {
    session.admin().unfreeze(&form.scope(&session)?).await?;
    Ok(pages::redirect("/console/freezes"))
}
