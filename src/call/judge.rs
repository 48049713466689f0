//! Finding what a call is about, and asking the policy.

use std::sync::Arc;

use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::time::{Duration, timeout_at};

use super::{Attempt, Call, CallError, Judged, Outcome, Part, Reply};
use crate::gateway::{CompiledTool, View};
use crate::mcp::{Method, RpcError};
use crate::policy::{self, Permit, Rules, Selector, TargetKind};
use crate::refusal::{Code, Refusal};
use crate::stack::Next;
use crate::text::{nearest, shorten};
use crate::upstream::Failure;

/// A name that is not in a catalog this old may be new at the site, so the catalog is read again.
const DOUBT_AFTER: Duration = Duration::from_secs(10);

pub(super) async fn decide(attempt: Arc<Attempt>, next: impl Next<Judged, Reply, CallError>) -> Outcome {
    next.run(judge(attempt).await?).await
}

/// Judges a call that is under way again. One that may not go on is recorded as refused.
pub async fn rejudge(call: Call) -> Option<CallError> {
    let attempt = Attempt::new(call);
    let outcome = Err(judge(attempt.clone()).await.err()?);
    super::record::finish(&attempt, &outcome);
    outcome.err()
}

/// What a call's name stands for on its site.
struct Found {
    view: Arc<View>,
    mount: usize,
    offer: Option<Arc<CompiledTool>>,
    rules: Arc<Rules>,
}

async fn judge(attempt: Arc<Attempt>) -> Result<Judged, CallError> {
    let Found { view, mount, offer, rules } = match find(&attempt).filter(|_| attempt.site().is_ready()) {
        Some(found) => found,
        None => Box::pin(find_after_loading(&attempt)).await?,
    };
    let arguments = &attempt.arguments;
    attempt.facts.lock().offer.clone_from(&offer);
    let ability = match rules.role {
        Some(_) => Box::pin(view.ability_rules(mount, &rules, arguments, true)).await,
        None => Ok(None),
    };
    let judging = rules.judging(ability.as_ref().ok().and_then(Option::as_ref)).clone();
    attempt.facts.lock().rules = Some(judging.clone());
    if let Some((headers, offer)) = attempt.headers.as_ref().zip(offer.as_ref()) {
        offer.mirrors.iter().try_for_each(|mirror| mirror.check(arguments.value(), headers))?;
    }

    let ability = ability?;
    let permit = match &attempt.call.part {
        Some(Part::Count { permit, .. }) => Ok(permit.clone()),
        _ => policy::decide_call(&rules, ability.as_ref(), arguments.clone()),
    };
    let permit = permit.inspect_err(|refusal| {
        let mut facts = attempt.facts.lock();
        (facts.level, facts.items) = (judging.level_of(arguments.value()).unwrap_or(judging.base_level()), refusal.got);
    })?;
    note(&attempt, &permit);

    let feed = view.feed(mount).cloned().ok_or_else(RpcError::method_not_found)?;
    let judged = Judged { attempt, permit, view, mount, feed, offer, ability, place: Mutex::default() };
    judged.feed.upstream.check_arguments(judged.upstream_name(), judged.permit.arguments())?;
    if judged.is_write() && matches!(judged.attempt.call.part, Some(Part::Leg { .. })) {
        return Err(Refusal::invalid_argument("site", "must name one site, because this call changes data").into());
    }
    judged.check_freezes()?;
    if judged.offer.as_ref().is_some_and(|offer| offer.is_blocked()) {
        let text = format!(
            "The site has changed the definition of `{}`, which is off until an administrator accepts the change. Tell the user.",
            judged.attempt.name
        );
        return Err(Refusal::new(Code::DefinitionChanged, text).into());
    }
    Ok(judged)
}

pub(super) fn note(attempt: &Attempt, permit: &Permit) {
    let mut facts = attempt.facts.lock();
    (facts.level, facts.items, facts.is_dry_run) = (Some(permit.level()), Some(permit.items()), permit.is_dry_run());
    (facts.rule, facts.arguments) = (permit.rule().cloned(), Some(permit.arguments().clone()));
}

fn kind_of(attempt: &Attempt) -> TargetKind {
    let completes_prompt = || {
        attempt.arguments.get("ref").is_some_and(|about| about.get("type").is_some_and(|kind| kind.is("ref/prompt")))
    };
    match attempt.method {
        Method::CallTool => TargetKind::Tool,
        Method::GetPrompt => TargetKind::Prompt,
        Method::Complete if completes_prompt() => TargetKind::Prompt,
        _ => TargetKind::Resource,
    }
}

