//! Naming the site in a reply.

use serde_json::json;

use super::outcome::{Outcome, UndoNote};
use crate::catalog::data_of;
use crate::gateway::Label;
use crate::json::{Edit, Json, Kind, Patched, Rope, Value, to_bytes};
use crate::mcp::{Method, meta};
use crate::policy::SITE_PROPERTY;
use crate::resolve::{CompiledTool, Output};

pub(super) fn label(mut outcome: Outcome) -> Outcome {
    let Outcome { call, result, report } = &mut outcome;
    // What Sitewarden reads for itself reaches no client.
    if call.is_lookup() {
        return outcome;
    }
    let Ok(reply) = result else { return outcome };
    if call.method == Method::CallTool && reply.pause.is_none() {
        let tool = report.resolved.as_ref().and_then(|resolved| resolved.tool.as_deref());
        if let Some(note) = &reply.undo {
            let block = json!([{"type": "text", "text": undo_text(note, call.id.as_str())}]);
            reply.result.edit("content", Edit::Extend(to_bytes(&block)));
        }
        call.site.label.name_tool_result(&mut reply.result, tool);
        if let Some(UndoNote::Kept { .. }) = reply.undo.as_deref() {
            reply.result.edit("_meta", Edit::Extend(to_bytes(&json!({"sitewarden/undo": call.id.as_str()}))));
        }
    } else if !reply.result.base().value().is_empty() {
        call.site.label.name_result(&mut reply.result);
    }
    outcome
}

/// Many clients show a model no `_meta`, so the id is in a text too.
fn undo_text(note: &UndoNote, id: &str) -> String {
    match note {
        UndoNote::Kept { left_out } if left_out.is_empty() => {
            format!("sitewarden_undo takes this back: request_id {id}")
        }
        UndoNote::Kept { left_out } => {
            format!("sitewarden_undo takes this back, except `{}`: request_id {id}", left_out.join("`, `"))
        }
        UndoNote::Undone { .. } => [vec!["The old values were sent.".into()], note.sentences()].concat().join(" "),
    }
}

/// A tool's result that has this data, as text and as structure.
pub fn data_result(data: &impl serde::Serialize) -> Json {
    let data = to_bytes(data);
    Json::shallow(text_result(&String::from_utf8_lossy(&data), false).set("structuredContent", data).to_bytes())
}

/// A tool's result that is one text.
pub fn text_result(text: &str, is_error: bool) -> Patched {
    let mut result = Rope::new();
    result.push(r#"{"content":[{"type":"text","text":"#).quote(text).push(if is_error {
        r#"}],"isError":true}"#
    } else {
        "}]}"
    });
    Patched::new(Json::shallow(result.into_bytes()))
}

fn as_object(data: Json) -> Json {
    match data.value() {
        value if value.is_object() => data,
        // PHP writes an empty map as `[]`.
        value if value.is_empty() => Json::empty_object(),
        value => Json::shallow(Json::empty_object().value().with("result", &value.bytes())),
    }
}

fn text_of(result: &Json) -> String {
    let content = result.get("content").map_or_else(Json::empty_object, Value::expand);
    Vec::from_iter(content.value().elements().filter_map(|block| block.str_at("text"))).join("\n")
}

impl Label {
    /// A refusal's text without the site's name, so that sites which fail alike can share it.
    pub fn unnamed(&self, text: &str) -> String {
        text.replace(&format!("The site {}", self.title), "The site").replace(&self.title, "the site")
    }
    pub fn name_result(&self, result: &mut Patched) {
        // A site must not be able to pass for another, or fake a refusal.
        let is_sites_own = |key: &str| !key.starts_with("sitewarden/") && key != meta::SERVER_INFO;
        if let Some(own) = result.base().get("_meta").map(|own| Json::shallow(own.bytes()).value().retain(is_sites_own))
        {
            result.set("_meta", own);
        }
        result.edit("_meta", Edit::Extend(self.meta.clone()));
    }

    pub fn name_tool_result(&self, result: &mut Patched, tool: Option<&CompiledTool>) {
        self.name_result(result);
        // PHP writes a list with gaps in its keys as a map.
        if let Some(map) = result.base().get("content").filter(|content| content.is_object()).map(Value::expand) {
            let blocks: Vec<_> =
                map.value().members().map(|(_, block)| block.raw()).filter(|block| block.starts_with(b"{")).collect();
            result.set("content", [b"[", &*blocks.join(&b','), b"]"].concat());
        }
        result.edit("content", Edit::Extend(self.block.clone()));
        let (base, promised) = (result.base().clone(), || tool.map_or(Output::Nothing, CompiledTool::output));
        // Clients throw away a success that lacks what its tool's output schema promises.
        let data = match base.get("structuredContent").filter(|data| data.kind() != Kind::Null) {
            Some(data) if data.is_object() => data.to_json(),
            Some(data) if promised() == Output::Object => as_object(data.to_json()),
            None if promised() != Output::Nothing && base.get("isError").and_then(Value::as_bool) != Some(true) => {
                as_object(data_of(base.value()).unwrap_or_else(|| Json::of(&text_of(&base))))
            }
            _ => return,
        };
        static OWN_NAME: std::sync::LazyLock<memchr::memmem::Finder> =
            std::sync::LazyLock::new(|| memchr::memmem::Finder::new(b"\"_site\""));
        if OWN_NAME.find(data.raw()).is_some() || !base.get("structuredContent").is_some_and(Value::is_object) {
            result.set(
                "structuredContent",
                Json::shallow(data.value().bytes()).value().retain(|key| key != SITE_PROPERTY),
            );
        }
        result.edit("structuredContent", Edit::Extend(self.structured.clone()));
    }
}
