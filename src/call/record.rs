//! Every exit is audited and counted.

use std::sync::Arc;

use bytes::Bytes;

use super::{Attempt, CallError, ClientCall, Facts, Outcome, Part, Reply};
use crate::audit::{self, ARGUMENTS_KEPT, Entry, Event, OUTPUT_KEPT, Unavailable};
use crate::catalog::data_of;
use crate::json::{self, Json, Value};
use crate::mask::{KnownSecrets, MASKED, Masker};
use crate::mcp::{Method, RpcError};
use crate::policy::{Path, RecordMode, Role, Rules, TargetKind};
use crate::refusal::Code;
use crate::stack::Next;
use crate::text::shorten;

pub(super) async fn audit_and_count(attempt: Arc<Attempt>, next: impl Next<Arc<Attempt>, Reply, CallError>) -> Outcome {
    let outcome = next.run(attempt.clone()).await;
    finish(&attempt, &outcome);
    outcome
}

pub(super) fn finish(attempt: &Attempt, outcome: &Outcome) {
    let (mut facts, duration) = (attempt.facts.lock(), attempt.started.elapsed());
    let (ending, gateway, site) = (Ending::of(outcome, &facts), attempt.gateway(), attempt.site());

    let mut entry = head(Event::Call, attempt, Some(attempt), &facts);
    ending.write(attempt, &facts, &mut entry);
    entry.value("duration_ms", duration.as_micros() as f64 / 1000.0);
    if facts.recorded_arguments.is_some() {
        entry.of_write(attempt.id);
    }
    let keeping = Keeping::of(attempt, &facts);
    match facts.recorded_arguments.take() {
        Some(arguments) if keeping.record < RecordMode::Metadata => {
            entry.payload("arguments").extend_from_slice(&arguments)
        }
        _ => keeping.arguments(attempt, &facts, &mut entry),
    }
    keeping.output(attempt, outcome, &mut entry);
    if ending.is_allowed {
        gateway.audit.record(entry)
    } else {
        gateway.audit.record_if_room(entry)
    }

    let tool = match (&facts.offer, attempt.method) {
        (Some(offer), _) => offer.rules.name(),
        (None, Method::CallTool) if facts.is_own => &attempt.name,
        (None, Method::CallTool) => "unknown",
        (None, method) => method.as_str(),
    };
    site.metrics.count_call(tool, ending.outcome);
    if let Err(CallError::Refused(refusal)) = outcome {
        site.metrics.count_refusal(refusal.code);
        gateway.metrics.count_refusal_of(attempt.context.principal.name(), refusal.code);
    }
    if facts.is_sent {
        site.metrics.observe(duration);
        gateway.metrics.overhead.observe(duration.saturating_sub(facts.waited).as_secs_f64());
    }
}

/// Puts a write on disk before it is sent.
pub(super) async fn intent(attempt: &Attempt) -> Result<(), Unavailable> {
    let entry = {
        let mut facts = attempt.facts.lock();
        let mut entry = head(Event::Intent, attempt, Some(attempt), &facts);
        entry.of_write(attempt.id).text("decision", "allowed").text("rule", facts.rule.as_deref());
        Keeping::of(attempt, &facts).arguments(attempt, &facts, &mut entry);
        facts.recorded_arguments = Some(entry.last_payload().to_vec());
        entry
    };
    attempt.gateway().audit.record_durably(entry).await
}

/// Records a call of the fleet endpoint that reached no site. No policy says what is secret in its
/// arguments, so they are not kept.
pub fn record_unrouted(ask: &ClientCall, outcome: &Outcome) {
    let facts = Facts { is_own: outcome.is_ok(), ..Facts::default() };
    let mut entry = head(Event::Call, ask, None, &facts);
    Ending::of(outcome, &facts).write(ask, &facts, &mut entry);
    entry.value("duration_ms", 0);
    ask.context.gateway.audit.record_if_room(entry);
    if let Err(CallError::Refused(refusal)) = outcome {
        ask.context.gateway.metrics.count_unrouted_refusal(refusal.code);
        ask.context.gateway.metrics.count_refusal_of(ask.context.principal.name(), refusal.code);
    }
}

