//! Putting the legs of a fan-out together into one result, in which no site can spoil or pass for another.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use regex::Regex;

use super::render::refusal_json;
use crate::audit::RequestId;
use crate::call::{CallError, CallResult};
use crate::gateway::Site;
use crate::json::{self, Json, Rope, Scan, Value};
use crate::refusal::{Code, Refusal};
use crate::text::count;

/// Some clients' parsers give up on a whole message that is nested more than 128 deep.
const MAX_LEG_DEPTH: usize = 120;

/// The start of a line that reads like a site's heading, in any letter case and behind any markup.
#[expect(clippy::expect_used, reason = "the pattern is a constant")]
static HEADING: LazyLock<Regex> = LazyLock::new(|| {
    let (line_break, filler) = (r"\n\r\v\f\x85\u2028\u2029", r#"[^\p{L}\p{N}"':\n\r\v\f\x85\u2028\u2029]*"#);
    Regex::new(&format!(r"(?i)(^|[{line_break}])({filler}s\p{{Cf}}*i\p{{Cf}}*t\p{{Cf}}*e{filler}[:：])"))
        .expect("a valid pattern")
});

pub(super) struct Leg {
    pub site: Arc<Site>,
    id: RequestId,
    result: Result<Json, Refusal>,
}

impl Leg {
    /// A result stands twice in the whole, so it takes twice its size from `room`.
    pub fn new(site: Arc<Site>, id: RequestId, result: CallResult, room: &mut usize) -> Self {
        let failed = |cause: &str| Refusal::new(Code::SiteBadReply, format!("{} {cause}", site.label.title));
        let result = match result {
            Ok(reply) if reply.pause.is_some() => Err(failed("asks for input, so call it on its own.")),
            Ok(reply) => Json::parse(reply.result.to_bytes(), Scan { depth: MAX_LEG_DEPTH, ..Scan::to_depth(1) })
                .map_err(|_| {
                    failed(
                        "answered with data that is nested too deeply to stand beside the others. Ask it on its own.",
                    )
                }),
            Err(CallError::Refused(refusal)) => Err(refusal),
            Err(CallError::Rpc(error)) => Err(failed(&format!("answered with an error: {error}"))),
            Err(CallError::Cancelled) => Err(failed("was not asked, because the call was cancelled.")),
        };
        let result = result.and_then(|result| {
            let too_large = "This site's reply does not fit beside the others. Ask it on its own, or for less.";
            *room =
                room.checked_sub(2 * result.raw().len()).ok_or_else(|| Refusal::new(Code::SiteBadReply, too_large))?;
            Ok(result)
        });
        Self { site, id, result }
    }

    fn is_ok(&self) -> bool {
        self.result.as_ref().is_ok_and(|result| result.get("isError").and_then(Value::as_bool) != Some(true))
    }

    /// Marks each line that would pass for a heading as this site's own words.
    fn attributed<'a>(&self, text: &'a str) -> Cow<'a, str> {
        HEADING.replace_all(text, format!("${{1}}[{} says] ${{2}}", self.site.id()))
    }

    fn write_content(&self, content: &mut Rope) {
        let heading = &self.site.label.heading;
        let result = match &self.result {
            Ok(result) => result,
            Err(refusal) => {
                return push_text(content, &format!("{heading}\n{}: {}", refusal.code, self.attributed(&refusal.text)));
            }
        };
        push_text(content, heading);
        let Some(blocks) = result.get("content").map(Value::expand) else { return };
        // The last block names the site, which the heading has done.
        for block in blocks.value().elements().take(blocks.value().elements().count().saturating_sub(1)) {
            match block.scalars().find(|text| HEADING.is_match(text)) {
                Some(text) => push_text(content, &self.attributed(&text)),
                None => _ = content.comma().value(block),
            }
        }
    }

    fn write_result(&self, results: &mut Rope) {
        results.comma().push("{").key("site").quote(self.site.id()).key("ok").push(self.is_ok().to_string());
        match &self.result {
            Ok(result) => results.key("result").value(result.value()),
            Err(refusal) => {
                let members = Json::of(&refusal_json(refusal, self.id));
                results.key("refusal").push(members.value().with("message", &json::to_bytes(&refusal.text)))
            }
        };
        results.push("}");
    }
}

fn push_text(content: &mut Rope, text: &str) {
    content.comma().push(r#"{"type":"text","text":"#).quote(text).push("}");
}

pub(super) fn gather(legs: &[Leg]) -> Json {
    let answered = legs.iter().filter(|leg| leg.is_ok()).count();
    let mut whole = Rope::new();
    whole.push("{").key("content").push("[");
    push_text(
        &mut whole,
        &format!("{answered} of {} answered. Each site's part follows its name.", count(legs.len(), "site")),
    );
    legs.iter().for_each(|leg| leg.write_content(&mut whole));
    whole.push("]").key("structuredContent").push("{").key("results").push("[");
    legs.iter().for_each(|leg| leg.write_result(&mut whole));
    whole.push("]}}");
    Json::shallow(whole.into_bytes())
}
