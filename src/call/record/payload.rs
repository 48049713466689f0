//! What the policy lets the log keep of a call's arguments and output.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;

use crate::audit::Entry;
use crate::call::outcome::{CallError, CallResult, Report};
use crate::call::request::{Call, Purpose};
use crate::json::{self, Json};
use crate::mask::{KnownSecrets, MASKED, Masker};
use crate::policy::{Path, RecordMode, Role, Rules};
use crate::resolve::Resolved;
use crate::store::undo::Hidden;

pub(super) const MAX_ARGUMENTS_LEN: usize = 64 << 10;
const MAX_OUTPUT_LEN: usize = 2 << 10;

pub(super) struct PayloadPolicy {
    mode: RecordMode,
    secrets: Vec<Path>,
}

impl PayloadPolicy {
    pub fn of(call: &Call, resolved: Option<&Resolved>) -> Self {
        let mut own = Self::of_tool(call, resolved);
        if let Some(Hidden { mode, secrets }) = call.undoing.as_ref().map(|undoing| &undoing.hidden) {
            own.mode = own.mode.max(*mode);
            own.secrets.extend_from_slice(secrets);
        }
        own
    }

    fn of_tool(call: &Call, resolved: Option<&Resolved>) -> Self {
        if let Some(resolved) = resolved {
            return Self::of_rules(resolved.judging_rules());
        }
        // A call that was never resolved, as when its site is down, has the same secrets on whichever upstream.
        let mut strictest = Self { mode: RecordMode::Full, secrets: Vec::new() };
        for upstream in &call.context.compiled(&call.site).upstreams {
            let Self { mode, secrets } = Self::of_rules(&upstream.rules_without_schema(call.kind(), &call.name));
            strictest.mode = strictest.mode.max(mode);
            strictest.secrets.extend(secrets);
        }
        strictest
    }

    fn of_rules(rules: &Rules) -> Self {
        match rules.role {
            // The ability is not known, and so neither is what its rules would hide.
            Some(Role::Dispatcher(_)) if rules.via.is_none() => {
                Self { mode: RecordMode::Metadata, secrets: Vec::new() }
            }
            _ => Self { mode: rules.record, secrets: rules.secrets.clone() },
        }
    }

    pub fn write(&self, call: &Call, report: &Report, result: &CallResult, entry: &mut Entry) {
        self.write_arguments(call, report, entry);
        self.write_state(call, report, entry);
        let output = match result {
            // A target's state is kept only sealed, but for what was judged by.
            Ok(_) if matches!(call.purpose(), Some(Purpose::Before { .. })) => return,
            _ if self.mode != RecordMode::Full => return,
            Ok(reply) if reply.pause.is_some() => reply.result.base().value().retain(|key| key != "requestState"),
            Ok(reply) => reply.result.base().value().bytes(),
            Err(CallError::Rpc(error)) => error.to_bytes(),
            // The cause may quote the site, and so is kept, masked and erased like any output.
            Err(CallError::Refused(refusal)) if refusal.code.is_site_failure() => json::to_bytes(&refusal.text),
            Err(_) => return,
        };
        let output = self.without_echoes(arguments_of(call, report), output);
        call.context.snapshot.config.masker.excerpt(&output, MAX_OUTPUT_LEN, entry.payload("output"));
    }

    pub fn write_arguments(&self, call: &Call, report: &Report, entry: &mut Entry) {
        if self.mode == RecordMode::Metadata {
            return;
        }
        let arguments = arguments_of(call, report);
        if arguments.raw().len() > MAX_ARGUMENTS_LEN {
            entry.payload("cut").extend_from_slice(b"true");
        }
        let (masker, out) = (&call.context.snapshot.config.masker, entry.payload("arguments"));
        match &report.intent {
            Some(masked) => out.extend_from_slice(masked),
            None => masker.abridge(without_secrets(arguments, &self.secrets).value(), MAX_ARGUMENTS_LEN, out),
        }
    }

    /// What conditions and counts have read of the target, so that the decision can be understood and replayed.
    fn write_state(&self, call: &Call, report: &Report, entry: &mut Entry) {
        let Some((state, resolved)) = report.state.as_ref().zip(report.resolved.as_ref()) else { return };
        let paths: Vec<_> = resolved.judging_rules().state_paths().map(|(path, _)| path).collect();
        if self.mode != RecordMode::Metadata && !paths.is_empty() {
            let judged = Path::prune(state.value(), &paths);
            call.context.snapshot.config.masker.excerpt(&judged, MAX_OUTPUT_LEN, entry.payload("before"));
        }
    }

    /// A site often repeats what it was sent.
    fn without_echoes(&self, arguments: &Json, output: Bytes) -> Bytes {
        if self.secrets.is_empty() {
            return output;
        }
        let texts = |json: &Json| json.value().scalars().map(String::from).collect::<HashSet<_>>();
        let (all, kept) = (texts(arguments), texts(&without_secrets(arguments, &self.secrets)));
        Masker::only(Arc::new(KnownSecrets::new(all.difference(&kept), 4))).json(&output).map_or(output, Bytes::from)
    }
}

/// As they were judged, where the call got that far.
fn arguments_of<'a>(call: &'a Call, report: &'a Report) -> &'a Json {
    report.ruling.as_ref().map_or(&call.arguments, |ruling| &ruling.arguments)
}

/// The arguments with those that a policy calls secret masked.
pub fn without_secrets(arguments: &Json, secrets: &[Path]) -> Json {
    let mask = |arguments: Json, path: &Path| Json::own(path.replace(arguments.value(), &json::to_bytes(&MASKED)));
    secrets.iter().fold(arguments.clone(), mask)
}
