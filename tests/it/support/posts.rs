//! Posts that a [`Site`] stores, reads and updates, as tools and as abilities.

use super::{Proxy, Site, Value, json};

pub const POSTS: &str = r#"
[tools."blog/get"]
level = "readonly"
[tools."blog/update"]
level = "creates_or_mutates_draft"
cases = [{ when = { "@before.status" = { none_of = ["draft"] } }, level = "destructive_send" }]
undo = true
[tools."blog/update".before]
tool = "blog/get"
args = { id = "id" }
fields = { title = "title.raw", body = "body", status = "status" }
show = ["link"]
"#;

/// The data of a reply, which is an error if it is a string. `None` for another tool.
pub(super) fn answer(posts: &mut Value, tool: &str, arguments: &Value) -> Option<Value> {
    if tool == "mcp-adapter-execute-ability" {
        let data = answer(posts, &arguments["ability_name"].as_str()?.replace('/', "-"), &arguments["parameters"])?;
        return Some(json!({"success": !data.is_string(), "data": data}));
    }
    let id = arguments["id"].as_str().map_or(arguments["id"].to_string(), |id| id.trim().into());
    match (tool, posts.get_mut(&id)) {
        ("blog-update", None) if id == "null" => Some(json!({"id": 9})),
        ("blog-get" | "blog-update", None) => Some(json!("There is no such post.")),
        ("blog-get", Some(post)) => {
            let mut shown = post.clone();
            shown["title"] = json!({"raw": post["title"]});
            Some(shown)
        }
        ("blog-update", Some(post)) => {
            // As WordPress does, it tidies what it stores, and may fail with a part stored.
            for key in ["title", "body", "status"].into_iter().filter(|key| arguments[key].is_string()) {
                post[key] = arguments[key].as_str().unwrap().trim().into();
            }
            if arguments["title"] == "Blank" {
                post["body"] = "".into();
            }
            Some(if arguments["fail"] == true { json!("The terms could not be set.") } else { json!({"id": id}) })
        }
        _ => None,
    }
}

impl Site {
    /// With the draft 1 and the published post 2.
    pub fn with_posts() -> Self {
        let (site, text) = (Self::start(), json!({"type": "string"}));
        let input = json!({"type": "object", "properties": {"id": {}, "title": text, "body": text, "status": text, "action": text, "notify": {}, "fail": {}}});
        let output =
            json!({"type": "object", "properties": {"title": {}, "body": {}, "status": {}, "link": {}, "readers": {}}});
        site.inside().tools.extend([
            json!({"name": "blog-get", "inputSchema": {"type": "object", "properties": {"id": {}}}, "outputSchema": output}),
            json!({"name": "blog-update", "inputSchema": input}),
        ]);
        site.inside().posts = json!({
            "1": {"title": "Old draft", "body": "", "status": "draft", "link": "https://acme.example/1", "readers": 3},
            "2": {"title": "Old news", "body": null, "status": "publish", "link": "https://acme.example/2", "readers": 120},
        });
        site
    }

    pub fn post(&self, id: u8, key: &str) -> Value {
        self.inside().posts[id.to_string()][key].clone()
    }

    /// As a person would, beside Sitewarden.
    pub fn edit_post(&self, id: u8, key: &str, value: impl Into<Value>) {
        self.inside().posts[id.to_string()][key] = value.into();
    }

    /// The calls that ran, by the last word of their tool or ability.
    pub fn verbs(&self) -> Vec<String> {
        let name = |(params, _): &(Value, _)| {
            let name = params["arguments"]["ability_name"].as_str().or(params["name"].as_str()).unwrap();
            name.rsplit(['-', '/']).next().unwrap().to_owned()
        };
        self.inside().ran.iter().map(name).collect()
    }

    pub fn updates(&self) -> usize {
        self.verbs().iter().filter(|verb| *verb == "update").count()
    }
}

impl Proxy {
    pub fn update(&self, arguments: Value) -> String {
        self.call("blog-update", arguments).code()
    }

    /// Makes an edit that can be undone, and returns its request id.
    #[track_caller]
    pub fn edit(&self, arguments: Value) -> String {
        let result = self.call("blog-update", arguments).result();
        result["_meta"]["sitewarden/undo"].as_str().unwrap_or_else(|| panic!("{result}")).into()
    }

    pub fn undo(&self, id: &str) -> String {
        self.call("sitewarden_undo", json!({"request_id": id})).code()
    }
}
