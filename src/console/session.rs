//! Operators signing in, and what each may see and do.

use std::sync::Arc;

use askama::Template;
use axum::extract::{FromRequestParts, State};
use axum::response::Response;
use axum::{Extension, Form};
use http::request::Parts;
use http::{HeaderMap, Method, StatusCode};
use serde::Deserialize;

use super::{Console, Page, filled};
use crate::admin::Admin;
use crate::auth::RequestInfo;
use crate::auth::login::{LoginPurpose, begin_login, sign_in_failed};
use crate::auth::operator::{cookie, current_session, open_session};
use crate::config::{Operator, OperatorRole, token_digest};
use crate::gateway::{Credential, Gateway, Site, Snapshot};
use crate::pages::{self, ErrorPage, Forms};
use crate::store::approvals::Identity;
use crate::store::controls::Freeze;

/// A signed-in operator, for one request.
pub(super) struct OperatorSession {
    pub gateway: Arc<Gateway>,
    pub snapshot: Arc<Snapshot>,
    pub operator: Arc<Operator>,
    /// The person, or else the operator's name.
    pub name: String,
    pub identity: Identity,
    /// Every form carries this, which a page on another site cannot know.
    pub form_key: String,
    id: String,
    path: String,
    is_from_our_page: bool,
}

#[derive(Template)]
#[template(path = "console/sign_in.html")]
struct SignInPage<'a> {
    next: &'a str,
    has_login: bool,
    has_operators: bool,
    error: Option<&'a str>,
}

fn sign_in_page(snapshot: &Snapshot, status: StatusCode, next: &str, error: Option<&str>) -> Response {
    let page = SignInPage {
        next,
        has_login: snapshot.config.login.is_some(),
        has_operators: !snapshot.config.operators.is_empty(),
        error,
    };
    pages::render(status, &page, Forms::LeadElsewhere)
}

impl FromRequestParts<Console> for OperatorSession {
    type Rejection = Response;

    async fn from_request_parts(request: &mut Parts, console: &Console) -> Result<Self, Response> {
        let (gateway, snapshot) = (console.auth.gateway.clone(), console.auth.gateway.snapshot());
        let Some((session, operator)) = current_session(&gateway, &snapshot.config, &request.headers) else {
            return Err(match request.uri.path_and_query().filter(|_| request.method == Method::GET) {
                Some(wanted) => sign_in_page(&snapshot, StatusCode::OK, wanted.as_str(), None),
                None => sign_in_page(
                    &snapshot,
                    StatusCode::FORBIDDEN,
                    "/console",
                    Some("You are not signed in, so nothing was changed."),
                ),
            });
        };
        Ok(Self {
            name: session.credential.subject().unwrap_or(&operator.account.name).into(),
            identity: Identity::new(&operator.account.name, session.credential.person()),
            form_key: gateway.store().keys.name(&["console form", &session.id]),
            id: session.id,
            path: request.uri.path().into(),
            is_from_our_page: pages::is_from_our_page(&request.headers),
            gateway,
            snapshot,
            operator,
        })
    }
}

impl OperatorSession {
    pub fn sites(&self) -> impl Iterator<Item = &Arc<Site>> {
        self.snapshot.sites().filter(|site| self.operator.account.sites.includes(&site.config))
    }

    /// What belongs to no one site, or to one that is gone, is only for those who see everything.
    pub fn sees(&self, site: Option<&str>) -> bool {
        let sites = &self.operator.account.sites;
        sites.is_everything()
            || site.and_then(|id| self.snapshot.site(id)).is_some_and(|site| sites.includes(&site.config))
    }

    pub fn sees_all(&self, sites: &[String]) -> bool {
        sites.iter().all(|site| self.sees(Some(site)))
    }

    /// The freezes that stop something on a site of this operator's.
    pub fn freezes(&self) -> Vec<Freeze> {
        let stops = |freeze: &Freeze, site: &Site| {
            let caller = |name| self.snapshot.config.callers.get(name);
            let reaches = |name| caller(name).is_some_and(|caller| caller.account.sites.includes(&site.config));
            freeze.scope.covers_site(&site.config)
                && (freeze.scope.site_id().is_some() || freeze.scope.caller_name().is_none_or(reaches))
        };
        let is_seen = |freeze: &&Freeze| self.sees(None) || self.sites().any(|site| stops(freeze, site));
        self.gateway.controls().freezes().filter(is_seen).cloned().collect()
    }

