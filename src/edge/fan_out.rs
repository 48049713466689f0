//! One read across several sites. Each leg is a call of its own, through the whole stack.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio::time::Instant;

use super::fleet::{self, LIST_TIMEOUT};
use super::render::refusal_json;
use crate::audit::RequestId;
use crate::call::{self, Call, CallError, ClientCall, Outcome, Part, Round};
use crate::gateway::Site;
use crate::json::{self, Json, Rope, Value};
use crate::mcp::{Capabilities, RpcError};
use crate::policy::Level;
use crate::refusal::{Code, Refusal};
use crate::text::{count, shorten};
use crate::upstream::{Interim, Peer};

const MAX_CONCURRENT_LEGS: usize = 256;

pub(super) struct Targets {
    /// By id.
    pub sites: Vec<Arc<Site>>,
    /// Those that were named one by one. The others take part only if they offer the tool.
    pub named: Vec<String>,
}

struct Leg {
    site: Arc<Site>,
    id: RequestId,
    /// The site's result, and whether it is no error.
    result: Result<(Json, bool), Refusal>,
}

pub(super) async fn run(ask: &ClientCall, Targets { mut sites, named }: Targets) -> Outcome {
    let limits = ask.context.snapshot.config.limits;
    let deadline = Instant::now() + limits.fanout_timeout.0;
    fleet::load(&ask.context, &sites, LIST_TIMEOUT.min(limits.fanout_timeout.0 / 4)).await;
    let off = check_is_read(ask, &sites).await?;
    sites.retain(|site| named.iter().any(|id| id == site.id()) || may_offer(ask, site));
    if sites.is_empty() {
        let unknown = || {
            RpcError::invalid_params(format!(
                "Unknown tool: none of these sites has a tool `{}`.",
                shorten(&ask.name, 128)
            ))
            .into()
        };
        return Err(off.map_or_else(unknown, CallError::Refused));
    }

    // Legs are not streamed, and cannot ask the client anything. They end when the client has gone.
    let (quiet, mut ignored) = tokio::sync::mpsc::channel(1);
    let peer = Peer {
        capabilities: Capabilities::default(),
        log_level: None,
        wants_progress: false,
        interim: quiet,
        ..ask.peer.clone()
    };
    let total = sites.len();
    let start = |site: Arc<Site>| {
        let leg = ClientCall { id: RequestId::random(), peer: peer.clone(), round: Round::default(), ..ask.clone() };
        let is_named = named.iter().any(|id| id == site.id());
        ask.context.gateway.calls.spawn(run_leg(
            Call { part: Some(Part::Leg { of: ask.id, deadline }), ..leg.on(&site) },
            is_named,
            deadline,
        ))
    };
    let mut running = stream::iter(sites).map(start).buffer_unordered(MAX_CONCURRENT_LEGS);
    let (mut legs, mut done, mut room) = (Vec::new(), 0, limits.reply_bytes);
    loop {
        let leg = tokio::select! {
            leg = running.next() => leg,
            Some(_) = ignored.recv() => continue,
            () = ask.peer.interim.closed() => return Err(CallError::Cancelled),
        };
        let Some(leg) = leg else { break };
        done += 1;
        legs.extend(leg.ok().flatten().map(|leg| leg.within(&mut room)));
        if ask.peer.wants_progress {
            let progress = json!({"progress": done, "total": total, "message": format!("{done} of {} answered", count(total, "site"))});
            let _ = ask.peer.interim.try_send(Interim::Progress(Json::of(&progress)));
        }
    }
    legs.sort_by(|a, b| a.site.id().cmp(b.site.id()));
    Ok(gather(&legs).into())
}

/// Whether a site lists the tool for this caller, or has not said yet.
fn may_offer(ask: &ClientCall, site: &Site) -> bool {
    let view = ask.context.view(site);
    view.offer(&ask.name).map_or(view.is_partial(), |(_, offer)| offer.is_listed())
}

