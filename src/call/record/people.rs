//! Whom a call was about, so that a search or an erasure finds its record whatever was masked, hidden or cut.

use std::collections::BTreeSet;

use super::payload::MAX_ARGUMENTS_LEN;
use crate::audit::Entry;
use crate::call::outcome::{CallError, CallResult, Report};
use crate::call::request::Call;
use crate::mask::Personal;
use crate::personal::Revealed;
use crate::personal::contacts::addresses_in_json;
use crate::policy::Rules;

/// Any other record shows its addresses as they are, and so costs no search for them.
fn is_noted(call: &Call, rules: Option<&Rules>) -> bool {
    rules.is_some_and(|rules| rules.is_about_people || rules.hide_personal.is_some())
        || call.context.snapshot.config.audit.mask.contains(&Personal::Email)
}

pub(in crate::call) fn people_in_reply(call: &Call, rules: &Rules, result: &CallResult) -> Vec<String> {
    match result {
        _ if !is_noted(call, Some(rules)) => Vec::new(),
        Ok(reply) => addresses_in_json(reply.result.base().raw()),
        Err(CallError::Rpc(error)) => addresses_in_json(&error.to_bytes()),
        Err(CallError::Refused(refusal)) if refusal.code.is_site_failure() => {
            addresses_in_json(refusal.text.as_bytes())
        }
        Err(_) => Vec::new(),
    }
}

pub(super) fn write_people(call: &Call, report: &Report, entry: &mut Entry) {
    let rules = report.resolved.as_ref().map(|resolved| &**resolved.judging_rules());
    if !is_noted(call, rules) && call.arguments.raw().len() <= MAX_ARGUMENTS_LEN {
        return;
    }
    let asked =
        [call.name.as_bytes(), call.arguments.raw()].into_iter().chain(report.state.iter().map(|state| state.raw()));
    let asked = Vec::from_iter(asked.flat_map(addresses_in_json));
    let digest = |address: &String| match call.placeholders().open(address) {
        Some(Revealed::Text(address)) => call.gateway().store().keys.audit.person(&address.to_lowercase()),
        _ => call.gateway().store().keys.audit.person(address),
    };
    entry.people(&BTreeSet::from_iter(BTreeSet::from_iter(asked.iter().chain(&report.people)).into_iter().map(digest)));
}
