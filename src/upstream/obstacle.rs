//! Recognizing what hosts put in front of a site: firewalls, challenges, lock-outs and throttles.

use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::response::Parts;
use memchr::memmem;

use super::failure::{Diagnosis, Failure, FailureKind};
use crate::json::Json;
use crate::mcp::header;
use crate::net::retry_after;

/// Only these hosts' filters set them: SiteGround, Cloudflare, AWS, Vercel and Sucuri.
const CHALLENGE_HEADERS: [&str; 5] =
    ["sg-captcha", "cf-mitigated", "x-amzn-waf-action", "x-vercel-mitigated", "x-sucuri-block"];
/// From the pages of challenges that come with no such header.
const CHALLENGE_MARKS: [&str; 7] = [
    "/.well-known/sgcaptcha/",
    "<title>Just a moment...</title>",
    "cf-browser-verification",
    "<title>One moment, please...</title>",
    "sucuri_cloudproxy_js",
    "Incapsula incident ID",
    "<title>Bot Verification</title>",
];
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);
/// WordPress asks for this long during any update, though most take seconds.
const WORDPRESS_MAINTENANCE: Duration = Duration::from_secs(600);
const MAINTENANCE_RECHECK: Duration = Duration::from_secs(15);

pub(super) fn firewall(status: u16) -> Failure {
    let question = "does it hold a script or an iframe, or is this server's address banned?";
    Failure::new(FailureKind::Blocked, format!("a firewall refused the request (HTTP {status}): {question}"))
}

/// `None` for a reply that may be the site's own word on the request. `json` is what its body holds.
pub(super) fn obstacle(head: &Parts, body: &[u8], json: Option<&Json>) -> Option<Failure> {
    let (status, wait) = (head.status.as_u16(), retry_after(&head.headers));
    let is_html =
        header::text(&head.headers, CONTENT_TYPE).is_some_and(|kind| header::is_media_type(kind, "text/html"));
    let is_page = json.is_none() && body.trim_ascii_start().first().is_some_and(|first| is_html || *first == b'<');
    let says = |text: &str| is_page && memmem::find(body, text.as_bytes()).is_some();
    let blocked = |cause: &str| Failure::new(FailureKind::Blocked, cause);
    let is_challenge = CHALLENGE_HEADERS.iter().any(|name| head.headers.contains_key(*name))
        || (status != 500 && CHALLENGE_MARKS.into_iter().any(says))
        || json
            .and_then(|json| json.value().str_at("message"))
            .is_some_and(|message| message.starts_with("Access denied by Imunify360"));
    let failure = match status {
        _ if is_challenge => {
            blocked("its host answered with a challenge for browsers: is this server's address allowed there?")
        }
        503 if says("Wordfence") => {
            blocked("Wordfence has locked this server out, often for failed logins").diagnosed(Diagnosis::LockedOut)
        }
        // ModSecurity answers 406 or 418 on some hosts.
        403 | 406 | 418 if is_page || (is_html && json.is_none()) || body.starts_with(b"error code: 10") => {
            firewall(status)
        }
        429 if wait.is_some() => Failure::new(FailureKind::NotRun, "it asks for fewer requests (HTTP 429)"),
        503 if wait.is_some() => {
            Failure::bad_reply("it answered HTTP 503: is it in maintenance?").diagnosed(Diagnosis::Maintenance)
        }
        _ => return None,
    };
    let obeyed = |wait| match status {
        503 if wait == WORDPRESS_MAINTENANCE && failure.kind != FailureKind::Blocked => MAINTENANCE_RECHECK,
        _ => MAX_RETRY_AFTER.min(wait),
    };
    Some(Failure { retry_after: wait.map(obeyed), ..failure })
}
