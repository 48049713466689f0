//! Rewriting the replies that would mislead an agent: about what it may do here, or about having succeeded.

use bytes::Bytes;
use serde_json::json;

use super::authorize::Target;
use super::describe::limits;
use super::label::text_result;
use super::outcome::{CallResult, Reply};
use crate::catalog::data_of;
use crate::json::{self, Edit, Json, Patched, Value};
use crate::policy::{Describes, LIMITS_PROPERTY, Lists, Permit, Role, Rules};
use crate::resolve::Description;
use crate::upstream::{Failure, FailureKind};

pub(super) async fn rewrite_reply(target: &Target, permit: &Permit, result: Json) -> CallResult {
    if result.get("isError").and_then(Value::as_bool) == Some(true) {
        return Ok(result.into());
    }
    let data = match (&permit.rules.role, &target.resolved.ability) {
        (Some(Role::Lister(at)), _) => {
            let unreadable = Failure::new(FailureKind::BadReply, "its list of abilities could not be read");
            let refusal = || unreadable.refusal(&target.call.site.label.title, permit.level.is_write());
            without_abilities_off(target, &result, at).ok_or_else(refusal)?
        }
        (Some(Role::Describer(at)), Some(ability)) => match with_narrowed_schema(&result, at, ability) {
            Some(data) => data,
            None => return Ok(result.into()),
        },
        (Some(Role::StatesLimits), _) => return Ok(with_our_limits(target, result).await.into()),
        _ => return Ok(result.into()),
    };
    let mut rewritten = text_result(&String::from_utf8_lossy(&data), false);
    if result.get("structuredContent").is_some() {
        rewritten.set("structuredContent", data);
    }
    Ok(Json::shallow(rewritten.to_bytes()).into())
}

/// Makes an error of what the policy's `fails_when` says is one.
pub(super) fn mark_failure(reply: &mut Reply, rules: &Rules) {
    if let Some(data) = data_of(reply.result.base().value()).filter(|data| rules.is_failure(data.value())) {
        // Without its structure, which clients would hold against the tool's output schema.
        reply.result = text_result(&String::from_utf8_lossy(data.raw()), true);
    }
}

fn without_abilities_off(target: &Target, result: &Json, at: &Lists) -> Option<Bytes> {
    let data = data_of(result.value())?;
    let list = at.abilities.find(data.value()).filter(|list| list.kind() == json::Kind::Array)?;
    let if_on = |ability: Value<'_>| {
        let name = at.name.find(ability)?.as_str()?;
        let rules = target.catalog.ability_rules(&target.resolved, &name, &Description::NotAsked)?;
        rules.is_dispatchable().then(|| ability.bytes())
    };
    Some(at.abilities.replace(data.value(), &list.map_elements(if_on)))
}

/// `None` for a reply that holds no schema.
fn with_narrowed_schema(result: &Json, at: &Describes, ability: &Rules) -> Option<Bytes> {
    let data = data_of(result.value())?;
    let mut schema = at.schema.find(data.value())?.deserialize()?;
    ability.narrow(&mut schema);
    Some(at.schema.replace(data.value(), &json::to_bytes(&schema)))
}

async fn with_our_limits(target: &Target, result: Json) -> Json {
    let limits = json::to_bytes(&limits(&target.call, &target.catalog).await);
    let text = format!(
        "Sitewarden enforces the following here. It holds wherever the site's own levels and limits above are looser, \
         and tools that it does not name are off: {}",
        String::from_utf8_lossy(&limits)
    );
    let has_room = result.get("structuredContent").is_some_and(Value::is_object);
    let mut result = Patched::new(result);
    result.edit("content", Edit::Extend(json::to_bytes(&json!([{"type": "text", "text": text}]))));
    if has_room {
        result.edit("structuredContent", Edit::Extend(Json::empty_object().value().with(LIMITS_PROPERTY, &limits)));
    }
    Json::shallow(result.to_bytes())
}
