//! Having each site judge its part, and asking for one approval of them all.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use tokio::time::Instant;

use super::progress::ending_of;
use super::run::resume;
use crate::call::{self, CallError, CallResult, ClientCall, Purpose};
use crate::edge::fan_out::{choose_sites, tally_progress};
use crate::edge::fleet::Targets;
use crate::gateway::Site;
use crate::json::{Json, Kind, Value};
use crate::mcp::Method;
use crate::policy::{Level, Quota, Role};
use crate::refusal::{Code, Refusal};
use crate::store::approvals::{Approval, ApprovalStatus, Binding, LIFETIME};
use crate::store::rollouts::{Part, PartStatus};
use crate::store::waiting_call::{PlannedPart, PlannedWrite, WaitingCall};
use crate::text::count;
use crate::toml_schema::Period;

const SITES_AT_A_TIME: usize = 64;
/// A plan reads every site's target, and spends none of their rates.
const PLANS: Quota = Quota { count: NonZeroU32::MIN.saturating_add(19), window: Period::seconds(60) };
/// For what is shown of all the targets together.
const MAX_SHOWN_BYTES: usize = 16 << 20;

/// Whether some site's policy lets this call be a part of a rollout.
pub(in crate::edge) fn is_allowed(call: &ClientCall, targets: &Targets) -> bool {
    let allows = |site: &Arc<Site>| {
        let rules = call.context.compiled(site).rules_of_call(&call.name, &call.arguments);
        rules.is_some_and(|rules| rules.can_roll_out)
    };
    targets.sites.iter().any(allows)
}

/// `call` is the write, and `request` what the client has sent.
pub(in crate::edge) async fn plan(request: &ClientCall, call: &ClientCall, targets: &Targets) -> CallResult {
    let started = Instant::now();
    let result = ask(&undispatched(call, targets), targets).await;
    match result {
        // A write that is repeated after its approval goes on like a resumed one.
        Ok(id) => resume(request, &id).await,
        Err(error) => {
            let result = Err(error);
            call::record_fleet_call(request, &result, None, started.elapsed());
            result
        }
    }
}

/// A call of a dispatcher as one of its ability, whose arguments are then the same on every site.
fn undispatched(call: &ClientCall, targets: &Targets) -> ClientCall {
    let unwrap = |site: &Arc<Site>| {
        let catalog = call.context.compiled(site);
        let dispatcher = &catalog.tool(&call.name)?.rules;
        let Some(Role::Dispatcher(at)) = &dispatcher.role else { return None };
        let ability = dispatcher.ability_in(call.arguments.value()).ok()??;
        let arguments = at.args.find(call.arguments.value()).filter(|own| !own.is_empty() && own.kind() != Kind::Null);
        Some(ClientCall {
            name: ability.into(),
            arguments: arguments.map_or_else(Json::empty_object, Value::to_json),
            ..call.clone()
        })
    };
    targets.sites.iter().find_map(unwrap).unwrap_or_else(|| call.clone())
}

/// The id of the plan's approval, if that has been given.
async fn ask(call: &ClientCall, targets: &Targets) -> Result<String, CallError> {
    let sites = &choose_sites(call, targets)?;
    call.gateway().rates().spend(["plans", "", call.owner()], PLANS).map_err(|wait| {
        let text = format!("Rollouts may be planned {PLANS}. To see whether one is approved, call sitewarden_resume.");
        Refusal::new(Code::RateLimited, text).retry_after(wait)
    })?;
    let deadline = Instant::now() + call.context.snapshot.config.limits.fanout_timeout.0;
    let judge = |site: &Arc<Site>| {
        let part = call.routed(site).sub_call_as_approved(site, Purpose::Plan, Some(deadline));
        let planned = call.gateway().calls().spawn(call::plan(part, MAX_SHOWN_BYTES / sites.len()));
        async { planned.await.unwrap_or(Err(CallError::Cancelled)) }
    };
    let judging: Vec<_> = sites.iter().map(|site| async move { (site, judge(site).await) }).collect();
    let mut verdicts = stream::iter(judging).buffer_unordered(SITES_AT_A_TIME);
    let (mut parts, mut first_refusal) = (Vec::new(), None);
    while let Some((site, verdict)) = verdicts.next().await {
        parts.push(match verdict {
            Ok(write) => PlannedPart::Write(site.id().into(), Box::new(write)),
            Err(CallError::Cancelled) => return Err(CallError::Cancelled),
            Err(error) => {
                let mut part = ending_of(site.id(), first_refusal.insert(error));
                let masker = &call.context.snapshot.config.masker;
                part.message = part.message.map(|message| masker.text(&site.label.unnamed(&message)).into());
                PlannedPart::Refused(Part { status: PartStatus::Refused, ..part })
            }
        });
        tally_progress(call, parts.len(), sites.len(), "judged");
    }
    parts.sort_by(|a, b| a.site().cmp(b.site()));

    let Some(request) = request_for(call, &parts) else {
        return Err(first_refusal.unwrap_or_else(|| Refusal::write_on_several_sites().into()));
    };
    let secrets: BTreeSet<_> = parts.iter().filter_map(PlannedPart::write).flat_map(|write| &write.secrets).collect();
    let waiting = WaitingCall {
        owner: call.owner().to_string(),
        site: request.site.clone(),
        method: Method::CallTool,
        tool: request.tool.clone(),
        arguments: String::from_utf8_lossy(call.arguments.raw()).into(),
        secrets: secrets.iter().map(ToString::to_string).collect(),
        within: None,
        present: None,
        undoes: None,
        parts,
    };
    let digest = blake3::hash(format!("{} {:?}", call.arguments.value().digest(), request.sites).as_bytes());
    let approval = call::file_approval(call, request, digest, &waiting).await?;
    if approval.status == ApprovalStatus::Approved {
        return Ok(approval.id);
    }
    let mut refusal = approval.refusal(&call.context.snapshot.config);
    refusal.text += &verdicts_of(&waiting.parts);
    if targets.sites.len() > sites.len() {
        refusal.text +=
            &format!(" You do not have this tool on {} more.", count(targets.sites.len() - sites.len(), "site"));
    }
    Err(refusal.into())
}