    pub fn can_approve(&self) -> bool {
        self.operator.role >= OperatorRole::Approver
    }

    pub fn is_admin(&self) -> bool {
        self.operator.role >= OperatorRole::Admin
    }

    /// Lets an action through if the form was ours and the operator's role suffices.
    pub fn authorize(&self, form_key: &Option<String>, role: OperatorRole) -> Result<(), ErrorPage> {
        let is_ours = form_key
            .as_ref()
            .is_some_and(|given| blake3::hash(given.as_bytes()) == blake3::hash(self.form_key.as_bytes()));
        if !is_ours || !self.is_from_our_page {
            Err(ErrorPage::new(
                StatusCode::FORBIDDEN,
                "This form has expired",
                "Nothing was changed. Go back, reload the page and try again.",
            ))
        } else {
            self.require(role)
        }
    }

    pub fn require(&self, role: OperatorRole) -> Result<(), ErrorPage> {
        let text = || format!("It takes the role {role}, and yours is {}.", self.operator.role);
        if self.operator.role < role {
            Err(ErrorPage::new(StatusCode::FORBIDDEN, "Your role cannot do this", text()))
        } else {
            Ok(())
        }
    }

    pub fn admin(&self) -> Admin<'_> {
        Admin::new(&self.gateway, &self.name)
    }

    pub fn page(&self, page: &impl Template) -> Page {
        Ok(pages::render(StatusCode::OK, page, Forms::StayHere))
    }

    /// Each tab's path and name, and whether this page lies under it.
    pub fn tabs(&self) -> impl Iterator<Item = (String, &'static str, bool)> {
        let here = self
            .path
            .split('/')
            .nth(2)
            .filter(|tab| *tab != "sites")
            .map_or("", |tab| if tab == "rollouts" { "approvals" } else { tab });
        let tabs = [
            ("", "Fleet"),
            ("approvals", "Approvals"),
            ("history", "History"),
            ("undo", "Undo"),
            ("definitions", "Definitions"),
            ("freezes", "Freezes"),
            ("grants", "Grants"),
            ("connect", "Connect"),
        ];
        tabs.into_iter()
            .filter(|(tab, _)| *tab != "undo" || self.is_admin())
            .map(move |(tab, name)| (format!("/console/{tab}").trim_end_matches('/').into(), name, tab == here))
    }
}

#[derive(Deserialize)]
pub(super) struct SignIn {
    token: Option<String>,
    next: Option<String>,
}

pub(super) async fn sign_in(
    State(console): State<Console>,
    Extension(RequestInfo { ip, .. }): Extension<RequestInfo>,
    headers: HeaderMap,
    Form(form): Form<SignIn>,
) -> Page {
    let (gateway, snapshot, next) =
        (&console.auth.gateway, console.auth.gateway.snapshot(), filled(&form.next).unwrap_or("/console"));
    if !pages::is_from_our_page(&headers) {
        return Ok(sign_in_page(&snapshot, StatusCode::FORBIDDEN, next, Some("Sign in from this page.")));
    }
    if filled(&form.token).is_none() && snapshot.config.login.is_some() {
        return begin_login(&console.auth, &headers, LoginPurpose::Console(crate::text::shorten(next, 512).into()))
            .await
            .map_err(sign_in_failed);
    }
    if let Some(token) = filled(&form.token)
        && let Some(onward) = open_session(gateway, Credential::Token(token_digest(token)), next, ip).await
    {
        return Ok(onward);
    }
    let is_within_rate = console.auth.note_failure(ip, "A token at the console's sign-in was no operator's.");
    let status = if is_within_rate { StatusCode::FORBIDDEN } else { StatusCode::TOO_MANY_REQUESTS };
    Ok(sign_in_page(
        &snapshot,
        status,
        next,
        Some("That is not an operator's token. The tokens that AI clients use do not work here."),
    ))
}

#[derive(Deserialize)]
pub(super) struct Keyed {
    pub form_key: Option<String>,
}

pub(super) async fn sign_out(session: OperatorSession, Form(form): Form<Keyed>) -> Page {
    session.authorize(&form.form_key, OperatorRole::Viewer)?;
    session.admin().sign_out(&session.id).await?;
    Ok(cookie().clear(&session.snapshot.config, pages::redirect("/console")))
}

#[derive(Deserialize)]
pub(super) struct Chosen {
    pub form_key: Option<String>,
    pub id: String,
}