fn find(attempt: &Attempt) -> Option<Found> {
    let (view, name, kind) = (attempt.context.view(attempt.site()), &*attempt.name, kind_of(attempt));
    let (mount, key) = match kind {
        TargetKind::Tool => {
            let (mount, offer) = view.offer(name)?;
            return Some(Found { mount, rules: offer.rules.clone(), offer: Some(offer.clone()), view });
        }
        TargetKind::Prompt => view.prompt(name)?,
        TargetKind::Resource => (view.resource(name)?, name),
    };
    let mounted = view.mounts.get(mount)?;
    Some(Found { mount, rules: Arc::new(mounted.layers.rules(&mounted.target(kind, key), None)), offer: None, view })
}

async fn find_after_loading(attempt: &Attempt) -> Result<Found, CallError> {
    let (site, controls) = (attempt.site(), attempt.gateway().controls().clone());
    // One upstream that hangs must not hold up the tools of another.
    if let Some(found) = find(attempt).filter(|found| found.view.feed(found.mount).is_some_and(|feed| feed.is_ready()))
    {
        return Ok(found);
    }
    let search = async {
        let mut loads = site.load(&controls);
        let mut failure = None;
        while let Some(loaded) = loads.next().await {
            failure = failure.or(loaded.err());
            if let Some(found) = find(attempt) {
                return Ok(Some(found));
            }
        }
        for feed in site.feeds().filter(|feed| feed.age() >= DOUBT_AFTER && feed.upstream.check().is_ok()) {
            let _ = feed.refresh(&controls).await;
        }
        find(attempt).map(Ok).or(failure.map(Err)).transpose()
    };
    let deadline = attempt.deadline().unwrap_or(attempt.started + site.timeout() + Duration::from_millis(100));
    match timeout_at(deadline, search).await.unwrap_or_else(|_| Err(Failure::late_list())) {
        Ok(Some(found)) => Ok(found),
        Ok(None) => Err(not_found(attempt).into()),
        Err(failure) => Err(failure.refusal(&site.label.title, false).into()),
    }
}

fn not_found(attempt: &Attempt) -> RpcError {
    let (name, site) = (shorten(&attempt.name, 128), &attempt.site().label.title);
    match kind_of(attempt) {
        TargetKind::Tool => {
            let view = attempt.context.view(attempt.site());
            let close = nearest(&name, view.offers().filter(|offer| offer.is_listed()).map(|offer| offer.rules.name()));
            let hint = close.first().map(|close| format!(" Did you mean `{close}`?")).unwrap_or_default();
            RpcError::invalid_params(format!("Unknown tool: {site} has no tool `{name}`.{hint}"))
        }
        TargetKind::Prompt => RpcError::invalid_params(format!("Unknown prompt: {site} has no prompt `{name}`.")),
        TargetKind::Resource => {
            RpcError::new(RpcError::RESOURCE_NOT_FOUND, format!("Resource not found: {site} has no resources."))
                .with_data(&serde_json::json!({"uri": name}))
        }
    }
}

impl Judged {
    /// Refuses a tool's call that the policies of a newer configuration would not send.
    pub(super) fn check_under(&self, view: &View) -> Result<(), Refusal> {
        let (attempt, arguments) = (&self.attempt, self.permit.arguments());
        let Some((mount, offer)) = view.offer(&attempt.name).filter(|_| attempt.method == Method::CallTool) else {
            return Ok(());
        };
        let ability = view.ability_rules(mount, &offer.rules, arguments, false).now_or_never().unwrap_or(Ok(None))?;
        let mut permit = policy::decide_call(&offer.rules, ability.as_ref(), arguments.clone())?;
        if self.permit.is_counted() {
            permit = permit.counted(Some(self.permit.items()))?;
        }
        match permit.approval().is_some() && self.permit.approval().is_none() {
            true => Err(Refusal::overloaded("The policy changed while this call waited, so it did not run.")),
            false => Ok(()),
        }
    }

    pub(super) fn check_freezes(&self) -> Result<(), Refusal> {
        let (attempt, controls) = (&self.attempt, self.attempt.gateway().controls());
        let is_excepted = |selector: &String| {
            let layers = self.view.mounts.get(self.mount).map(|mount| &mount.layers);
            let selector = selector.parse::<Selector>().ok();
            layers.zip(selector).is_some_and(|(layers, selector)| {
                layers.selects(&selector, &self.permit.rules().target, self.permit.level())
            })
        };
        let freeze = controls.freezes.iter().find(|freeze| {
            (freeze.all_calls || self.is_write())
                && freeze.scope.covers(attempt.site().id(), attempt.context.principal.name())
                && !freeze.except.iter().any(is_excepted)
        });
        let Some(freeze) = freeze else { return Ok(()) };
        let text = format!(
            "An administrator has frozen {} here{}. Nothing was run. Do not retry; tell the user.",
            if freeze.all_calls { "all calls" } else { "all changes" },
            freeze.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default(),
        );
        Err(Refusal::new(Code::Frozen, text))
    }
}
