//! Keeping secrets and people's details from the client, where the policy says so.

use bytes::Bytes;

use super::outcome::{CallError, Outcome};
use super::record::people_in_reply;
use super::request::Call;
use crate::json::{Json, Patched};
use crate::mask::Masker;
use crate::mcp::RpcError;
use crate::personal::{Hider, reveal};
use crate::policy::Rules;
use crate::refusal::{Code, Refusal};

/// What stands between a site's words and the client.
pub(super) struct Screen<'a> {
    masker: Option<&'a Masker>,
    hider: Option<Hider<'a>>,
}

impl<'a> Screen<'a> {
    /// `None` where all passes as it is. `state` is that of the call's target.
    pub fn new(call: &'a Call, rules: &'a Rules, judged: Option<&Json>, state: Option<&Json>) -> Option<Self> {
        let masker = rules.mask_replies.as_ref().map(|_| &call.context.snapshot.reply_masker);
        let hider = rules.hide_personal.as_ref().map(|_| {
            let mut hider = Hider::new(call.placeholders(), &rules.personal);
            let revealed = || reveal(call.arguments.clone(), &rules.personal, call.placeholders()).ok();
            judged.cloned().or_else(revealed).iter().chain(state).for_each(|data| hider.learn(data.raw()));
            hider
        });
        (masker.is_some() || hider.is_some()).then_some(Self { masker, hider })
    }

    /// `None` if nothing had to change.
    pub fn message(&self, json: &[u8]) -> Option<String> {
        let masked = self.masker.and_then(|masker| masker.json(json));
        let json = masked.as_ref().map_or(json, String::as_bytes);
        self.hider.clone().and_then(|hider| hider.message(json)).or(masked)
    }

    fn error(&self, error: &mut RpcError) {
        let Some(screened) = self.message(&error.to_bytes()).map(Json::shallow) else { return };
        error.data = screened.get("data").map(|data| Bytes::copy_from_slice(data.raw()));
        error.message = screened.value().str_at("message").unwrap_or_default().into();
    }

    fn refusal(&self, refusal: &mut Refusal) {
        let Some(hider) = &self.hider else { return };
        refusal.text = match refusal.code {
            // An operator's reason reaches the agent as it was written.
            Code::ApprovalDenied | Code::Frozen => return,
            code if code.is_site_failure() || code == Code::OutcomeUnknown => hider.clone().text(&refusal.text).into(),
            _ => hider.repeats_in(&refusal.text).into(),
        };
    }
}

pub(super) fn conceal(mut outcome: Outcome) -> Outcome {
    let Outcome { call, result, report } = &mut outcome;
    let Some(rules) = report.resolved.as_ref().map(|resolved| resolved.judging_rules()) else { return outcome };
    // While the reply still has them.
    report.people = people_in_reply(call, rules, result);
    // What Sitewarden reads for itself reaches no client.
    if call.is_lookup() {
        return outcome;
    }
    let judged = report.ruling.as_ref().map(|ruling| &ruling.arguments);
    if let Some(screen) = Screen::new(call, rules, judged, report.state.as_ref()) {
        match result {
            Ok(reply) => {
                if let Some(screened) = screen.message(reply.result.base().raw()) {
                    reply.result = Patched::new(Json::shallow(call.peer.buffers.hold(screened)));
                }
            }
            Err(CallError::Rpc(error)) => screen.error(error),
            Err(CallError::Refused(refusal)) => screen.refusal(refusal),
            Err(CallError::Cancelled) => {}
        }
    }
    outcome
}
