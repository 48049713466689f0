//! The MCP endpoints: one for each site, and one for the fleet.

use std::net::IpAddr;
use std::sync::Arc;

use crate::audit::RequestId;
use crate::gateway::{Principal, Site, Snapshot};
use crate::store::grants::FLEET;

/// What the path of an endpoint says.
#[derive(Clone, Copy)]
pub struct Route<'a> {
    /// `None` for the fleet.
    pub site: Option<&'a str>,
    pub is_old_sse: bool,
}

impl<'a> Route<'a> {
    pub fn parse(path: &'a str) -> Option<Self> {
        let path = path.trim_end_matches('/');
        let old_sse = path.strip_suffix("/sse");
        let site = match old_sse.unwrap_or(path).trim_end_matches('/').strip_suffix("/mcp")? {
            "" => None,
            before => Some(before.strip_prefix("/sites/").filter(|id| !id.is_empty() && !id.contains('/'))?),
        };
        Some(Self { site, is_old_sse: old_sse.is_some() })
    }
}

/// An endpoint's path. `site` is `None` for the fleet's.
pub fn path_of(site: Option<&str>) -> String {
    site.map_or("/mcp".into(), |id| format!("/sites/{id}/mcp"))
}

#[derive(Clone)]
pub enum Endpoint {
    Site(Arc<Site>),
    Fleet,
}

impl Endpoint {
    /// `site` is `None` for the fleet endpoint. One that the caller may not reach does not exist.
    pub fn find(site: Option<&str>, snapshot: &Snapshot, principal: &Principal) -> Option<Self> {
        site.map_or(Some(Self::Fleet), |id| snapshot.site_for(&principal.caller, id).cloned().map(Self::Site))
    }

    pub(super) fn site(&self) -> Option<&Arc<Site>> {
        if let Self::Site(site) = self { Some(site) } else { None }
    }

    pub(super) fn site_id(&self) -> Option<&str> {
        self.site().map(|site| site.id())
    }

    /// What sealed values are bound to.
    pub(super) fn name(&self) -> &str {
        self.site_id().unwrap_or(FLEET)
    }
}

/// A request that has been authenticated and routed.
#[derive(Clone)]
pub struct Arrival {
    pub id: RequestId,
    pub ip: IpAddr,
    pub snapshot: Arc<Snapshot>,
    pub principal: Principal,
    pub endpoint: Endpoint,
}
