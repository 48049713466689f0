//! Showing and accepting changed definitions.

use askama::Template;
use axum::Form;
use futures_util::future::try_join_all;
use http::StatusCode;

use super::session::{Chosen, OperatorSession};
use super::{Page, not_found};
use crate::catalog;
use crate::config::OperatorRole;
use crate::gateway::changes_across;
use crate::pages::{self, ErrorPage};

const MAX_DIFFS_SHOWN: usize = 50;

struct DefinitionRow {
    tool: String,
    digest: String,
    sites: Vec<String>,
    diff: Vec<String>,
}

#[derive(Template)]
#[template(path = "console/definitions.html")]
struct Definitions<'a> {
    session: &'a OperatorSession,
    changes: Vec<DefinitionRow>,
    more: usize,
}

pub(super) async fn show(session: OperatorSession) -> Page {
    try_join_all(session.sites().map(|site| site.load_stored())).await?;
    let all = changes_across(session.sites(), &session.gateway.controls());
    let more = all.len().saturating_sub(MAX_DIFFS_SHOWN);
    let changes = all.into_iter().take(MAX_DIFFS_SHOWN).map(|(changed, sites)| DefinitionRow {
        diff: catalog::diff(&changed.old, &changed.new),
        digest: changed.new.digest.to_string(),
        tool: changed.tool,
        sites,
    });
    session.page(&Definitions { session: &session, changes: changes.collect(), more })
}

pub(super) async fn accept(session: OperatorSession, Form(form): Form<Chosen>) -> Page {
    session.authorize(&form.form_key, OperatorRole::Admin)?;
    try_join_all(session.snapshot.sites().map(|site| site.load_stored())).await?;
    let mut changes = changes_across(session.snapshot.sites(), &session.gateway.controls());
    changes.retain(|(changed, _)| changed.new.digest.to_hex().as_str() == form.id);
    let sites: Vec<_> = changes.iter().flat_map(|(_, sites)| sites.iter().map(String::as_str)).collect();
    let (changed, _) =
        changes.first().filter(|_| sites.iter().any(|site| session.sees(Some(site)))).ok_or_else(not_found)?;
    // Acceptance is by content, and so holds for every site that has the change.
    if !sites.iter().all(|site| session.sees(Some(site))) {
        return Err(ErrorPage::new(
            StatusCode::FORBIDDEN,
            "This change reaches further",
            "Only an administrator of all sites can accept it.",
        ));
    }
    session.admin().accept(&[(changed.tool.clone(), changed.new.clone())], &sites).await?;
    Ok(pages::redirect("/console/definitions"))
}
