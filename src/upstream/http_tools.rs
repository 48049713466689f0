//! Tools that are plain HTTP requests.
//!
//! 1. Only declared parameters are sent, each of its declared type.
//! 2. Every value is encoded as data: one step of the path, one value of the query, one header or one JSON value.
//! 3. A path parameter holds no separator and is no `.` or `..`, since servers decode those in their own ways.

use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use url::Url;

use super::{Answer, Failure, FailureKind, Request, Upstream};
use crate::config::{HttpTool, HttpTools, ParameterLocation};
use crate::json::{self, Json, Rope};
use crate::mcp::{Method, RpcError, header};
use crate::net::Body;
use crate::refusal::Refusal;

const IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// A tool's request, but for the upstream's own URL and credentials.
#[derive(Debug, Default)]
struct Parts {
    path: String,
    query: Vec<(String, String)>,
    headers: HeaderMap,
    body: Option<Rope>,
}

fn parts(tool: &HttpTool, arguments: json::Value<'_>) -> Result<Parts, Refusal> {
    if let Some(unknown) =
        arguments.members().filter_map(|(key, _)| key.as_str()).find(|key| !tool.parameters.contains_key(&**key))
    {
        return Err(Refusal::invalid_argument(crate::text::shorten(&unknown, 64), "is not a parameter of this tool"));
    }
    let mut parts = Parts { path: tool.path.clone(), ..Parts::default() };
    for (name, parameter) in &tool.parameters {
        let invalid = |problem: &str| Refusal::invalid_argument(name, problem);
        let given = arguments.get(name).filter(|given| given.kind() != json::Kind::Null).map(json::Value::to_json);
        let Some(raw) = given.or_else(|| parameter.default.as_ref().map(Json::of)) else {
            if tool.needs(name, parameter) {
                return Err(invalid("must be given"));
            }
            continue;
        };
        let value: Value = raw.value().deserialize().unwrap_or_default();
        let elements = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
        if !parameter.kind.fits(&value)
            || parameter.items.is_some_and(|kind| !elements.iter().all(|element| kind.fits(element)))
        {
            return Err(invalid(&format!("must be of type {}", parameter.kind)));
        }
        if let Some(allowed) = parameter.one_of.as_ref().filter(|allowed| !allowed.contains(&value)) {
            return Err(invalid(&format!("must be one of {}", json!(allowed))));
        }
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        match tool.location_of(name) {
            ParameterLocation::Path => {
                let step = text(&value);
                if step.trim_matches(['.', ' ']).is_empty()
                    || step.contains(['/', '\\', '%', ';', '?', '#'])
                    || step.contains(char::is_control)
                {
                    return Err(invalid(
                        "must be one step of a path: not empty, not dots alone, and without / \\ % ; ? #",
                    ));
                }
                parts.path =
                    parts.path.replace(&format!("{{{name}}}"), &utf8_percent_encode(&step, IN_PATH).to_string());
            }
            ParameterLocation::Query => parts.query.extend(
                elements.iter().map(|element| (name.clone() + if value.is_array() { "[]" } else { "" }, text(element))),
            ),
            ParameterLocation::Header => {
                let header = HeaderName::try_from(name).ok().zip(HeaderValue::from_str(&text(&value)).ok());
                parts.headers.extend([header.ok_or_else(|| invalid("must be a single line"))?]);
            }
            ParameterLocation::Body => {
                _ = parts
                    .body
                    .get_or_insert_with(|| Rope::new().push("{").clone())
                    .comma()
                    .quote(name)
                    .push(":")
                    .value(raw.value())
            }
        }
    }
    parts.body.as_mut().map(|body| body.push("}"));
    Ok(parts)
}

/// Under plain permalinks WordPress takes the route from the query, so the path goes there.
fn target(base: &Url, parts: &Parts) -> Url {
    let mut url = base.clone();
    let mut query: Vec<(String, String)> = base.query_pairs().into_owned().collect();
    match query.iter_mut().find(|(key, _)| key == "rest_route") {
        Some((_, route)) => {
            *route = format!(
                "{}{}",
                route.trim_end_matches('/'),
                percent_encoding::percent_decode_str(&parts.path).decode_utf8_lossy()
            )
        }
        None if parts.path.is_empty() => {}
        None => url.set_path(&format!("{}{}", base.path().trim_end_matches('/'), parts.path)),
    }
    // The upstream's own parameters come last, where PHP lets them win.
    let query: Vec<_> = parts.query.iter().chain(&query).collect();
    if !query.is_empty() {
        url.query_pairs_mut().clear().extend_pairs(query);
    }
    url
}

