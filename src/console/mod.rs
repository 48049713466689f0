//! Pages for operators. They are rendered here, load nothing from elsewhere, and never edit a file.

mod activity;
mod approvals;
mod connect;
mod definitions;
mod difference;
mod freezes;
mod grants;
mod history;
mod overview;
mod rollouts;
mod session;
mod site;
mod undo;

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use http::StatusCode;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};

pub use activity::Activity;

use crate::admin::AdminError;
use crate::auth::Auth;
use crate::pages::{self, ErrorPage};

#[derive(Clone)]
struct Console {
    auth: Arc<Auth>,
    activity: Arc<Activity>,
}

type Page = Result<Response, ErrorPage>;

pub fn routes(auth: &Arc<Auth>, activity: &Arc<Activity>) -> Router {
    let asset = |kind: &'static str, text: &'static str| {
        get(async move || ([(CONTENT_TYPE, kind), (CACHE_CONTROL, "max-age=300")], text))
    };
    Router::new()
        .route("/", get(async || pages::redirect("/console")))
        .route("/console", get(overview::show))
        .route("/console/sign-in", post(session::sign_in))
        .route("/console/sign-out", post(session::sign_out))
        .route("/console/sites/{id}", get(site::show))
        .route("/console/approvals", get(approvals::list))
        .route("/console/approvals/{id}", get(approvals::show).post(approvals::decide))
        .route("/console/rollouts/{id}", get(rollouts::show).post(rollouts::stop))
        .route("/console/history", get(history::list))
        .route("/console/history/export", get(history::export))
        .route("/console/history/{seq}", get(history::show))
        .route("/console/undo", get(undo::preview).post(undo::undo))
        .route("/console/definitions", get(definitions::show).post(definitions::accept))
        .route("/console/freezes", get(freezes::show).post(freezes::freeze))
        .route("/console/freezes/lift", post(freezes::unfreeze))
        .route("/console/grants", get(grants::show).post(grants::revoke))
        .route("/console/connect", get(connect::show))
        .route("/console/style.css", asset("text/css", pages::STYLE))
        .route("/console/copy.js", asset("text/javascript", include_str!("../../templates/copy.js")))
        .route("/console/icon.svg", asset("image/svg+xml", include_str!("../../templates/icon.svg")))
        .fallback(async || {
            ErrorPage::new(
                StatusCode::NOT_FOUND,
                "There is nothing here",
                "MCP clients connect to /mcp or /sites/ID/mcp.",
            )
            .into_response()
        })
        .layer(DefaultBodyLimit::max(32 << 10))
        .with_state(Console { auth: auth.clone(), activity: activity.clone() })
}

impl From<AdminError> for ErrorPage {
    fn from(error: AdminError) -> Self {
        match error {
            AdminError::Store(error) => error.into(),
            AdminError::Outlasted(freeze) => Self::new(
                StatusCode::CONFLICT,
                "A freeze that lasts longer is in force",
                format!("{freeze} Nothing was changed. Lift it first, or give no period."),
            ),
            AdminError::Lost => Self::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "This may not hold",
                "The store lost its contents just then. Do it again.",
            ),
            AdminError::Unrecorded(_) => Self::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "It was done, but is not recorded yet",
                "The audit log cannot be written. Is the disk full?",
            ),
        }
    }
}

/// What an operator may not see does not exist.
fn not_found() -> ErrorPage {
    ErrorPage::new(StatusCode::NOT_FOUND, "There is nothing here", "It may have ended, expired or been removed.")
}

/// "2027-01-02 10:15 UTC".
fn when(time: impl std::borrow::Borrow<jiff::Timestamp>) -> String {
    time.borrow().strftime("%Y-%m-%d %H:%M UTC").to_string()
}

/// A form's field, which is absent if it was left empty.
fn filled(field: &Option<String>) -> Option<&str> {
    field.as_deref().map(str::trim).filter(|text| !text.is_empty())
}
