use std::sync::LazyLock;

use reqwest::RequestBuilder;
use reqwest::header::HeaderMap;

use super::{RUNTIME, Value};

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Answer {
    /// The JSON body, or each event of a stream.
    pub fn messages(&self) -> Vec<Value> {
        let events = self.text.lines().filter_map(|line| line.strip_prefix("data: "));
        serde_json::from_str(&self.text)
            .map_or_else(|_| events.map(|data| data.parse().unwrap()).collect(), |one| vec![one])
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        self.messages().pop().unwrap_or_else(|| panic!("no JSON in {self:?}"))
    }

    pub fn result(&self) -> Value {
        self.json()["result"].take()
    }

    pub fn refusal(&self) -> Value {
        self.result()["_meta"]["sitewarden/refusal"].take()
    }

    /// `ok`, a refusal's code, or a JSON-RPC error's number.
    pub fn code(&self) -> String {
        match (self.refusal()["code"].as_str(), &self.json()["error"]["code"]) {
            (Some(code), _) => code.into(),
            (None, Value::Null) => "ok".into(),
            (None, code) => code.to_string(),
        }
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn cookie(&self) -> &str {
        self.header("set-cookie").split(';').next().unwrap()
    }
}

pub fn client() -> &'static reqwest::Client {
    static CLIENT: LazyLock<reqwest::Client> = LazyLock::new(|| {
        let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]).pool_max_idle_per_host(0);
        builder.redirect(reqwest::redirect::Policy::none()).build().unwrap()
    });
    &CLIENT
}

pub fn send(request: RequestBuilder) -> reqwest::Result<Answer> {
    RUNTIME.block_on(async {
        let reply = request.timeout(std::time::Duration::from_secs(60)).send().await?;
        Ok(Answer { status: reply.status().as_u16(), headers: reply.headers().clone(), text: reply.text().await? })
    })
}

pub fn get(url: &str) -> Answer {
    send(client().get(url)).unwrap()
}

/// Serves on loopback until the tests end, and returns the origin.
pub fn serve(router: axum::Router) -> String {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    listener.set_nonblocking(true).unwrap();
    RUNTIME.spawn(async { axum::serve(tokio::net::TcpListener::from_std(listener).unwrap(), router).await });
    origin
}

#[track_caller]
pub fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    let (_, rest) = text.split_once(start).unwrap_or_else(|| panic!("no {start} in {text}"));
    rest.split_once(end).map_or(rest, |(inside, _)| inside)
}
