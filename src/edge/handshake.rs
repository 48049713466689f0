//! Handshakes and lists, which are answered from the catalog and spend no rate.

use serde_json::{Value, json};

use super::fleet::{self, LIST_TIMEOUT};
use super::request::{Request, Served, Session, masked_name};
use super::{Edge, Endpoint, fold, render};
use crate::call::RequestContext;
use crate::gateway::{Site, list_result};
use crate::json::{Json, Kind, Patched};
use crate::mcp::{Capabilities, IMPLEMENTATION, Method, Revision, RpcError};
use crate::store::Purpose;
use crate::text::count;
use crate::upstream::{Failure, ServerInfo};

impl Edge {
    pub(super) async fn initialize(&self, request: Request) -> Served {
        let (session, result) = greet(&request).await;
        let id = self.gateway.state.keys.seal(
            Purpose::Session,
            &[&request.context.principal.owner, request.endpoint.name()],
            &session,
        );
        Served::Session(id, request.voice.response(Ok(result), None).1)
    }

    pub(super) async fn list(&self, request: &Request) -> Result<Patched, RpcError> {
        let (context, method) = (&request.context, request.voice.method);
        if request.params.get("cursor").is_some_and(|cursor| cursor.kind() != Kind::Null && !cursor.is("")) {
            return Err(RpcError::invalid_params("Invalid cursor: every list is one page"));
        }
        let Endpoint::Site(site) = &request.endpoint else {
            if method != Method::ListTools {
                return Ok(Patched::new(list_result(method, std::iter::empty())));
            }
            Box::pin(fleet::load(context, context.snapshot.sites_for(&context.principal.caller), LIST_TIMEOUT)).await;
            return Ok(Patched::new(self.folded_list(context)));
        };
        if !site.is_ready()
            && let Err(failure) = Box::pin(load_for_list(context, site)).await
        {
            return render::stop(
                failure.refusal(&site.label.title, false).into(),
                method,
                request.arrival_id,
                Some(site),
            );
        }
        let mut list = Patched::new(context.view(site).list(method, request.voice.is_stateless()).clone());
        site.label.name_result(&mut list);
        Ok(list)
    }
}

/// With one upstream's list at hand, a slow one holds nothing up for long. With none, it is worth the wait.
async fn load_for_list(context: &RequestContext, site: &Site) -> Result<(), Failure> {
    let (controls, is_unknown) = (context.gateway.controls().clone(), || context.view(site).is_unknown());
    if site.is_overdue(LIST_TIMEOUT) && !is_unknown() {
        return Ok(());
    }
    let mut loaded = site.load_all(&controls, LIST_TIMEOUT).await;
    if loaded == Err(Failure::late_list()) && is_unknown() {
        loaded = site.load_all(&controls, site.timeout().min(4 * LIST_TIMEOUT)).await;
    }
    if is_unknown() { loaded } else { Ok(()) }
}

/// Answers `initialize`, and says what the session is.
async fn greet(request: &Request) -> (Session, Patched) {
    let params = request.params.value();
    let revision = Revision::negotiate(&params.str_at("protocolVersion").unwrap_or_default());
    let session = Session {
        revision: Some(revision),
        capabilities: params.get("capabilities").map(Capabilities::read).unwrap_or_default(),
        client: masked_name(params.get("clientInfo"), &request.context.snapshot),
        nonce: rand::random::<u64>().max(1),
    };
    let mut server: Value = serde_json::from_str(IMPLEMENTATION).unwrap_or_default();
    let title = request.endpoint.site().map_or("Sitewarden", |site| &site.config.name);
    server.as_object_mut().map(|server| server.insert("title".into(), title.into()));
    (session, introduction(request, json!({"protocolVersion": revision, "serverInfo": server})).await)
}

pub(super) async fn discover(request: &Request) -> Patched {
    introduction(request, json!({"supportedVersions": Revision::newest_first()})).await
}

async fn introduction(request: &Request, start: Value) -> Patched {
    let context = &request.context;
    let mut capabilities = serde_json::Map::from_iter([("tools".into(), json!({"listChanged": true}))]);
    let mut instructions = Vec::new();
    match &request.endpoint {
        Endpoint::Site(site) => {
            fleet::load(context, [site], LIST_TIMEOUT).await;
            let view = context.view(site);
            // A session learns of capabilities only once, so a site that has not said is taken to have them.
            let has =
                |offers: fn(&ServerInfo) -> bool| view.mounts.iter().any(|mount| mount.hello().is_none_or(offers));
            let optional = [
                ("prompts", has(|hello| hello.has_prompts), json!({"listChanged": true})),
                (
                    "resources",
                    has(|hello| hello.has_resources),
                    json!({"listChanged": true, "subscribe": has(|hello| hello.has_subscriptions)}),
                ),
                ("completions", has(|hello| hello.has_completions), json!({})),
                ("logging", true, json!({})),
            ];
            capabilities
                .extend(optional.into_iter().filter(|(_, has, _)| *has).map(|(name, _, value)| (name.into(), value)));
            instructions.push(format!(
                "You are working on {} at {}. A policy decides which calls run: sitewarden_context gives its safety levels and limits, \
                 and a refusal says what to do next.",
                site.label.title, site.config.url
            ));
            instructions.extend(view.guidelines().into_iter().map(String::from));
            instructions.extend(view.mounts.iter().filter_map(|mount| mount.hello()?.instructions.clone()));
        }
        Endpoint::Fleet => {
            let views = fold::distinct_views(context);
            instructions.push(format!(
                "You can work on {}. Every tool takes a site's id as `site`: sitewarden_sites finds it. A read may name several \
                 (\"all\", \"tag:NAME\" or \"id1,id2\"); a change names one. Each site has its own policy and guidelines: \
                 call sitewarden_context before you change anything there.",
                count(views.iter().map(|(_, sites)| sites).sum::<usize>(), "site")
            ));
            let is_everywhere = |text: &&str| views.iter().all(|(view, _)| view.guidelines().contains(text));
            instructions.extend(
                views.iter().take(1).flat_map(|(view, _)| view.guidelines()).filter(is_everywhere).map(String::from),
            );
        }
    }
    let mut result = Patched::new(Json::of(&start));
    result
        .set("capabilities", crate::json::to_bytes(&capabilities))
        .set("instructions", crate::json::to_bytes(&instructions.join("\n\n")));
    request.endpoint.site().inspect(|site| site.label.name_result(&mut result));
    result
}
