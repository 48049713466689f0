//! Finding a site's REST root, and making sure that it knows who we are.
//!
//! WordPress can serve a request whose password is wrong as an anonymous one, and a read then quietly
//! lacks drafts and private posts. So the sign-in is checked on a route that strangers are refused.

use http::header::{CACHE_CONTROL, LINK};
use http::{HeaderMap, StatusCode};
use tokio::sync::Mutex;
use tokio::time::Instant;
use url::Url;

use super::reply::error_code;
use crate::net::{Body, Resend};
use crate::upstream::failure::{Diagnosis, Failure, FailureKind};
use crate::upstream::http::SiteClient;
use crate::upstream::rest::exchange::{RestReply, RestRequest};

#[derive(Clone)]
pub struct SignedIn {
    pub root: Url,
    /// Whether the site's replies to a user forbid caching, which tells them from its replies to a stranger.
    marks_replies: bool,
}

fn forbids_caching(reply: &RestReply) -> bool {
    reply
        .head
        .headers
        .get_all(CACHE_CONTROL)
        .iter()
        .any(|value| value.to_str().is_ok_and(|value| value.contains("no-cache")))
}

impl SignedIn {
    pub fn may_have_lapsed(&self, reply: &RestReply) -> bool {
        reply.head.status == StatusCode::UNAUTHORIZED || (self.marks_replies && !forbids_caching(reply))
    }
}

pub fn is_rest_root(url: &Url) -> bool {
    url.path().trim_end_matches('/').ends_with("/wp-json")
        || url.query_pairs().any(|(key, route)| key == "rest_route" && route.trim_matches('/').is_empty())
}

/// Without credentials, only checks that this is a REST root.
pub async fn check_sign_in(client: &SiteClient, root: &Url) -> Result<SignedIn, Failure> {
    let mut reply = RestRequest::get("/wp/v2/users/me", &[("_fields", "id")]).send(client, root, None).await?;
    let mut is_user = reply.json.as_ref().is_some_and(|user| user.get("id").is_some());
    // Security plugins take the routes of users away.
    if matches!(reply.head.status.as_u16(), 403 | 404) && error_code(&reply).is_some() {
        reply = RestRequest::get("/wp/v2/types/post", &[("context", "edit"), ("_fields", "slug")])
            .send(client, root, None)
            .await?;
        is_user = reply.json.as_ref().is_some_and(|kind| kind.get("slug").is_some())
            || error_code(&reply)
                .is_some_and(|code| code == "rest_forbidden_context" && reply.head.status == StatusCode::FORBIDDEN);
    }
    let is_stranger_by_choice =
        !client.config.signs_in() && reply.head.status == StatusCode::UNAUTHORIZED && error_code(&reply).is_some();
    if is_user || is_stranger_by_choice {
        return Ok(SignedIn { root: root.clone(), marks_replies: is_user && forbids_caching(&reply) });
    }
    let failure = reply.as_bad().diagnose(client);
    match failure.diagnosis {
        None | Some(Diagnosis::NoRoute | Diagnosis::NotFound | Diagnosis::PlainPermalinks | Diagnosis::EmptyBody)
            if failure.kind != FailureKind::SignIn =>
        {
            let cause = format!(
                "WordPress's REST API does not answer there (HTTP {}): is the url the site's home page?",
                reply.head.status.as_u16()
            );
            Err(Failure::new(FailureKind::NotRun, cause).diagnosed(Diagnosis::NoRestApi))
        }
        _ => Err(failure.before_call()),
    }
}

/// The REST roots that a home page may have, likeliest first. One that its `Link` header names is taken on
/// the home page's own origin, so that no reply can send the credentials elsewhere.
pub fn rest_roots(home: &Url, headers: &HeaderMap) -> Vec<Url> {
    let links = headers.get_all(LINK).iter().filter_map(|value| value.to_str().ok()).flat_map(|value| value.split(','));
    let linked = links
        .filter(|link| link.contains("https://api.w.org/"))
        .find_map(|link| home.join(link.split_once('<')?.1.split_once('>')?.0).ok());
    let on_home = |path: &str, query: Option<&str>| {
        let mut url = home.clone();
        url.set_path(path);
        url.set_query(query);
        url
    };
    let folder = home.path().trim_end_matches('/');
    let mut roots = Vec::from_iter(linked.map(|root| on_home(root.path(), root.query())));
    for usual in [on_home(&format!("{folder}/wp-json/"), None), on_home(&format!("{folder}/"), Some("rest_route=/"))] {
        if !roots.contains(&usual) {
            roots.push(usual);
        }
    }
    roots
}

async fn find_root(client: &SiteClient) -> Result<SignedIn, Failure> {
    let home = &client.config.url;
    if is_rest_root(home) {
        return check_sign_in(client, home).await;
    }
    let mut request = http::Request::get(home.as_str())
        .body(bytes::Bytes::new())
        .map_err(|error| Failure::new(FailureKind::NotRun, error.to_string()))?;
    request.headers_mut().extend(client.config.headers.clone());
    let (head, page) = client.send(|| request.clone().map(Body::from), Resend::Safe, None).await?.into_parts();
    page.drain();
    let mut first_failure = None;
    for root in rest_roots(home, &head.headers) {
        match check_sign_in(client, &root).await {
            Err(failure) if failure.kind == FailureKind::NotRun && !failure.is_beyond_protocol() => {
                _ = first_failure.get_or_insert(failure)
            }
            checked => return checked,
        }
    }
    Err(first_failure.unwrap_or_else(Failure::late_list))
}

#[derive(Default)]
pub struct SignIn(Mutex<Option<(Instant, Result<SignedIn, Failure>)>>);

impl SignIn {
    /// The last check, if it succeeded.
    pub async fn current(&self, client: &SiteClient) -> Result<SignedIn, Failure> {
        self.checked_since(None, client).await
    }

    /// Those who ask while it is being checked share that check.
    pub async fn check(&self, client: &SiteClient) -> Result<SignedIn, Failure> {
        self.checked_since(Some(Instant::now()), client).await
    }

    async fn checked_since(&self, since: Option<Instant>, client: &SiteClient) -> Result<SignedIn, Failure> {
        let (arrived, mut last) = (Instant::now(), self.0.lock().await);
        let checked = match &*last {
            Some((when, Ok(signed_in))) if since.is_none_or(|since| *when > since) => return Ok(signed_in.clone()),
            Some((when, Err(failure))) if *when > arrived => return Err(failure.clone()),
            Some((_, Ok(before))) => match check_sign_in(client, &before.root).await {
                // Its permalinks have changed.
                Err(failure) if failure.kind == FailureKind::NotRun && !failure.is_beyond_protocol() => {
                    find_root(client).await
                }
                checked => checked,
            },
            _ => find_root(client).await,
        };
        last.insert((Instant::now(), checked.map_err(Failure::before_call))).1.clone()
    }
}
