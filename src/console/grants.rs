//! Listing and revoking OAuth grants.

use askama::Template;
use axum::Form;

use super::session::{Chosen, OperatorSession};
use super::{Page, not_found, when};
use crate::auth::oauth::FLEET;
use crate::config::OperatorRole;
use crate::pages::{self};
use crate::store::Store;
use crate::store::grants::Grant;

#[derive(Template)]
#[template(path = "console/grants.html")]
struct Grants<'a> {
    session: &'a OperatorSession,
    grants: Vec<Grant>,
}

fn site_of(grant: &Grant) -> Option<&str> {
    grant.endpoint.as_deref().filter(|endpoint| *endpoint != FLEET)
}

pub(super) async fn show(session: OperatorSession) -> Page {
    let mut grants = session.gateway.state.run(Store::grants).await?;
    grants.retain(|grant| session.sees(site_of(grant)));
    session.page(&Grants { session: &session, grants })
}

pub(super) async fn revoke(session: OperatorSession, Form(form): Form<Chosen>) -> Page {
    session.permit(&form.form_key, OperatorRole::Admin)?;
    let grant = session.gateway.state.run(move |state| state.grant(&form.id)).await?;
    let grant = grant.filter(|grant| session.sees(site_of(grant))).ok_or_else(not_found)?;
    let id = grant.id.clone();
    session.gateway.state.run(move |state| state.end_grant(&id)).await?;
    session
        .did(
            site_of(&grant),
            "grant revoke",
            &format!("Revoked the grant of {} to {}.", grant.actor(), grant.client_name),
        )
        .await;
    Ok(pages::redirect("/console/grants"))
}
