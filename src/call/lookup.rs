//! Asking a site's own tools what it offers, or what state a call's target is in. Each question is a sub-call: queued, frozen and recorded.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::context::RequestContext;
use super::outcome::{CallError, Reply};
use super::request::{Call, ClientCall, Purpose, SubCall};
use super::service::run;
use crate::audit::RequestId;
use crate::catalog::{ABILITIES_LIFETIME, Ability, AbilitySchema, CatalogCache};
use crate::gateway::{Gateway, Requester, Site};
use crate::json::{self, Json};
use crate::mcp::{Method, RpcError};
use crate::policy::{Before, Describes, Rules, TargetKind};
use crate::refusal::{Code, Refusal};
use crate::resolve::{CompiledCatalog, CompiledTool, Description, Reader, Resolved};
use crate::upstream::Peer;

/// Lookups spend no rate, so this is what bounds how often a site is asked for its abilities.
const LISTING_LIFETIME: Duration = Duration::from_secs(10);

/// The read after a write gets this long even if the write has used up the client's time.
const MIN_TIME: Duration = Duration::from_millis(1500);

pub struct Lookup {
    context: Arc<RequestContext>,
    site: Arc<Site>,
    parent: Option<RequestId>,
    deadline: Option<Instant>,
    /// That of the call which waits for this.
    answer_by: Option<Instant>,
    /// How old a list of abilities may be.
    max_age: Duration,
}

/// An ability that can only be called through a dispatcher.
pub struct DispatchedAbility {
    pub name: String,
    pub description: Option<String>,
    pub rules: Arc<Rules>,
    upstream: usize,
}

impl DispatchedAbility {
    /// The name that it has on sites which serve it as a tool.
    pub fn tool_name(&self) -> String {
        self.name.replace('/', "-")
    }
}

impl Lookup {
    pub(super) fn for_call(call: &Call) -> Self {
        Self {
            context: call.context.clone(),
            site: call.site.clone(),
            parent: Some(call.id),
            deadline: call.deadline(),
            answer_by: Some(call.answer_by),
            max_age: LISTING_LIFETIME,
        }
    }

    /// For a request of the fleet endpoint, which may ask hundreds of sites and so takes older lists.
    pub fn for_request(request: &ClientCall, site: &Arc<Site>) -> Self {
        Self {
            context: request.context.clone(),
            site: site.clone(),
            parent: Some(request.id),
            deadline: None,
            answer_by: None,
            max_age: ABILITIES_LIFETIME,
        }
    }

    pub fn for_operator(gateway: &Arc<Gateway>, operator: &str, site: &Arc<Site>, deadline: Option<Instant>) -> Self {
        let context = Arc::new(RequestContext::new(gateway, Requester::Operator(operator.into())));
        Self { context, site: site.clone(), parent: None, deadline, answer_by: None, max_age: LISTING_LIFETIME }
    }

    /// The data of a tool's reply. `None` if the site answers with an error, or with no data.
    pub async fn call(&self, tool: &CompiledTool, arguments: Json) -> Result<Option<Json>, Refusal> {
        let reply = self.ask(tool, arguments, Purpose::Lookup { about: None }).await?;
        Ok(reply.and_then(|reply| reply.data(false)))
    }

    /// The state of the target that `picked` names. `None` where the site answers, but the read gives none.
    pub(super) async fn state(&self, call: &Resolved, before: &Before, picked: &Json) -> Result<Option<Json>, Refusal> {
        let find = || self.context.compiled(&self.site).reader(call, before, picked);
        let mut reader = find();
        // Another upstream may have the read. If its list cannot be loaded, the target is not known.
        if reader.is_none() && !self.site.is_ready() {
            let controls = self.context.gateway.controls().clone();
            let left = self.answer_by.map_or(Duration::MAX, |answer_by| answer_by - Instant::now());
            _ = self.site.load(&controls, self.site.timeout().min(left)).await;
            reader = find();
        }
        let Some(Reader { tool, permit: Some(permit) }) = reader else { return Ok(None) };
        let (arguments, is_dispatched) = (permit.arguments.clone(), permit.rules.via.is_some());
        match self.ask(&tool, arguments, Purpose::Before { permit, about: call.judging_rules().clone() }).await {
            Ok(reply) => Ok(reply.filter(|reply| reply.pause.is_none()).and_then(|reply| reply.data(is_dispatched))),
            Err(refusal) if matches!(refusal.code, Code::InvalidArgument | Code::DefinitionChanged) => Ok(None),
            Err(refusal) => Err(refusal),
        }
    }