/// `None` where no site has allowed its part.
fn request_for(call: &ClientCall, parts: &[PlannedPart]) -> Option<Approval> {
    let writes: Vec<&PlannedWrite> = parts.iter().filter_map(PlannedPart::write).collect();
    let (requester, now, first) = (&call.context.requester, Timestamp::now(), writes.first()?);
    let mut rules: Vec<_> = writes.iter().flat_map(|write| write.rules.clone()).collect();
    rules.sort();
    rules.dedup();
    // So that a plan which has come out otherwise is asked about anew.
    let verdicts: Vec<_> = parts.iter().map(|part| format!("{:?}", part.write().map(|write| &write.terms))).collect();
    let state = call.gateway().store().keys.name(&Vec::from_iter(verdicts.iter().map(String::as_str)));
    Some(Approval {
        id: String::new(),
        status: ApprovalStatus::Waiting,
        caller: requester.caller_name().into(),
        subject: requester.subject().map(Into::into),
        site: parts.first()?.site().into(),
        sites: parts.iter().map(|part| part.site().into()).collect(),
        tool: call.name.to_string(),
        ability: None,
        level: writes.iter().map(|write| write.terms.level).max().unwrap_or(Level::UNCLASSIFIED),
        items: writes.iter().fold(0, |sum, write| write.terms.items.saturating_add(sum)),
        is_counted: writes.iter().all(|write| write.terms.is_counted),
        requested: now,
        expires: now + LIFETIME,
        decided_by: None,
        reason: None,
        sub: requester.person().map(|person| person.sub.clone()),
        approvers: writes.iter().map(|write| write.terms.approvers).max()?,
        approved_by: Vec::new(),
        rules,
        effect: first.effect.clone().filter(|_| writes.iter().all(|write| write.effect == first.effect)),
        binding: Some(Binding { state, last_write: None }),
        can_be_undone: writes.iter().all(|write| write.can_be_undone),
    })
}

/// Which sites would be changed and which not, each sentence after a space.
fn verdicts_of(parts: &[PlannedPart]) -> String {
    const SHOWN: usize = 10;
    let refused: Vec<_> = parts.iter().filter_map(PlannedPart::refusal).collect();
    let mut planned = format!(" It is planned for {}.", count(parts.len() - refused.len(), "site"));
    let is_unreadable = |part: &&PlannedPart| {
        part.write().and_then(|write| write.present.as_ref()).is_some_and(|present| !present.is_read)
    };
    let unreadable: Vec<_> = parts.iter().filter(is_unreadable).map(PlannedPart::site).take(SHOWN).collect();
    if !unreadable.is_empty() {
        planned += &format!(
            " Its target could not be read on {}, where it may fail and stop the rest.",
            unreadable.join(", ")
        );
    }
    if refused.is_empty() {
        return planned;
    }
    let named = refused
        .iter()
        .take(SHOWN)
        .map(|part| format!("{} ({})", part.site, part.code.map_or("error", |code| code.as_str())));
    let more = if refused.len() > SHOWN { format!(" and {} more", refused.len() - SHOWN) } else { String::new() };
    format!("{planned} Left out: {}{more}.", named.collect::<Vec<_>>().join(", "))
}
