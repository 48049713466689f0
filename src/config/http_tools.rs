//! A `tools_file`: tools that are plain HTTP requests. The comments here are what editors show.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::context::FileContext;
use crate::json::Json;
use crate::string_enum::string_enum;
use crate::text::regex;
use crate::toml_schema::{FileSchema, OrderedTable, Problems, Reader, Source, Spanned, StringFormat};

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
pub struct HttpTools(Vec<(String, HttpTool)>);

impl HttpTools {
    /// The built-in tools of `protocol = "wordpress"`.
    pub fn wordpress() -> &'static Self {
        static TOOLS: LazyLock<HttpTools> = LazyLock::new(|| {
            let source = Source::new("wordpress.toml", include_str!("../../tools/wordpress.toml"));
            #[expect(clippy::expect_used, reason = "the file is part of this program, and a test reads it")]
            HttpTools::read(&source, true, &mut Problems::default()).expect("a valid tools file")
        });
        &TOOLS
    }

    fn read(source: &Arc<Source>, is_wordpress: bool, problems: &mut Problems) -> Option<Self> {
        static READER: LazyLock<Reader<HttpToolsFile>> = LazyLock::new(Reader::default);
        let tools = READER.read(source, problems)?.tools.0;
        for (name, tool) in &tools {
            for mistake in tool.mistakes(is_wordpress) {
                problems.error(source, name.span.clone(), mistake);
            }
        }
        Some(Self(tools.into_iter().map(|(name, tool)| (name.value, tool.value)).collect()))
    }

    pub fn find(&self, name: &str) -> Option<&HttpTool> {
        self.0.iter().find(|(own, _)| own == name).map(|(_, tool)| tool)
    }

    pub fn definitions(&self) -> Vec<Json> {
        self.0.iter().map(|(name, tool)| Json::of(&tool.definition(name))).collect()
    }
}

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
    /// Fixed query parameters, which agents neither see nor set.
    #[serde(default)]
    pub query: BTreeMap<String, String>,
    /// Send a file as the body. The other parameters then go in the query.
    pub upload: Option<Upload>,
}

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Upload {
    /// The parameter that holds the file, in Base64.
    pub data: String,
    /// The parameter that holds its name.
    pub filename: String,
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
    /// In the path: the most steps that it may have, joined by `/`. By default one.
    pub steps: Option<usize>,
    /// In the path: it is the slug of a WordPress post type or taxonomy, and stands for that one's route.
    pub route_of: Option<RouteOf>,
}

string_enum! {
    pub enum RouteOf {
        PostType = "post_type",
        Taxonomy = "taxonomy",
    }
}

impl Parameter {
    /// For an array, `one_of` lists whole values, or else what each element may be.
    pub fn is_one_of(&self, allowed: &[Value], value: &Value) -> bool {
        allowed.contains(value)
            || value.as_array().is_some_and(|all| !all.is_empty() && all.iter().all(|one| allowed.contains(one)))
    }

    fn lists_elements(&self) -> bool {
        self.kind == ParameterType::Array && self.one_of.iter().flatten().any(|value| !value.is_array())
    }

    fn schema(&self) -> Value {
        let (of_elements, of_whole) = if self.lists_elements() { (&self.one_of, &None) } else { (&None, &self.one_of) };
        let without_nulls = |keywords: Value| {
            Value::from_iter(
                keywords
                    .as_object()
                    .into_iter()
                    .flatten()
                    .filter(|(_, value)| !value.is_null())
                    .map(|(key, value)| (key.clone(), value.clone())),
            )
        };
        let items = (self.kind == ParameterType::Array)
            .then(|| without_nulls(json!({"type": self.items, "enum": of_elements})));
        without_nulls(
            json!({"type": self.kind, "description": self.description, "default": self.default, "enum": of_whole, "items": items}),
        )
    }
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
            _ if self.upload.is_some() => ParameterLocation::Query,
            _ => ParameterLocation::Body,
        };
        self.parameters.get(name).and_then(|parameter| parameter.place).unwrap_or(default_location)
    }

    pub fn needs(&self, name: &str, parameter: &Parameter) -> bool {
        parameter.default.is_none()
            && (parameter.required
                || self.upload.iter().any(|upload| upload.data == name || upload.filename == name)
                || self.location_of(name) == ParameterLocation::Path)
    }

    fn definition(&self, name: &str) -> Value {
        let property = |(name, parameter): (&String, &Parameter)| (name.clone(), parameter.schema());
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

    fn mistakes(&self, is_wordpress: bool) -> Vec<String> {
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
        for name in self.upload.iter().flat_map(|upload| [&upload.data, &upload.filename]) {
            if self.parameters.get(name).is_none_or(|parameter| parameter.kind != ParameterType::String) {
                mistakes.push(format!("`upload` names `{name}`, which is no string parameter"));
            }
        }
        for (name, parameter) in &self.parameters {
            let is_scalar = !matches!(parameter.kind, ParameterType::Array | ParameterType::Object);
            let problem = match self.location_of(name) {
                _ if parameter
                    .default
                    .iter()
                    .chain(parameter.one_of.iter().flatten().filter(|_| !parameter.lists_elements()))
                    .any(|value| !parameter.kind.fits(value)) =>
                {
                    "has a `default` or `one_of` of another type"
                }
                // WordPress would let these choose another route or method.
                _ if ["rest_route", "_method", "x-http-method-override"].contains(&name.to_lowercase().as_str()) => {
                    "would change the request itself"
                }
                ParameterLocation::Path if !self.path.contains(&format!("{{{name}}}")) => "is missing from `path`",
                _ if parameter.route_of.is_some() && !is_wordpress => {
                    "has `route_of`, which needs protocol = \"wordpress\""
                }
                ParameterLocation::Path
                    if is_wordpress && self.method == HttpMethod::Get && parameter.lists_elements() =>
                {
                    continue;
                }
                ParameterLocation::Body if self.upload.is_some() => "cannot go in the body beside a file",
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
    pub fn http_tools(&mut self, path: &Spanned<PathBuf>, is_wordpress: bool) -> Option<Arc<HttpTools>> {
        let text = match self.files.read(path) {
            Ok(text) => text,
            Err(cause) => {
                self.error(&path.span, cause);
                return None;
            }
        };
        HttpTools::read(&Source::new(path.to_string_lossy(), &text), is_wordpress, self.problems).map(Arc::new)
    }
}
