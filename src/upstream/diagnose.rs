//! Naming the likely cause of a reply that holds no answer.

use std::sync::LazyLock;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, LOCATION, WWW_AUTHENTICATE};
use http::response::Parts;

use super::failure::{Diagnosis, Failure, FailureKind};
use super::http::SiteClient;
use super::obstacle::{firewall, obstacle};
use crate::json::Json;
use crate::mcp::header;
use crate::text::regex;

pub(super) static ABOUT_SESSION: LazyLock<regex::Regex> = LazyLock::new(|| regex("(?i-u)session|not initialized"));

pub(super) struct BadReply<'a> {
    pub head: &'a Parts,
    pub body: &'a Bytes,
    /// The JSON in the body, if it has any.
    pub json: Option<&'a Json>,
    /// Whether the request was made in a session, which the site may have lost.
    pub is_in_session: bool,
}

impl BadReply<'_> {
    pub fn is_html(&self) -> bool {
        header::text(&self.head.headers, CONTENT_TYPE).is_some_and(|kind| header::is_media_type(kind, "text/html"))
            && !self.body.trim_ascii().is_empty()
            && self.json.is_none()
    }

    /// A member of a JSON-RPC or a WordPress error.
    fn error_member(&self, key: &str) -> Option<String> {
        let json = self.json?;
        Some(json.get("error").filter(|error| error.is_object()).unwrap_or(json.value()).str_at(key)?.into())
    }

    pub fn obstacle(&self) -> Option<Failure> {
        obstacle(self.head, self.body, self.json)
    }

    pub fn diagnose(&self, client: &SiteClient) -> Failure {
        use Diagnosis::{EmptyBody, LostSession, Maintenance, NoRoute, PlainPermalinks, Redirect, ServerError};
        use FailureKind::{BadReply, NotRun, SessionGone, SessionInDoubt, SignIn};

        if let Some(obstacle) = self.obstacle() {
            return obstacle;
        }
        let said =
            self.error_member("message").map_or(String::new(), |message| format!(" ({})", client.quote(&message)));
        let (status, is_html) = (self.head.status.as_u16(), self.is_html());
        let failure = |kind, cause: &str| Failure::new(kind, cause);
        let challenge = header::text(&self.head.headers, WWW_AUTHENTICATE).unwrap_or_default();
        match status {
            300..=399 => {
                let target = header::text(&self.head.headers, LOCATION).and_then(|to| client.config.url.join(to).ok());
                let target = target.map_or("nowhere".into(), |target| client.quote(target.as_str()));
                // PHP may redirect after it has done its work. The web server does so before.
                let is_by_php = matches!(status, 302 | 303) || self.head.headers.contains_key("x-redirect-by");
                let cause = format!(
                    "it redirects to {target} (HTTP {status}), and redirects are never followed: should the upstream's url be that one?"
                );
                failure(if is_by_php { BadReply } else { NotRun }, &cause).diagnosed(Redirect)
            }
            403 if challenge.contains("insufficient_scope") => {
                failure(SignIn, &format!("it wants more scopes than were granted ({})", client.quote(challenge)))
            }
            401 if challenge.contains("resource_metadata") && client.config.oauth.is_none() => {
                let question = "is the token current? It also offers to sign in by OAuth";
                failure(SignIn, &format!("it answered HTTP 401{said}: {question}")).diagnosed(Diagnosis::OffersOAuth)
            }
            // WordPress refuses a password in JSON.
            403 if self.json.is_none()
                && !self.body.is_empty()
                && challenge.is_empty()
                && client.config.basic_credentials().is_some() =>
            {
                firewall(status)
            }
            401 | 403 => {
                let question = "is the password or token current, and does the host pass the Authorization header on?";
                failure(SignIn, &format!("it answered HTTP {status}{said}: {question}"))
            }
            404 if self.error_member("code").is_some_and(|code| code == "rest_no_route") => {
                failure(NotRun, "WordPress has no such route: is the MCP plugin active, and the URL right?")
                    .diagnosed(NoRoute)
            }
            404 if is_html => {
                let cause = "it answered HTTP 404 with an HTML page: is the URL right, and are permalinks plain?";
                failure(NotRun, cause).diagnosed(PlainPermalinks)
            }
            404 if self.is_in_session => {
                let is_certain = ABOUT_SESSION.is_match(&String::from_utf8_lossy(self.body));
                failure(if is_certain { SessionGone } else { SessionInDoubt }, "it keeps forgetting our session")
                    .diagnosed(LostSession)
            }
            404 => {
                failure(NotRun, &format!("it answered HTTP {}{said}", self.head.status)).diagnosed(Diagnosis::NotFound)
            }
            407 => failure(NotRun, "the proxy answered HTTP 407: does its URL have the right user and password?"),
            413 => failure(
                NotRun,
                "it takes no request this large (HTTP 413), so send less, or have its host raise the limit",
            ),
            405 | 406 | 411 | 414 | 415 | 429 | 431 => {
                failure(NotRun, &format!("it answered HTTP {}{said}", self.head.status))
            }
            503 => {
                failure(BadReply, &format!("it answered HTTP 503{said}: is it in maintenance?")).diagnosed(Maintenance)
            }
            500.. => failure(BadReply, &format!("it answered HTTP {status}{said}: its error log should say why"))
                .diagnosed(ServerError),
            400.. if is_html => failure(BadReply, &format!("it answered HTTP {status} with an HTML page")),
            _ if is_html => {
                let cause = "it answered with an HTML page: are permalinks plain? Then its URL needs the form /?rest_route=/...";
                failure(BadReply, cause).diagnosed(PlainPermalinks)
            }
            _ if self.body.trim_ascii().is_empty() => {
                let cause =
                    format!("it answered HTTP {status} with an empty body: did a plugin end the request early?");
                failure(BadReply, &cause).diagnosed(EmptyBody)
            }
            _ if self.json.is_none() => {
                failure(BadReply, &format!("it answered HTTP {status} with something that is not valid JSON"))
            }
            _ => failure(BadReply, &format!("it answered HTTP {status}{said} with JSON that is no answer to the call")),
        }
    }
}