fn head(event: Event, ask: &ClientCall, attempt: Option<&Attempt>, facts: &Facts) -> Entry {
    let context = &ask.context;
    let mut entry = Entry::new(event);
    entry
        .text("request_id", ask.id.as_str())
        .text("caller", context.principal.name())
        .text("subject", context.principal.subject());
    entry
        .text("client", context.client.as_deref())
        .value("ip", context.ip)
        .text("site", attempt.map(|attempt| attempt.site().id()));
    entry.text("method", ask.method.as_str());
    match facts.rules.as_ref().and_then(|rules| Some((rules.name(), rules.via.as_deref()?))) {
        // Under its tool's name, so that one search finds both ways of calling it.
        Some((ability, via)) => {
            entry.text("tool", &*context.snapshot.config.masker.text(&ability.replace('/', "-"))).text("via", via)
        }
        None if facts.offer.is_some() => entry.text("tool", &*ask.name),
        None => entry.text("tool", &*shorten(&context.snapshot.config.masker.text(&ask.name), 512)),
    };
    entry.value("level", facts.level).value("items", facts.items);
    if facts.is_dry_run {
        entry.value("dry_run", true);
    }
    if let Some(Part::Leg { of, .. } | Part::Count { of, .. }) = attempt.and_then(|attempt| attempt.call.part.as_ref())
    {
        entry.text("parent", of.as_str());
    }
    if let Some(approver) = &facts.approved_by {
        entry.text("approved_by", &**approver);
    }
    if let Some((trace, span)) = context.trace.as_ref().map(|trace| (trace, attempt.and_then(|attempt| attempt.span))) {
        entry.text("trace_id", &*format!("{:032x}", trace.id));
        for (key, id) in [("span_id", span), ("parent_span_id", span.and(trace.parent))] {
            id.map(|id| entry.text(key, &*format!("{id:016x}")));
        }
    }
    entry
}

struct Ending<'a> {
    is_allowed: bool,
    outcome: audit::Outcome,
    stop: Option<&'a CallError>,
}

impl<'a> Ending<'a> {
    fn of(outcome: &'a Outcome, facts: &Facts) -> Self {
        use audit::Outcome::{Cancelled, Failed, Ok as Success, Refused, ToolError, Unknown};
        let (is_allowed, result) = match outcome {
            Ok(reply) if has_failed(reply.result.base(), facts) => (true, ToolError),
            Ok(_) => (true, Success),
            Err(CallError::Cancelled) => (facts.rule.is_some(), Cancelled),
            Err(CallError::Error(_)) if facts.is_sent => (true, ToolError),
            Err(CallError::Error(_)) => (false, Refused),
            Err(CallError::Refused(refusal)) => match refusal.code {
                Code::OutcomeUnknown => (true, Unknown),
                code if is_sites_failure(code) => (facts.rule.is_some(), Failed),
                _ if facts.is_sent => (true, Failed),
                _ => (false, Refused),
            },
        };
        Self { is_allowed, outcome: result, stop: outcome.as_ref().err() }
    }

    fn write(&self, ask: &ClientCall, facts: &Facts, entry: &mut Entry) {
        let (code, rule) = match self.stop {
            Some(CallError::Refused(refusal)) => (Some(refusal.code.as_str()), refusal.rule.as_deref()),
            Some(CallError::Error(error)) if !facts.is_sent => (Some(protocol_code(error)), None),
            _ => (None, None),
        };
        entry.text("decision", if self.is_allowed { "allowed" } else { "refused" }).text("code", code);
        entry
            .text("rule", rule.or(facts.rule.as_deref().filter(|_| self.is_allowed)))
            .text("outcome", self.outcome.as_str());
        if let Some(CallError::Refused(refusal)) = self.stop {
            refusal.approval_id.as_deref().map(|id| entry.text("approval_id", id));
            // The name that was asked for is in no other member.
            if refusal.code == Code::UnknownSite {
                entry.text("detail", &*ask.context.snapshot.config.masker.text(&refusal.text));
            }
        }
    }
}

fn is_sites_failure(code: Code) -> bool {
    matches!(code, Code::SiteUnavailable | Code::SiteAuthFailed | Code::SiteBadReply | Code::OutcomeUnknown)
}

fn has_failed(result: &Json, facts: &Facts) -> bool {
    const MAX_FAILURE_LEN: usize = 8 << 10;
    let says = |data: &Json, key, value| data.get(key).and_then(Value::as_bool) == Some(value);
    // A dispatcher puts its ability's failure into a result that is no error.
    let may_wrap =
        facts.rules.as_ref().is_some_and(|rules| rules.via.is_some()) && result.raw().len() <= MAX_FAILURE_LEN;
    says(result, "isError", true)
        || (may_wrap && data_of(result.value()).is_some_and(|data| says(&data, "success", false)))
}

