//! What a WordPress site tells strangers at its REST root.

use std::time::Duration;

use serde_json::Value;
use url::Url;

use super::spec::clean_name;
use crate::config::Roots;
use crate::net::Client;
use crate::upstream::rest_roots;

pub const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_BYTES: usize = 16 << 20;
/// A handshake is a POST, and at routes with these words in them a POST does something else.
const OTHER_JOBS: &str = "admin auth authorize callback config connect consent disconnect install jwt key keys login messages \
    oauth option options register revoke setting settings status test toggle token tokens upload well";

pub struct RestIndex {
    pub root: Url,
    index: Value,
}

impl RestIndex {
    /// `None` for a site that is no WordPress, or hides its index. Whatever is wrong, trying its servers says.
    pub async fn find(home: &Url, roots: &Roots) -> Option<Self> {
        let client = Client::trusting(roots);
        let page =
            client.fetch(http::Request::get(home.as_str()).body(Default::default()).ok()?, MAX_BYTES, TIMEOUT).await;
        for root in rest_roots(home, page.as_ref().map_or(&http::HeaderMap::new(), |page| page.headers())) {
            if let Ok(index) = client.get_json::<Value>(root.as_str(), MAX_BYTES, TIMEOUT).await
                && (index.get("namespaces").is_some() || index.get("routes").is_some())
            {
                return Some(Self { root, index });
            }
        }
        None
    }

    pub fn name(&self) -> Option<String> {
        let entities = [("&#039;", "'"), ("&quot;", "\""), ("&lt;", "<"), ("&gt;", ">"), ("&amp;", "&")];
        let name = self.index.get("name")?.as_str()?.to_owned();
        clean_name(&entities.iter().fold(name, |name, (entity, text)| name.replace(entity, text)))
    }

    /// The page that makes Application Passwords. One on another host is not offered: it would ask for the login.
    pub fn authorization_page(&self) -> Option<Url> {
        let page: Url = self
            .index
            .pointer("/authentication/application-passwords/endpoints/authorization")?
            .as_str()?
            .parse()
            .ok()?;
        let host = |url: &Url| url.host_str().map(|host| host.trim_start_matches("www.").to_owned());
        (host(&page) == host(&self.root) && (page.scheme() == "https" || page.scheme() == self.root.scheme()))
            .then_some(page)
    }

    /// The routes that look like MCP servers.
    pub fn mcp_routes(&self) -> impl Iterator<Item = &str> {
        let namespaces = self.index.get("namespaces").and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
        let routes = self.index.get("routes").and_then(Value::as_object).into_iter().flatten();
        let is_namespace =
            move |route: &str| namespaces.iter().any(|namespace| route.strip_prefix('/') == namespace.as_str());
        routes
            .filter(move |(route, about)| looks_like_mcp(route, about, is_namespace(route)))
            .map(|(route, _)| route.as_str())
    }
}

fn looks_like_mcp(route: &str, about: &Value, is_namespace: bool) -> bool {
    let methods = about.get("methods").and_then(Value::as_array);
    let takes = |method: &str| methods.map(|methods| methods.iter().any(|own| own == method));
    let is_plain =
        route.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/-_.".contains(&byte)) && !route.contains("..");
    let has_other_job = route
        .to_lowercase()
        .split(['/', '-', '_', '.'])
        .any(|word| OTHER_JOBS.split_whitespace().any(|job| job == word));
    let steps: Vec<_> = route.trim_start_matches('/').split('/').collect();
    let is_named_so = match steps.as_slice() {
        ["mcp", _] => !is_namespace,
        [_, .., last] => {
            last.ends_with("mcp")
                || last.ends_with("mcp-server")
                || (route.contains("mcp") && ["http", "streamable"].contains(last))
        }
        _ => false,
    };
    // The MCP Adapter's servers take these three, wherever they are.
    let has_its_methods =
        route.contains("mcp") && ["GET", "POST", "DELETE"].iter().all(|method| takes(method) == Some(true));
    is_plain
        && takes("POST") != Some(false)
        && if matches!(steps.as_slice(), ["mcp", _]) && has_its_methods {
            true
        } else {
            !has_other_job && (is_named_so || has_its_methods)
        }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_handshake_goes_only_to_what_looks_like_a_server() {
        let (post, all) = (json!({"methods": ["POST"]}), json!({"methods": ["POST", "GET", "DELETE"]}));
        let servers = [
            ("/shop/mcp", &post),
            ("/mcp/admin-tools", &all),
            ("/mcp/any", &json!({})),
            ("/mcp/v1/http", &post),
            ("/mcp-tools/v1/serve", &all),
        ];
        let others = [
            ("/mcp/v1/oauth/token", &post),
            ("/mcp/oauth", &post),
            ("/mcp/v1/.well-known/oauth-protected-resource", &all),
            ("/crm/v2/settings/mcp", &all),
            ("/crm/v2/mcp/install-adapter", &post),
            ("/crm/v2/mcp/reset", &post),
            ("/shop/mcp/(?P<id>\\d+)", &all),
            ("/shop/mcp", &json!({"methods": ["GET"]})),
            ("/wp/v2/posts", &all),
        ];
        assert!(servers.iter().all(|(route, about)| looks_like_mcp(route, about, false)));
        assert_eq!(others.iter().find(|(route, about)| looks_like_mcp(route, about, false)), None);
    }
}
