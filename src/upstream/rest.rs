//! Tools that are plain HTTP requests.
//!
//! 1. Only declared parameters are sent, each of its declared type.
//! 2. Every value is encoded as data: one step of the path, one value of the query, one header or one JSON value.
//! 3. A path parameter holds no separator and is no `.` or `..`, since servers decode those in their own ways.

use std::sync::Arc;

use async_trait::async_trait;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};
use url::Url;

use super::diagnose::BadReply;
use super::failure::{Failure, FailureKind};
use super::http::SiteClient;
use super::peer::Answer;
use super::request::Request;
use super::transport::Transport;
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
        let value: Value = raw
            .value()
            .deserialize()
            .ok_or_else(|| invalid("is nested too deeply, or holds a number that is out of range"))?;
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
                let body = parts.body.get_or_insert_with(|| Rope::new().push("{").clone());
                body.comma().quote(name).push(":").value(raw.value());
            }
        }
    }
    if let Some(body) = &mut parts.body {
        body.push("}");
    }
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

pub(super) struct RestTransport {
    tools: Arc<HttpTools>,
    client: Arc<SiteClient>,
}

impl RestTransport {
    pub fn new(tools: Arc<HttpTools>, client: Arc<SiteClient>) -> Self {
        Self { tools, client }
    }

    fn tool(&self, name: &str) -> Option<&HttpTool> {
        self.tools.0.iter().find(|(own, _)| own == name).map(|(_, tool)| tool)
    }

    fn build(&self, tool: &HttpTool, arguments: &Json) -> Result<http::Request<Body>, Failure> {
        let not_run = |cause: String| Failure::new(FailureKind::NotRun, cause);
        let parts = parts(tool, arguments.value()).map_err(|refusal| not_run(refusal.text.clone()))?;
        let url = target(&self.client.config.url, &parts);
        let builder = http::Request::builder().method(tool.method.as_str()).uri(url.as_str());
        let builder = builder.header(ACCEPT, "application/json, */*;q=0.5");
        let request = match parts.body {
            Some(body) => builder.header(CONTENT_TYPE, header::JSON).body(body.into()),
            None => builder.body(Body::default()),
        };
        let mut request = request.map_err(|error| not_run(error.to_string()))?;
        request.headers_mut().extend(parts.headers);
        request.headers_mut().extend(self.client.config.headers.clone());
        Ok(request)
    }

    async fn exchange(&self, http: http::Request<Body>, request: &Request<'_>) -> Result<Json, Failure> {
        let (client, buffers) = (&self.client, self.client.buffers(request.peer()));
        let (head, body) = client.send(http, Some(request)).await?.into_parts();
        let body = client.read_body(&head.headers, body, &buffers).await?;
        let json = client.json_in(&body, &buffers)?;
        let reply = BadReply { head: &head, body: &body, json: json.as_ref(), is_in_session: false };
        // With plain permalinks, WordPress answers any such URL with its home page.
        let is_home_page =
            head.status == StatusCode::OK && reply.is_html() && client.config.url.path().contains("/wp-json");
        // WordPress uses 501 for ordinary errors, such as a post that cannot be trashed.
        if is_home_page || matches!(head.status.as_u16(), 300..=399 | 401 | 500 | 502..) {
            return Err(reply.diagnose(client));
        }
        Ok(self.tool_result(head.status, &body, json))
    }

    fn tool_result(&self, status: StatusCode, body: &[u8], data: Option<Json>) -> Json {
        let text = String::from_utf8_lossy(data.as_ref().map_or(body, Json::raw));
        let (mut text, is_error) = (self.client.masker.text(&text), !status.is_success());
        if is_error || text.is_empty() {
            text = format!("HTTP {status} {text}").trim_end().to_owned().into();
        }
        let mut result = Rope::new();
        result.push(r#"{"content":[{"type":"text","text":"#).quote(&text).push("}]");
        result.key("isError").push(is_error.to_string());
        if let Some(data) = data.filter(|data| data.value().is_object() && !is_error) {
            result.key("structuredContent").value(data.value());
        }
        result.push("}");
        Json::shallow(result.into_bytes())
    }
}

#[async_trait]
impl Transport for RestTransport {
    async fn send(&self, request: &Request<'_>) -> Result<Answer, Failure> {
        let tool = request.name.filter(|_| request.method == Method::CallTool).and_then(|name| self.tool(name));
        let Some((tool, arguments)) = tool.zip(request.arguments()) else {
            return Ok(Err(RpcError::method_not_found()));
        };
        let mut http = self.build(tool, arguments)?;
        request.add_trace(http.headers_mut());
        let (start, timeout) = (Instant::now(), self.client.config.timeout);
        let outcome = timeout_at(request.deadline(start, timeout), self.exchange(http, request)).await;
        outcome.map_err(|_| request.timed_out(start, timeout))?.map(Ok)
    }

    fn declared_tools(&self) -> Option<Vec<Json>> {
        Some(self.tools.0.iter().map(|(name, tool)| Json::of(&tool.definition(name))).collect())
    }

    fn check_arguments(&self, tool: &str, arguments: &Json) -> Result<(), Refusal> {
        self.tool(tool).map_or(Ok(()), |tool| parts(tool, arguments.value()).map(drop))
    }
}
