//! Getting an Application Password through the site's own authorization page.

use std::convert::Infallible;
use std::io::{IsTerminal, stdin};
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::Context;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use rustix::termios::{LocalModes, OptionalActions, Termios, tcgetattr, tcsetattr};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use url::Url;

use super::spec::Password;
use crate::cli::output::outln;
use crate::cli::{BOLD, Global};
use crate::store::random_token;

const TIMEOUT: Duration = Duration::from_secs(600);

/// `None` where the person has declined.
type Answer = Option<Password>;

pub async fn authorize(page: &Url, user: Option<&str>, global: &Global) -> anyhow::Result<Password> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    // A page in the same browser can reach this port too, but cannot guess the path.
    let path = format!("/{}", random_token(""));
    let (mut plain, back) = (page.clone(), format!("http://{}{path}", listener.local_addr()?));
    plain.query_pairs_mut().append_pair("app_name", "Sitewarden");
    let mut link = plain.clone();
    link.query_pairs_mut().append_pair("success_url", &back);
    let paste = if user.is_some() { "the password" } else { "the user and the password, as USER:PASSWORD" };
    let instructions = format!(
        "Open this link, as the WordPress user that agents are to act as, and approve:\n\n  {BOLD}{link}{BOLD:#}\n\n\
         If the browser is on another machine, paste the address that it ends on. If the site refuses the link, use\n\
         {plain} and paste {paste}. Nothing that you paste is shown."
    );
    if global.json {
        anstream::eprintln!("{instructions}")
    } else {
        outln!("{instructions}")
    }

    let (sender, mut answers) = mpsc::channel(1);
    let (_hidden, user, pasted) = (HiddenInput::new(), user.map(String::from), sender.clone());
    // A thread of its own, which the exit does not wait for.
    std::thread::spawn(move || {
        for line in stdin().lines().map_while(Result::ok).filter(|line| !line.trim().is_empty()) {
            match read_pasted(line.trim(), user.as_deref()) {
                Some(answer) => _ = pasted.blocking_send(answer),
                None => anstream::eprintln!("That is neither the address nor {paste}."),
            }
        }
    });
    let _serving = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(take_redirects(listener, path, sender)));
    let answer = tokio::time::timeout(TIMEOUT, answers.recv()).await;
    answer
        .context("no password came within 10 minutes: give --user, and set SITEWARDEN_SITE_PASSWORD")?
        .flatten()
        .context("the request was declined on the site")
}

fn read_query(query: &str) -> Option<Answer> {
    let value = |name| {
        url::form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
    };
    match (value("user_login"), value("password")) {
        (Some(user), Some(password)) => Some(Some(Password { user, password })),
        _ => value("success").filter(|success| success == "false").map(|_| None),
    }
}

fn read_pasted(line: &str, user: Option<&str>) -> Option<Answer> {
    if let Some((_, query)) = line.split_once('?') {
        return read_query(query);
    }
    let (user, password) = line.split_once(':').or(user.zip(Some(line)))?;
    Some(Some(Password { user: user.trim().into(), password: password.trim().into() }))
}

async fn take_redirects(listener: TcpListener, path: String, answers: mpsc::Sender<Answer>) {
    while let Ok((stream, _)) = listener.accept().await {
        let (path, answers) = (path.clone(), answers.clone());
        tokio::spawn(async move {
            let answer = std::sync::OnceLock::new();
            let service = hyper::service::service_fn(|request: http::Request<Incoming>| {
                let read = request.uri().query().filter(|_| request.uri().path() == path).and_then(read_query);
                let text = match read.map(|read| answer.get_or_init(|| read)) {
                    Some(_) => "Sitewarden has the answer. Close this tab, and go back to the terminal.",
                    None => "There is nothing here.",
                };
                std::future::ready(Ok::<_, Infallible>(http::Response::new(text.to_owned())))
            });
            // Passed on only now, so that the browser has its page before the command ends.
            let _ = hyper::server::conn::http1::Builder::new()
                .keep_alive(false)
                .serve_connection(TokioIo::new(stream), service)
                .await;
            if let Some(answer) = answer.into_inner() {
                let _ = answers.send(answer).await;
            }
        });
    }
}

/// Keeps a terminal from showing what is typed, until it is dropped.
struct HiddenInput(Termios);

impl HiddenInput {
    fn new() -> Option<Self> {
        let before = tcgetattr(stdin()).ok().filter(|_| stdin().is_terminal())?;
        let mut hidden = before.clone();
        hidden.local_modes.remove(LocalModes::ECHO);
        tcsetattr(stdin(), OptionalActions::Now, &hidden).ok()?;
        Some(Self(before))
    }
}

impl Drop for HiddenInput {
    fn drop(&mut self) {
        let _ = tcsetattr(stdin(), OptionalActions::Now, &self.0);
    }
}
