//! The REST routes of a site's own post types and taxonomies.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use url::Url;

use super::reply::data_in;
use crate::config::RouteOf;
use crate::upstream::failure::Failure;
use crate::upstream::http::SiteClient;
use crate::upstream::rest::exchange::RestRequest;

/// Routes that have tools and levels of their own, whatever type claims to live there.
const RESERVED: [&str; 10] =
    ["users", "plugins", "themes", "settings", "comments", "media", "menus", "menu-items", "templates", "widgets"];

/// By slug, without a slash before it.
type Known = BTreeMap<String, String>;

#[derive(Default)]
pub struct Routes(Mutex<BTreeMap<RouteOf, Known>>);

/// Menus, templates and the like are stored as posts, but are no content.
fn is_structural(slug: &str) -> bool {
    slug.starts_with("wp_") || ["attachment", "nav_menu_item", "nav_menu"].contains(&slug)
}

impl Routes {
    /// The inner error lists the slugs that there are.
    pub async fn find(
        &self,
        kind: RouteOf,
        slug: &str,
        client: &SiteClient,
        root: &Url,
    ) -> Result<Result<String, Vec<String>>, Failure> {
        if let Some(route) = self.0.lock().get(&kind).and_then(|known| known.get(slug)) {
            return Ok(Ok(route.clone()));
        }
        let known = read(kind, client, root).await.map_err(Failure::before_call)?;
        let found = known.get(slug).cloned().ok_or_else(|| known.keys().cloned().collect());
        self.0.lock().insert(kind, known);
        Ok(found)
    }

    pub fn forget(&self) {
        self.0.lock().clear();
    }
}

async fn read(kind: RouteOf, client: &SiteClient, root: &Url) -> Result<Known, Failure> {
    let path = match kind {
        RouteOf::PostType => "/wp/v2/types",
        RouteOf::Taxonomy => "/wp/v2/taxonomies",
    };
    let reply = RestRequest::get(path, &[]).send(client, root, None).await?;
    if !reply.head.status.is_success() {
        return Err(reply.as_bad().diagnose(client));
    }
    let is_plain = |text: &str| {
        text.len() <= 100 && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/-_".contains(&byte))
    };
    let types = data_in(&reply, client)?.value().expand();
    let routes = types.value().members().filter_map(|(slug, about)| {
        let (slug, base) = (slug.as_str()?, about.str_at("rest_base")?);
        let route = format!("{}/{base}", about.str_at("rest_namespace").as_deref().unwrap_or("wp/v2"));
        let is_content =
            !is_structural(&slug) && !route.strip_prefix("wp/v2/").is_some_and(|base| RESERVED.contains(&base));
        (is_content && is_plain(&slug) && is_plain(&route)).then(|| (slug.into(), route))
    });
    Ok(routes.collect())
}