/// What a record has as its `code` where the client got a protocol error and no refusal.
pub const PROTOCOL_CODES: [&str; 3] = ["not_found", "access_withdrawn", "protocol_error"];

fn protocol_code(error: &RpcError) -> &'static str {
    let [not_found, withdrawn, other] = PROTOCOL_CODES;
    match error.code {
        RpcError::INVALID_PARAMS | RpcError::RESOURCE_NOT_FOUND => not_found,
        RpcError::UNAUTHORIZED => withdrawn,
        _ => other,
    }
}

/// What the policy lets the log keep of a call.
struct Keeping {
    record: RecordMode,
    secrets: Vec<Path>,
}

impl Keeping {
    fn of(attempt: &Attempt, facts: &Facts) -> Self {
        let of_rules = |rules: &Rules| match rules.role {
            // The ability is not known, and so neither is what its rules would hide.
            Some(Role::Dispatcher(_)) if rules.via.is_none() => {
                Self { record: RecordMode::Metadata, secrets: Vec::new() }
            }
            _ => Self { record: rules.record, secrets: rules.secrets.clone() },
        };
        facts.rules.as_deref().map(of_rules).unwrap_or_else(|| {
            // A call that was never judged, as when its site is down, has the same secrets.
            let view = attempt.context.view(attempt.site());
            let kind = if attempt.method == Method::GetPrompt { TargetKind::Prompt } else { TargetKind::Tool };
            let of_mount = |mount: &crate::gateway::CompiledUpstream| {
                of_rules(&mount.layers.rules(
                    &mount.target(kind, attempt.name.strip_prefix(&mount.prefix).unwrap_or(&attempt.name)),
                    None,
                ))
            };
            let strictest =
                |a: Self, b: Self| Self { record: a.record.max(b.record), secrets: [a.secrets, b.secrets].concat() };
            view.mounts.iter().map(of_mount).fold(Self { record: RecordMode::Full, secrets: Vec::new() }, strictest)
        })
    }

    fn arguments(&self, ask: &ClientCall, facts: &Facts, entry: &mut Entry) {
        if self.record < RecordMode::Metadata {
            let arguments = without_secrets(facts.arguments.as_ref().unwrap_or(&ask.arguments), &self.secrets);
            ask.context.snapshot.config.masker.excerpt(arguments.raw(), ARGUMENTS_KEPT, entry.payload("arguments"));
        }
    }

    fn output(&self, ask: &ClientCall, outcome: &Outcome, entry: &mut Entry) {
        let output = match outcome {
            _ if self.record != RecordMode::Full => return,
            Ok(reply) if reply.pause.is_some() => reply.result.base().value().retain(|key| key != "requestState"),
            Ok(reply) => reply.result.base().value().bytes(),
            Err(CallError::Error(error)) => error.to_bytes(),
            // The cause may quote the site, and so is kept, masked and erased like any output.
            Err(CallError::Refused(refusal)) if is_sites_failure(refusal.code) => json::to_bytes(&refusal.text),
            Err(_) => return,
        };
        ask.context.snapshot.config.masker.excerpt(
            &self.without_echoes(&ask.arguments, output),
            OUTPUT_KEPT,
            entry.payload("output"),
        );
    }

    /// A site often repeats what it was sent.
    fn without_echoes(&self, arguments: &Json, output: Bytes) -> Bytes {
        if self.secrets.is_empty() {
            return output;
        }
        let texts = |json: &Json| json.value().scalars().map(String::from).collect::<std::collections::HashSet<_>>();
        let (all, kept) = (texts(arguments), texts(&without_secrets(arguments, &self.secrets)));
        Masker::only(Arc::new(KnownSecrets::new(all.difference(&kept), 4))).json(&output).map_or(output, Bytes::from)
    }
}

/// The arguments with those that a policy calls secret masked.
pub fn without_secrets(arguments: &Json, secrets: &[Path]) -> Json {
    secrets
        .iter()
        .fold(arguments.clone(), |arguments, path| Json::own(path.replace(arguments.value(), &json::to_bytes(&MASKED))))
}
