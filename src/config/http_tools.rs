//! A `tools_file`: tools that are plain HTTP requests. The comments here are what editors show.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::context::FileContext;
use crate::string_enum::string_enum;
use crate::text::regex;
use crate::toml_schema::{FileSchema, OrderedTable, Reader, Source, Spanned, StringFormat};

/// Tools that Sitewarden serves as HTTP requests to an upstream's URL.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpToolsFile {
    /// Add a [tools.NAME] table for each tool.
    tools: OrderedTable<String, Spanned<HttpTool>>,
}

impl FileSchema for HttpToolsFile {
    const FORMATS: &[StringFormat] = &[];
}

#[derive(Debug, PartialEq)]
pub struct HttpTools(pub Vec<(String, HttpTool)>);

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpTool {
    /// What the tool does, for agents.
    pub description: String,
    /// GET, POST, PUT, PATCH or DELETE.
    pub method: HttpMethod,
    /// Added to the upstream's URL. `{name}` stands for a parameter.
    #[serde(default)]
    pub path: String,
    #[serde(default)]
    pub parameters: BTreeMap<String, Parameter>,
}

string_enum! {
    pub enum HttpMethod {
        Get = "GET",
        Post = "POST",
        Put = "PUT",
        Patch = "PATCH",
        Delete = "DELETE",
    }
}

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Parameter {
    /// string, integer, number, boolean, array or object.
    #[serde(rename = "type")]
    pub kind: ParameterType,
    pub description: Option<String>,
    /// Where it goes. By default: the path if that names it, else the query for GET and DELETE, else the JSON body.
    #[serde(rename = "in")]
    place: Option<ParameterLocation>,
    #[serde(default)]
    pub required: bool,
    pub default: Option<Value>,
    /// The only values allowed.
    pub one_of: Option<Vec<Value>>,
    /// The type of an array's elements.
    pub items: Option<ParameterType>,
}

string_enum! {
    pub enum ParameterType {
        String = "string",
        Integer = "integer",
        Number = "number",
        Boolean = "boolean",
        Array = "array",
        Object = "object",
    }
}

impl ParameterType {
    pub fn fits(self, value: &Value) -> bool {
        match self {
            Self::String => value.is_string(),
            Self::Integer => value.is_i64() || value.is_u64(),
            Self::Number => value.is_number(),
            Self::Boolean => value.is_boolean(),
            Self::Array => value.is_array(),
            Self::Object => value.is_object(),
        }
    }
}

string_enum! {
    pub enum ParameterLocation {
        Path = "path",
        Query = "query",
        Header = "header",
        Body = "body",
    }
}

impl HttpTool {
    pub fn location_of(&self, name: &str) -> ParameterLocation {
        let default_location = match self.method {
            _ if self.path.contains(&format!("{{{name}}}")) => ParameterLocation::Path,
            HttpMethod::Get | HttpMethod::Delete => ParameterLocation::Query,
            _ => ParameterLocation::Body,
        };
        self.parameters.get(name).and_then(|parameter| parameter.place).unwrap_or(default_location)
    }

    pub fn needs(&self, name: &str, parameter: &Parameter) -> bool {
        parameter.default.is_none() && (parameter.required || self.location_of(name) == ParameterLocation::Path)
    }

    pub fn definition(&self, name: &str) -> Value {
        let property = |(name, parameter): (&String, &Parameter)| {
            let items = (parameter.kind == ParameterType::Array)
                .then(|| parameter.items.map_or(json!({}), |kind| json!({"type": kind})));
            let mut schema = json!({"type": parameter.kind, "description": parameter.description, "default": parameter.default,
                "enum": parameter.one_of, "items": items});
            if let Some(keywords) = schema.as_object_mut() {
                keywords.retain(|_, value| !value.is_null());
            }
            (name.clone(), schema)
        };
        let properties: serde_json::Map<_, _> = self.parameters.iter().map(property).collect();
        let required: Vec<_> = self
            .parameters
            .iter()
            .filter(|(name, parameter)| self.needs(name, parameter))
            .map(|(name, _)| name)
            .collect();
        let input =
            json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false});
        json!({"name": name, "description": self.description, "inputSchema": input})
    }

    fn mistakes(&self) -> Vec<String> {
        static PLACEHOLDER: LazyLock<regex::Regex> = LazyLock::new(|| regex(r"\{([^}]*)\}"));
        let mut mistakes = Vec::new();
        if !(self.path.is_empty() || self.path.starts_with('/'))
            || self.path.contains(['?', '#'])
            || self.path.contains("..")
        {
            mistakes.push(
                "`path` must start with `/` and hold no query and no `..`; give a query as parameters with defaults"
                    .into(),
            );
        }
        for name in PLACEHOLDER.captures_iter(&self.path).filter_map(|found| found.get(1)).map(|name| name.as_str()) {
            if !self.parameters.contains_key(name) || self.location_of(name) != ParameterLocation::Path {
                mistakes.push(format!("`path` names `{name}`, which is no path parameter"));
            }
        }
        for (name, parameter) in &self.parameters {
            let is_scalar = !matches!(parameter.kind, ParameterType::Array | ParameterType::Object);
            let problem = match self.location_of(name) {
                _ if parameter
                    .default
                    .iter()
                    .chain(parameter.one_of.iter().flatten())
                    .any(|value| !parameter.kind.fits(value)) =>
                {
                    "has a `default` or `one_of` of another type"
                }
                // WordPress would let these choose another route or method.
                _ if ["rest_route", "_method", "x-http-method-override"].contains(&name.to_lowercase().as_str()) => {
                    "would change the request itself"
                }
                ParameterLocation::Path if !self.path.contains(&format!("{{{name}}}")) => "is missing from `path`",
                ParameterLocation::Path | ParameterLocation::Header if !is_scalar => {
                    "must be a string, a number or a boolean"
                }
                ParameterLocation::Header
                    if !name.to_lowercase().starts_with("x-") || http::HeaderName::try_from(name).is_err() =>
                {
                    "must be a header name that starts with X-"
                }
                ParameterLocation::Query if parameter.kind == ParameterType::Object => {
                    "is an object, which a query cannot hold"
                }
                ParameterLocation::Body if self.method == HttpMethod::Get => "cannot go in the body of a GET",
                _ => continue,
            };
            mistakes.push(format!("the parameter `{name}` {problem}"));
        }
        mistakes
    }
}

impl FileContext<'_> {
    pub fn http_tools(&mut self, path: &Spanned<PathBuf>) -> Option<Arc<HttpTools>> {
        static READER: LazyLock<Reader<HttpToolsFile>> = LazyLock::new(Reader::default);
        let text = match self.files.read(path) {
            Ok(text) => text,
            Err(cause) => {
                self.error(&path.span, cause);
                return None;
            }
        };
        let source = Source::new(path.to_string_lossy(), &text);
        let tools = READER.read(&source, self.problems)?.tools.0;
        for (name, tool) in &tools {
            for mistake in tool.mistakes() {
                self.problems.error(&source, name.span.clone(), mistake);
            }
        }
        Some(Arc::new(HttpTools(tools.into_iter().map(|(name, tool)| (name.value, tool.value)).collect())))
    }
}
