//! Asking a person, and using their yes once.

use jiff::Timestamp;

use super::{CallError, Judged, without_secrets};
use crate::audit::{Entry, Event};
use crate::config::Config;
use crate::json::Json;
use crate::mask::Masker;
use crate::refusal::{Code, Refusal};
use crate::store::approvals::{Approval, ApprovalLookup, LIFETIME, MAX_WAITING, Status, WaitingCall};

/// The approval for this very call, or the refusal that asks for one.
pub(super) async fn find_or_ask(judged: &Judged) -> Result<Approval, CallError> {
    let (attempt, permit, now) = (&judged.attempt, &judged.permit, Timestamp::now());
    let (principal, rules) = (&attempt.context.principal, permit.rules());
    let request = Approval {
        id: String::new(),
        status: Status::Waiting,
        caller: principal.name().into(),
        subject: principal.subject().map(Into::into),
        site: attempt.site().id().into(),
        tool: attempt.name.clone(),
        ability: rules.via.as_ref().map(|_| rules.name().into()),
        level: permit.level(),
        items: permit.items(),
        is_counted: permit.is_counted(),
        requested: now,
        expires: now + LIFETIME,
        decided_by: None,
        reason: None,
    };
    let call = WaitingCall {
        owner: principal.owner.to_string(),
        site: request.site.clone(),
        method: attempt.method,
        tool: request.tool.clone(),
        arguments: String::from_utf8_lossy(permit.arguments().raw()).into(),
        secrets: rules.secrets.iter().map(ToString::to_string).collect(),
    };
    let rule = &permit.approval().cloned().unwrap_or_default();
    let digest = permit.arguments().value().digest();
    let config = &attempt.context.snapshot.config;
    match attempt.gateway().state.run(move |state| state.ask_approval(request, digest, &call)).await? {
        ApprovalLookup::Existing(approval) if approval.status == Status::Approved => Ok(approval),
        ApprovalLookup::Existing(approval) => Err(approval.refusal(config).by(rule).into()),
        ApprovalLookup::New(approval) => {
            let actor = principal.subject().unwrap_or(principal.name());
            let tool = config.masker.text(approval.action());
            let detail =
                format!("{actor} asks to run {tool} on {} ({}).", attempt.site().label.title, approval.extent());
            let mut entry = Entry::new(Event::Approval);
            entry
                .text("request_id", attempt.id.as_str())
                .text("caller", principal.name())
                .text("subject", principal.subject());
            entry
                .text("site", &*approval.site)
                .text("tool", &*tool)
                .value("level", approval.level)
                .value("items", approval.items);
            entry
                .text("approval_id", &*approval.id)
                .text("approval_url", &*approval.url(config))
                .text("detail", &*detail);
            attempt.gateway().audit.record(entry);
            Err(approval.refusal(config).by(rule).into())
        }
        ApprovalLookup::TooMany => Err(Refusal::overloaded(&format!(
            "{MAX_WAITING} of your calls wait for approval already, so no more can be asked for."
        ))
        .into()),
    }
}

/// Of several identical calls one gets the approval, and the others ask anew.
pub(super) async fn take(judged: &Judged, mut approval: Approval) -> Result<Approval, CallError> {
    loop {
        let id = approval.id.clone();
        if judged.attempt.gateway().state.run(move |state| state.take_approval(&id)).await? {
            judged.attempt.facts.lock().approved_by.clone_from(&approval.decided_by);
            return Ok(approval);
        }
        approval = find_or_ask(judged).await?;
    }
}

impl Approval {
    pub fn url(&self, config: &Config) -> String {
        format!("{}/console/approvals/{}", config.base_url(), self.id)
    }

    /// What the agent is told of an approval that it does not have.
    pub fn refusal(&self, config: &Config) -> Refusal {
        let (action, id, url) = (self.action(), &self.id, self.url(config));
        let mut refusal = match self.status {
            Status::Denied => {
                let reason =
                    self.reason.as_ref().map(|reason| format!(" The reason given: {reason}")).unwrap_or_default();
                Refusal::new(
                    Code::ApprovalDenied,
                    format!("A person has denied this call of `{action}`. Do not ask again; tell the user.{reason}"),
                )
            }
            _ => Refusal::new(
                Code::ApprovalRequired,
                format!(
                    "This call of `{action}` needs a person's approval, and has not run. Give the user this link for an approver: {url} \
                     Once it is approved, call sitewarden_resume with approval_id \"{id}\", or repeat this call unchanged. \
                     The request expires at {:.0}.",
                    self.expires
                ),
            ),
        };
        (refusal.approval_id, refusal.approval_url) = (Some(id.clone()), Some(url));
        refusal
    }
}

/// The whole of a call's arguments, with secrets masked but not personal data: an approver must see who gets the mail.
pub fn shown_arguments(call: &WaitingCall, config: &Config) -> Json {
    Masker::new(config.secrets.clone(), &[])
        .value(without_secrets(&Json::own(call.arguments.clone()), &call.secret_paths()))
}
