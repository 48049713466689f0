//! Listing and revoking OAuth grants.

use askama::Template;
use axum::Form;

use super::session::{Chosen, OperatorSession};
use super::{Page, not_found, when};
use crate::admin::GrantFilter;
use crate::config::OperatorRole;
use crate::pages;

use crate::store::grants::Grant;

#[derive(Template)]
#[template(path = "console/grants.html")]
struct Grants<'a> {
    session: &'a OperatorSession,
    grants: Vec<Grant>,
}

pub(super) async fn show(session: OperatorSession) -> Page {
    let mut grants = session.gateway.store().grants().await?;
    grants.retain(|grant| session.sees(grant.site()) && !session.gateway.controls().is_revoked(&grant.id));
    session.page(&Grants { session: &session, grants })
}

pub(super) async fn revoke(session: OperatorSession, Form(form): Form<Chosen>) -> Page {
    session.authorize(&form.form_key, OperatorRole::Admin)?;
    let grant = session.gateway.store().grant(&form.id).await?;
    let grant = grant.filter(|grant| session.sees(grant.site())).ok_or_else(not_found)?;
    session.admin().revoke_grants(GrantFilter { id: Some(&grant.id), ..GrantFilter::default() }).await?;
    Ok(pages::redirect("/console/grants"))
}
