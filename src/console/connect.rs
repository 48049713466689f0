//! The page that sets up a client.

use askama::Template;
use axum::extract::Query;
use serde::Deserialize;

use super::session::Visitor;
use super::{Page, filled};
use crate::connect::{Client, SetUp};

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

pub(super) async fn show(visitor: Visitor, Query(picked): Query<Picked>) -> Page {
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
