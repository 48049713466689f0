//! The call that `sitewarden_read` or `sitewarden_write` carries.

use super::fleet::{self, SITE, Targets};
use crate::call::ClientCall;
use crate::json::{Json, Kind, Scan};
use crate::mcp::definition::OWN_PREFIX;
use crate::refusal::Refusal;

const MAX_NAME_LEN: usize = 512;

/// `others` are the further arguments that the wrapping tool takes.
pub(super) fn unwrap(request: &ClientCall, others: &[&str]) -> Result<(ClientCall, Targets), Refusal> {
    let given = request.arguments.value();
    // A tool's own argument in the wrong place would be dropped, and the call made without it.
    let mut keys = given.members().filter_map(|(key, _)| key.as_str());
    if let Some(stray) = keys.find(|key| ![SITE, "tool", "arguments"].contains(&&**key) && !others.contains(&&**key)) {
        return Err(Refusal::invalid_argument(
            crate::text::shorten(&stray, 64),
            "is not known here: a tool's own go inside `arguments`",
        ));
    }
    let name = given.str_at("tool").filter(|name| (1..=MAX_NAME_LEN).contains(&name.trim().len()));
    let name =
        name.ok_or_else(|| Refusal::invalid_argument("tool", "must be a tool's name; sitewarden_tools finds it"))?;
    if name.starts_with(OWN_PREFIX) {
        return Err(Refusal::invalid_argument("tool", "must be a site's tool: call Sitewarden's own directly"));
    }
    let arguments = match given.get("arguments") {
        Some(arguments) if arguments.is_object() => Some(arguments.to_json()),
        // Some models write an object whose members are not declared as a string.
        Some(text) if text.kind() == Kind::String => {
            let strictly = Scan::strict(request.context.snapshot.config.limits.depth);
            text.as_str()
                .and_then(|text| Json::parse(text.into_owned(), strictly).ok())
                .filter(|json| json.value().is_object())
        }
        Some(other) if !other.is_empty() => None,
        _ => Some(Json::empty_object()),
    };
    let arguments = arguments.ok_or_else(|| Refusal::invalid_argument("arguments", "must be a JSON object"))?;
    let targets = Targets { is_wrapped: true, ..fleet::named_by(SITE, &request.arguments, &request.context)? };
    Ok((ClientCall { name: name.trim().into(), arguments, headers: None, ..request.clone() }, targets))
}
