//! Pages for operators. They are rendered here, load nothing from elsewhere, and never edit a file.

mod activity;
mod approvals;
mod controls;
mod history;
mod overview;
mod session;
mod site;

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use http::StatusCode;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};

pub use activity::Activity;
pub use approvals::shown_arguments;
pub use session::open_session;

use crate::auth::Auth;
use crate::pages::{self, Notice};

#[derive(Clone)]
struct Console {
    auth: Arc<Auth>,
    activity: Arc<Activity>,
}

type Page = Result<Response, Notice>;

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
        .route("/console/history", get(history::list))
        .route("/console/history/export", get(history::export))
        .route("/console/history/{seq}", get(history::show))
        .route("/console/definitions", get(controls::definitions).post(controls::accept))
        .route("/console/freezes", get(controls::freezes).post(controls::freeze))
        .route("/console/freezes/lift", post(controls::unfreeze))
        .route("/console/grants", get(controls::grants).post(controls::revoke))
        .route("/console/connect", get(controls::connect))
        .route("/console/style.css", asset("text/css", pages::STYLE))
        .route("/console/copy.js", asset("text/javascript", include_str!("../../templates/copy.js")))
        .route("/console/icon.svg", asset("image/svg+xml", include_str!("../../templates/icon.svg")))
        .fallback(async || {
            Notice::new(StatusCode::NOT_FOUND, "There is nothing here", "MCP clients connect to /mcp or /sites/ID/mcp.")
                .into_response()
        })
        .layer(DefaultBodyLimit::max(32 << 10))
        .with_state(Console { auth: auth.clone(), activity: activity.clone() })
}

/// What an operator may not see does not exist.
fn not_found() -> Notice {
    Notice::new(StatusCode::NOT_FOUND, "There is nothing here", "It may have ended, expired or been removed.")
}

/// "2027-01-02 10:15 UTC".
fn when(time: impl std::borrow::Borrow<jiff::Timestamp>) -> String {
    time.borrow().strftime("%Y-%m-%d %H:%M UTC").to_string()
}

/// A form's field, which is absent if it was left empty.
fn filled(field: &Option<String>) -> Option<&str> {
    field.as_deref().map(str::trim).filter(|text| !text.is_empty())
}

/// Indents JSON without reading it into a tree, so that numbers stay as they were written.
fn indented(json: &[u8]) -> String {
    use crate::json::{Json, Kind, Scan, Value};
    fn write(value: Value<'_>, depth: usize, out: &mut String) {
        let children: Vec<_> = value
            .elements()
            .map(|element| (None, element))
            .chain(value.members().map(|(key, value)| (Some(key), value)))
            .collect();
        let is_flat = children.iter().all(|(key, child)| key.is_none() && child.kind() == Kind::Number);
        let (open, close) = if value.is_object() { ('{', '}') } else { ('[', ']') };
        match value.as_str() {
            // Escapes could hide from an approver what a text says.
            Some(text) => *out += &serde_json::Value::from(text).to_string(),
            None if children.is_empty() => *out += &String::from_utf8_lossy(value.raw()),
            None => {
                let line = |depth| if is_flat { " ".into() } else { format!("\n{}", "  ".repeat(depth)) };
                for (index, (key, child)) in children.into_iter().enumerate() {
                    *out += &format!("{}{}", if index == 0 { open } else { ',' }, line(depth + 1));
                    if let Some(key) = key {
                        write(key, depth, out);
                        *out += ": ";
                    }
                    write(child, depth + 1, out);
                }
                *out += &format!("{}{close}", line(depth));
            }
        }
    }
    let mut out = String::new();
    if let Ok(json) = Json::parse(json.to_vec(), Scan::WHOLE) {
        match json.value().as_str() {
            Some(start) => out = format!("{start}…"),
            None => write(json.value(), 0, &mut out),
        }
    }
    out
}