impl Upstream {
    /// Refuses arguments that an HTTP tool's declaration does not allow. An MCP server checks its own.
    pub fn check_arguments(&self, name: &str, arguments: &Json) -> Result<(), Refusal> {
        let tool = self.config.http_tools.iter().flat_map(|tools| &tools.0).find(|(own, _)| own == name);
        tool.map_or(Ok(()), |(_, tool)| parts(tool, arguments.value()).map(drop))
    }

    pub(super) async fn call_http_tool(&self, tools: &HttpTools, request: &Request<'_>) -> Result<Answer, Failure> {
        if request.method == Method::ListTools {
            return Ok(Ok(Json::of(
                &json!({"tools": tools.0.iter().map(|(name, tool)| tool.definition(name)).collect::<Vec<_>>()}),
            )));
        }
        let tool =
            tools.0.iter().find(|(name, _)| Some(name.as_str()) == request.name && request.method == Method::CallTool);
        let Some(((_, tool), arguments)) = tool.zip(request.arguments) else {
            return Ok(Err(RpcError::method_not_found()));
        };
        let not_run = |cause: String| Failure::new(FailureKind::NotRun, cause);
        let parts = parts(tool, arguments.value()).map_err(|refusal| not_run(refusal.text.clone()))?;

        let builder =
            http::Request::builder().method(tool.method.as_str()).uri(target(&self.config.url, &parts).as_str());
        let builder = builder.header(ACCEPT, "application/json, */*;q=0.5");
        let builder = if parts.body.is_some() { builder.header(CONTENT_TYPE, header::JSON) } else { builder };
        let mut http =
            builder.body(parts.body.map(Body::from).unwrap_or_default()).map_err(|error| not_run(error.to_string()))?;
        // The upstream's headers come last, so that no argument replaces a credential.
        http.headers_mut().extend(parts.headers);
        http.headers_mut().extend(self.config.headers.clone());
        request.add_trace(http.headers_mut());

        let exchange = async {
            let (head, body) =
                self.client().send(http).await.map_err(|error| Failure::of_connection(&error))?.into_parts();
            self.whole_body(&head.headers, body).await.map(|body| (head, body))
        };
        let late = |_| Failure::bad_reply("it did not answer in time");
        let (head, body) = tokio::time::timeout_at(self.deadline(request), exchange).await.map_err(late)??;
        // WordPress uses 501 for ordinary errors, such as a post that cannot be trashed.
        if matches!(head.status.as_u16(), 300..=399 | 401 | 500 | 502..) {
            return Err(self.diagnose(&head, &body, false));
        }
        // With plain permalinks, WordPress answers any such URL with its home page.
        let is_page =
            header::text(&head.headers, CONTENT_TYPE).is_some_and(|kind| header::is_media_type(kind, "text/html"));
        if is_page
            && head.status == http::StatusCode::OK
            && self.config.url.path().contains("/wp-json")
            && self.json_in(&body).is_none()
        {
            return Err(self.diagnose(&head, &body, false));
        }
        Ok(Ok(self.tool_result(&head, &body)))
    }

    fn tool_result(&self, head: &http::response::Parts, body: &bytes::Bytes) -> Json {
        let data = self.json_in(body);
        let text = String::from_utf8_lossy(data.as_ref().map_or(body, Json::raw));
        let text = self.masker.text(&text);
        let is_error = !head.status.is_success();
        let text = if is_error || text.is_empty() {
            format!("HTTP {} {text}", head.status).trim_end().to_owned().into()
        } else {
            text
        };
        let mut result = Rope::new();
        result
            .push(r#"{"content":[{"type":"text","text":"#)
            .quote(&text)
            .push("}]")
            .key("isError")
            .push(is_error.to_string());
        if let Some(data) = data.filter(|data| data.value().is_object() && !is_error) {
            result.key("structuredContent").value(data.value());
        }
        result.push("}");
        Json::shallow(result.into_bytes())
    }
}
