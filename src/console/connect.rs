//! The page that sets up a client.

use askama::Template;
use axum::extract::Query;
use serde::Deserialize;

use super::session::OperatorSession;
use super::{Page, filled};
use crate::connect::{ClientApp, ClientSetup};

#[derive(Template)]
#[template(path = "console/connect.html")]
struct Connect<'a> {
    session: &'a OperatorSession,
    client: ClientApp,
    site: &'a str,
    setup: ClientSetup,
}

#[derive(Deserialize)]
pub(super) struct Picked {
    client: Option<ClientApp>,
    site: Option<String>,
}

pub(super) async fn show(session: OperatorSession, Query(picked): Query<Picked>) -> Page {
    let (client, site) = (
        picked.client.unwrap_or(ClientApp::Claude),
        filled(&picked.site).filter(|id| session.sites().any(|site| site.id() == *id)),
    );
    session.page(&Connect {
        session: &session,
        client,
        site: site.unwrap_or_default(),
        setup: client.setup(&session.snapshot.config, site),
    })
}
