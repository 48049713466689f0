//! From a declared tool's arguments to its request.
//!
//! 1. Only declared parameters are sent, each of its declared type.
//! 2. Every value is encoded as data: steps of the path, one value of the query, one header or one JSON value.
//! 3. A path parameter has no more steps than it declares, and none is `.` or `..`, since servers decode
//!    those in their own ways.

use base64::Engine;
use base64::engine::general_purpose::{GeneralPurpose, GeneralPurposeConfig};
use http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use http::{HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::exchange::RestRequest;
use crate::config::{HttpMethod, HttpTool, Parameter, ParameterLocation, RouteOf, Upload};
use crate::json::{self, Json};
use crate::mcp::header;
use crate::refusal::Refusal;

const IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(base64::engine::DecodePaddingMode::Indifferent),
);

/// A tool's request, with the placeholders that only a WordPress site's transport can fill still in its path.
#[derive(Default)]
pub struct Parts {
    pub request: RestRequest,
    /// Each placeholder that stands for a route, with the slug that was given.
    pub routes: Vec<(String, RouteOf, String)>,
    /// The placeholder of a list, and its elements, which are plain steps. Each makes a request of its own.
    pub each: Option<(String, Vec<String>)>,
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

fn elements(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

pub fn parts(tool: &HttpTool, arguments: json::Value<'_>) -> Result<Parts, Refusal> {
    if let Some(unknown) =
        arguments.members().filter_map(|(key, _)| key.as_str()).find(|key| !tool.parameters.contains_key(&**key))
    {
        return Err(Refusal::invalid_argument(crate::text::shorten(&unknown, 64), "is not a parameter of this tool"));
    }
    let method = match tool.method {
        HttpMethod::Get => http::Method::GET,
        HttpMethod::Post => http::Method::POST,
        HttpMethod::Put => http::Method::PUT,
        HttpMethod::Patch => http::Method::PATCH,
        HttpMethod::Delete => http::Method::DELETE,
    };
    let mut parts = Parts {
        request: RestRequest { method, path: tool.path.clone(), ..RestRequest::default() },
        ..Parts::default()
    };
    for (name, parameter) in &tool.parameters {
        let given = arguments.get(name).filter(|given| given.kind() != json::Kind::Null).map(json::Value::to_json);
        let added = match given.or_else(|| parameter.default.as_ref().map(Json::of)) {
            Some(value) => parts.add(tool, name, parameter, &value),
            None if tool.needs(name, parameter) => Err("must be given".into()),
            None => Ok(()),
        };
        added.map_err(|problem| Refusal::invalid_argument(name, &problem))?;
    }
    let request = &mut parts.request;
    request.query.extend(tool.query.clone());
    if tool.upload.is_none() && request.body.size() > 0 {
        request.body.push("}");
        request.headers.insert(CONTENT_TYPE, HeaderValue::from_static(header::JSON));
    }
    Ok(parts)
}

fn checked(parameter: &Parameter, raw: &Json) -> Result<Value, String> {
    let value: Value =
        raw.value().deserialize().ok_or("is nested too deeply, or holds a number that is out of range")?;
    if !parameter.kind.fits(&value)
        || parameter.items.is_some_and(|kind| !elements(&value).iter().all(|element| kind.fits(element)))
    {
        return Err(format!("must be of type {}", parameter.kind));
    }
    match &parameter.one_of {
        Some(allowed) if !parameter.is_one_of(allowed, &value) => Err(format!("must be one of {}", json!(allowed))),
        _ => Ok(value),
    }
}

fn steps(text: &str, max: usize) -> Result<String, String> {
    let is_odd = |step: &str| {
        step.trim_matches(['.', ' ']).is_empty()
            || step.contains(['\\', '%', ';', '?', '#'])
            || step.contains(char::is_control)
    };
    if text.split('/').count() > max || text.split('/').any(is_odd) {
        let (what, slash) = if max == 1 { ("one step".into(), "/ ") } else { (format!("at most {max} steps"), "") };
        return Err(format!("must be {what} of a path: not empty, not dots alone, and without {slash}\\ % ; ? #"));
    }
    Ok(text.split('/').map(|step| utf8_percent_encode(step, IN_PATH).to_string()).collect::<Vec<_>>().join("/"))
}

impl Parts {
    fn add(&mut self, tool: &HttpTool, name: &str, parameter: &Parameter, raw: &Json) -> Result<(), String> {
        let (value, request, placeholder) = (checked(parameter, raw)?, &mut self.request, format!("{{{name}}}"));
        match (tool.location_of(name), &tool.upload) {
            (_, Some(Upload { data, .. })) if data == name => request.body = file_in(&text(&value))?.into(),
            (_, Some(Upload { filename, .. })) if filename == name => {
                request.headers.extend(file_headers(&text(&value))?)
            }
            (ParameterLocation::Path, _) => match (parameter.route_of, &value) {
                (Some(kind), _) => self.routes.push((placeholder, kind, text(&value))),
                (None, Value::Array(all)) => {
                    let all = all
                        .iter()
                        .map(|one| steps(&text(one), 1))
                        .collect::<Result<std::collections::BTreeSet<_>, _>>()?;
                    self.each = Some((placeholder, all.into_iter().collect()));
                }
                (None, _) => {
                    request.path =
                        request.path.replace(&placeholder, &steps(&text(&value), parameter.steps.unwrap_or(1))?)
                }
            },
            (ParameterLocation::Query, _) => {
                let key = if value.is_array() { format!("{name}[]") } else { name.into() };
                request.query.extend(elements(&value).iter().map(|element| (key.clone(), text(element))));
            }
            (ParameterLocation::Header, _) => {
                let header = HeaderName::try_from(name).ok().zip(HeaderValue::from_str(&text(&value)).ok());
                request.headers.extend([header.ok_or("must be a single line")?]);
            }
            (ParameterLocation::Body, _) => {
                let start = if request.body.size() == 0 { "{" } else { "," };
                request.body.push(start).quote(name).push(":").value(raw.value());
            }
        }
        Ok(())
    }
}

/// Models often write a whole `data:` URL, and break long lines.
fn file_in(text: &str) -> Result<bytes::Bytes, String> {
    let encoded =
        text.strip_prefix("data:").and_then(|url| url.split_once(";base64,")).map_or(text, |(_, encoded)| encoded);
    let file =
        BASE64.decode(encoded.replace(|c: char| c.is_ascii_whitespace(), "")).ok().filter(|file| !file.is_empty());
    Ok(file.ok_or("must be the file's bytes in Base64")?.into())
}

fn file_headers(name: &str) -> Result<[(HeaderName, HeaderValue); 2], String> {
    let is_plain = name.contains('.')
        && !name.starts_with('.')
        && name.len() <= 200
        && !name.contains(['/', '\\', '"', ';', '=', '%']);
    let disposition =
        HeaderValue::from_bytes(format!("attachment; filename=\"{name}\"").as_bytes()).ok().filter(|_| is_plain);
    let disposition =
        disposition.ok_or("must be a file's name with its extension, such as \"team.jpg\", without / \\ \" ; = %")?;
    Ok([(CONTENT_DISPOSITION, disposition), (CONTENT_TYPE, HeaderValue::from_static("application/octet-stream"))])
}
