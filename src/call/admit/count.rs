//! The dry run that says how many items a filter matches.

use crate::call::authorize::Target;
use crate::call::outcome::CallError;
use crate::call::request::{Call, Purpose};
use crate::call::service::run;
use crate::catalog::data_of;
use crate::policy::{Permit, Uncounted};
use crate::refusal::{Code, Refusal};

pub(super) async fn count(target: &Target, uncounted: &Uncounted) -> Result<Permit, CallError> {
    let (call, permit) = (&target.call, uncounted.dry_run());
    let dry_run = call.sub_call(&call.site, permit.arguments.clone(), Purpose::Count(permit), call.deadline());
    let data = match run(Call { answer_by: call.answer_by, ..dry_run }).await {
        Ok(reply) => data_of(reply.result.base().value()),
        Err(CallError::Rpc(error)) if error.code != crate::mcp::RpcError::UNAUTHORIZED => None,
        Err(CallError::Refused(refusal)) if refusal.code == Code::OutcomeUnknown => {
            let text = format!(
                "{} gave no usable reply when asked how many items this call covers, so the call did not run. Try again later.",
                call.site.label.title
            );
            return Err(Refusal::new(Code::SiteUnavailable, text).into());
        }
        Err(error) => return Err(error),
    };
    let matched = data.and_then(|data| {
        // A dispatcher wraps the ability's reply.
        let wrapped = data.get("data").filter(|_| target.resolved.ability.is_some());
        let count = [data.value()].into_iter().chain(wrapped).find_map(|data| uncounted.count_path().find(data))?;
        count.as_number().or_else(|| count.as_str()?.parse().ok())
    });
    Ok(uncounted.counted(matched, &target.facts())?)
}