/// Refuses a call that is a write on any site where it is on, or wherever it is classified if it is on
/// nowhere. Returns why the tool is off, if it is so somewhere.
async fn check_is_read(ask: &ClientCall, sites: &[Arc<Site>]) -> Result<Option<Refusal>, Refusal> {
    let (mut seen, mut off, mut highest) = (std::collections::HashSet::new(), None, [None::<Level>; 2]);
    for view in sites.iter().map(|site| ask.context.view(site)).filter(|view| seen.insert(view.digest)) {
        let Some((mount, offer)) = view.offer(&ask.name) else { continue };
        let ability = view.ability_rules(mount, &offer.rules, &ask.arguments, false).await.unwrap_or_default();
        let rules = offer.rules.judging(ability.as_ref());
        let level = rules.level_of(ask.arguments.value()).unwrap_or(rules.base_level());
        let [where_off, where_on] = &mut highest;
        match rules.refusal_if_off() {
            Some(refusal) => (off, *where_off) = (Some(refusal), level.max(*where_off)),
            None => *where_on = level.or(Some(Level::HIGHEST)).max(*where_on),
        }
    }
    let [where_off, where_on] = highest;
    match where_on.or(where_off).is_some_and(Level::is_write) {
        true => Err(Refusal::invalid_argument(fleet::SITE, "must name one site, because this call changes data")),
        false => Ok(off),
    }
}

/// `None` for a site that turns out not to offer the tool.
async fn run_leg(call: Call, is_named: bool, deadline: Instant) -> Option<Leg> {
    let (site, id) = (call.site.clone(), call.ask.id);
    if !is_named && !site.is_ready() {
        let controls = call.ask.context.gateway.controls().clone();
        let _ = site.load_all(&controls, deadline.saturating_duration_since(Instant::now())).await;
        may_offer(&call.ask, &site).then_some(())?;
    }
    let failed = |cause: &str| Refusal::new(Code::SiteBadReply, format!("{} {cause}", site.label.title));
    let result = match call::run(call).await {
        Ok(reply) if reply.pause.is_some() => Err(failed("asks for input, so call it on its own.")),
        Ok(reply) => Ok((
            Json::shallow(reply.result.to_bytes()),
            reply.result.base().get("isError").and_then(Value::as_bool) != Some(true),
        )),
        Err(CallError::Refused(refusal)) => Err(refusal),
        Err(CallError::Error(error)) => Err(failed(&format!("answered with an error: {error}"))),
        Err(CallError::Cancelled) => return None,
    };
    Some(Leg { site, id, result })
}

impl Leg {
    /// A result stands twice in the whole, so it takes twice its size of the room that is left.
    fn within(mut self, room: &mut usize) -> Self {
        let size = self.result.as_ref().map_or(0, |(result, _)| 2 * result.raw().len());
        match room.checked_sub(size) {
            Some(left) => *room = left,
            None => {
                self.result = Err(Refusal::new(
                    Code::SiteBadReply,
                    "This site's reply does not fit beside the others. Ask it on its own, or for less.",
                ))
            }
        }
        self
    }
}

fn gather(legs: &[Leg]) -> Json {
    let answered = legs.iter().filter(|leg| matches!(leg.result, Ok((_, true)))).count();
    let (mut content, mut results) = (Rope::new(), Rope::new());
    let text =
        |content: &mut Rope, text: &str| _ = content.comma().push(r#"{"type":"text","text":"#).quote(text).push("}");
    text(
        content.push("["),
        &format!("{answered} of {} answered. Each site's part follows its name.", count(legs.len(), "site")),
    );
    results.push("[");
    for Leg { site, id, result } in legs {
        results
            .comma()
            .push("{")
            .key("site")
            .quote(site.id())
            .key("ok")
            .push(matches!(result, Ok((_, true))).to_string());
        let heading = format!("Site: {} {}", site.label.title, site.config.url);
        match result {
            Ok((result, _)) => {
                results.key("result").value(result.value());
                text(&mut content, &heading);
                let blocks =
                    result.get("content").map_or_else(Json::empty_object, |blocks| Json::shallow(blocks.bytes()));
                // The last block names the site, which the heading has done.
                let own = blocks.value().elements().count().saturating_sub(1);
                blocks.value().elements().take(own).for_each(|block| _ = content.comma().value(block));
            }
            Err(refusal) => {
                let members =
                    Json::of(&refusal_json(refusal, *id)).value().with("message", &json::to_bytes(&refusal.text));
                results.key("refusal").push(members);
                text(&mut content, &format!("{heading}\n{}: {}", refusal.code, refusal.text));
            }
        }
        results.push("}");
    }
    let mut whole = Rope::new();
    whole
        .push("{")
        .key("content")
        .append(&content)
        .push("]")
        .key("structuredContent")
        .push("{")
        .key("results")
        .append(&results)
        .push("]}}");
    Json::shallow(whole.into_bytes())
}
