//! What the consent page, the console and reports share: escaping, headers, cookies and charts.

mod chart;

use std::fmt;
use std::time::Duration;

use askama::Template;
use askama::filters::{Escaper, Html};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::{self, HeaderMap, HeaderValue};

pub use chart::{Bar, Chart};

use crate::config::Config;
use crate::mcp::header::text;
use crate::text::visible;

pub const STYLE: &str = include_str!("../../templates/style.css");

/// Every value in a template goes through this: it stays text, and nothing in it is invisible.
#[derive(Clone, Copy)]
pub struct AsText;

impl Escaper for AsText {
    fn write_escaped_str<W: fmt::Write>(&self, out: W, text: &str) -> fmt::Result {
        let is_plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        Html.write_escaped_str(out, &if is_plain { text.into() } else { visible(text) })
    }
}

/// Browsers hold the redirects that follow a form to the policy too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Forms {
    StayHere,
    LeadElsewhere,
}

pub fn render(status: StatusCode, page: &impl Template, forms: Forms) -> Response {
    const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; base-uri 'none'; frame-ancestors 'none'";
    let policy = if forms == Forms::StayHere { format!("{POLICY}; form-action 'self'") } else { POLICY.into() };
    let headers = [
        (header::CONTENT_TYPE, "text/html; charset=utf-8"),
        (header::CONTENT_SECURITY_POLICY, &policy),
        (header::X_FRAME_OPTIONS, "DENY"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    page.render().map_or_else(
        |_| StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        |html| (status, headers, html).into_response(),
    )
}

pub fn redirect(to: &str) -> Response {
    (StatusCode::SEE_OTHER, [(header::LOCATION, to)]).into_response()
}

/// Whether a form was sent from a page of ours, as far as the browser says. Origins that may call the
/// MCP endpoints are not ours.
pub fn is_from_our_page(headers: &HeaderMap) -> bool {
    let origin = text(headers, header::ORIGIN).and_then(|origin| origin.split_once("://")).map(|(_, host)| host);
    match text(headers, "sec-fetch-site") {
        Some(site) => site == "same-origin" || site == "none",
        None => origin.zip(text(headers, header::HOST)).is_none_or(|(origin, host)| origin.eq_ignore_ascii_case(host)),
    }
}

/// A page that says one thing.
#[derive(Template)]
#[template(path = "notice.html")]
pub struct ErrorPage {
    status: StatusCode,
    title: &'static str,
    text: String,
    /// Where it leads, and what is shown for that.
    link: Option<Box<(String, String)>>,
}

impl ErrorPage {
    pub fn new(status: StatusCode, title: &'static str, text: impl Into<String>) -> Self {
        Self { status, title, text: text.into(), link: None }
    }

    pub fn with_link(self, url: String, shown: String) -> Self {
        Self { link: Some(Box::new((url, shown))), ..self }
    }
}

impl IntoResponse for ErrorPage {
    fn into_response(self) -> Response {
        render(self.status, &self, Forms::StayHere)
    }
}

impl From<crate::store::StoreError> for ErrorPage {
    fn from(_: crate::store::StoreError) -> Self {
        Self::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "The store cannot be reached",
            "Nothing was changed. Try again in a moment.",
        )
    }
}

/// A cookie that scripts cannot read and other sites' forms do not carry.
pub struct Cookie(String);

impl Cookie {
    pub fn new(name: String) -> Self {
        Self(name)
    }

    /// Over HTTPS, the prefix keeps a sibling domain from setting it.
    fn prefix(config: &Config) -> &'static str {
        if config.public_url.scheme() == "https" { "__Host-" } else { "" }
    }

    pub fn get<'a>(&self, config: &Config, headers: &'a HeaderMap) -> Option<&'a str> {
        let mut all = headers
            .get_all(header::COOKIE)
            .iter()
            .filter_map(|value| value.to_str().ok())
            .flat_map(|value| value.split(';'));
        all.find_map(|cookie| {
            cookie.trim().strip_prefix(Self::prefix(config))?.strip_prefix(&self.0)?.strip_prefix('=')
        })
    }

    pub fn set(&self, config: &Config, value: &str, lifetime: Duration, mut response: Response) -> Response {
        let (prefix, name, seconds) = (Self::prefix(config), &self.0, lifetime.as_secs());
        let cookie = format!(
            "{prefix}{name}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{}",
            if prefix.is_empty() { "" } else { "; Secure" }
        );
        HeaderValue::try_from(cookie).ok().map(|cookie| response.headers_mut().append(header::SET_COOKIE, cookie));
        response
    }

    pub fn clear(&self, config: &Config, response: Response) -> Response {
        self.set(config, "", Duration::ZERO, response)
    }
}

/// "12,345".
pub fn thousands(number: impl std::borrow::Borrow<u64>) -> String {
    let digits = number.borrow().to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}