    async fn ask(&self, tool: &CompiledTool, arguments: Json, purpose: Purpose) -> Result<Option<Reply>, Refusal> {
        let (gateway, owner) = (&self.context.gateway, self.context.requester.owner());
        // No client's leaving cancels it, because others may be waiting for the same answer.
        let (peer, presence) = Peer::silent(owner.clone(), gateway.buffers().share(owner));
        let request = ClientCall::new(self.context.clone(), Method::CallTool, tool.name(), arguments, peer);
        let sub_call = SubCall { parent: self.parent, purpose, deadline: self.deadline };
        let call = request.on(&self.site);
        let answer_by = self.answer_by.map_or(call.answer_by, |parents| parents.max(call.started + MIN_TIME));
        let running = run(Call { sub_call: Some(sub_call), answer_by, ..call });
        let result = gateway.calls().spawn(async move { (running.await, presence).0 }).await;
        let failed = || {
            let text = format!(
                "{} gave no usable reply to a read that had to come first, so the call did not run. Try again later.",
                self.site.label.title
            );
            Refusal::new(Code::SiteUnavailable, text)
        };
        match result.map_err(|_| failed())? {
            Ok(reply) => Ok(Some(reply)),
            Err(CallError::Rpc(error)) if error.code != RpcError::UNAUTHORIZED => Ok(None),
            // Its text would say that the caller's own call was sent.
            Err(CallError::Refused(refusal)) if !matches!(refusal.code, Code::SiteBadReply | Code::OutcomeUnknown) => {
                Err(refusal)
            }
            Err(_) => Err(failed()),
        }
    }

    pub(super) async fn describe(
        &self,
        cache: &CatalogCache,
        (describer, at): (&Arc<CompiledTool>, &Describes),
        ability: &str,
        rules: &Arc<Rules>,
    ) -> Result<Description, Refusal> {
        if let Some(schema) = cache.abilities.schema(ability) {
            return Ok(Description::Given(schema));
        }
        let arguments = Json::own(at.tool.put(Json::empty_object().value(), &json::to_bytes(&ability), true));
        let reply = self.ask(describer, arguments, Purpose::Lookup { about: Some(rules.clone()) }).await?;
        let Some(schema) = reply.and_then(|reply| AbilitySchema::read(&reply.data(false)?, at)) else {
            return Ok(Description::Refused);
        };
        cache.abilities.keep_schema(ability, schema.clone());
        Ok(Description::Given(schema))
    }

    /// The abilities that one upstream lists. It has none if it has no tool for listing them.
    pub async fn abilities(&self, catalog: &CompiledCatalog, upstream: usize) -> Result<Arc<[Ability]>, Refusal> {
        let Some(((lister, at), cache)) = catalog.lister(upstream).zip(self.site.cache(upstream)) else {
            return Ok([].into());
        };
        let mut last = cache.abilities.listing.lock().await;
        if let Some((_, listed)) = last
            .as_ref()
            .filter(|(when, listed)| when.elapsed() < if listed.is_ok() { self.max_age } else { LISTING_LIFETIME })
        {
            return listed.clone();
        }
        let unreadable =
            || Refusal::new(Code::SiteBadReply, format!("{} did not list its abilities.", self.site.label.title));
        let listed = self.call(lister, Json::empty_object()).await;
        let listed = listed.and_then(|data| data.and_then(|data| Ability::read_all(&data, at)).ok_or_else(unreadable));
        if let Ok(abilities) = &listed
            && self.parent.is_none()
        {
            cache.store_abilities(abilities).await;
        }
        // Any other refusal, such as a freeze, may be this caller's alone.
        if listed.as_ref().err().is_none_or(|refusal| refusal.code.is_site_failure()) {
            *last = Some((Instant::now(), listed.clone()));
        }
        listed
    }

    /// An ability's rules and input schema. Where the site does not describe it, that schema admits any object.
    pub async fn schema_of(&self, ability: &DispatchedAbility) -> (Arc<Rules>, serde_json::Value) {
        let (catalog, DispatchedAbility { name, rules, upstream, .. }) = (self.context.compiled(&self.site), ability);
        let described = async {
            let (describer, cache) = catalog.describer(*upstream).zip(self.site.cache(*upstream))?;
            let description = self.describe(cache, describer, name, rules).await.ok()?;
            let rules =
                catalog.ability_rules(&catalog.resolve(TargetKind::Tool, describer.0.name())?, name, &description)?;
            if let Description::Given(schema) = description { Some((rules, schema.tree.clone())) } else { None }
        };
        let undescribed =
            || serde_json::json!({"type": "object", "description": "The site did not describe its arguments."});
        described.await.unwrap_or_else(|| (rules.clone(), undescribed()))
    }
    pub async fn abilities_without_tools(&self, catalog: &CompiledCatalog) -> Result<Vec<DispatchedAbility>, Refusal> {
        let mut all = Vec::new();
        for upstream in (0..catalog.upstreams.len()).filter(|upstream| catalog.can_dispatch(*upstream)) {
            let Some(lister) =
                catalog.lister(upstream).and_then(|(tool, _)| catalog.resolve(TargetKind::Tool, tool.name()))
            else {
                continue;
            };
            for Ability { name, description } in &*self.abilities(catalog, upstream).await? {
                if catalog.tools_of_ability(name).next().is_none() {
                    all.extend(catalog.ability_rules(&lister, name, &Description::NotAsked).map(|rules| {
                        DispatchedAbility { name: name.clone(), description: description.clone(), rules, upstream }
                    }));
                }
            }
        }
        Ok(all)
    }
}
