//! Listing and revoking OAuth grants.

use askama::Template;
use axum::Form;

use super::session::{Chosen, Visitor};
use super::{Page, not_found, when};
use crate::auth::oauth::FLEET;
use crate::config::OperatorRole;
use crate::pages::{self};
use crate::store::State;
use crate::store::grants::Grant;

#[derive(Template)]
#[template(path = "console/grants.html")]
struct Grants<'a> {
    visitor: &'a Visitor,
    grants: Vec<Grant>,
}

fn site_of(grant: &Grant) -> Option<&str> {
    grant.endpoint.as_deref().filter(|endpoint| *endpoint != FLEET)
}

pub(super) async fn show(visitor: Visitor) -> Page {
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
