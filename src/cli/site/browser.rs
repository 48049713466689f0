//! Taking the answer of a page that the user opens: on a loopback port, or pasted from another machine.

use std::convert::Infallible;
use std::io::{IsTerminal, stdin};
use std::net::Ipv4Addr;
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use anyhow::Context;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use rustix::termios::{LocalModes, OptionalActions, Termios, tcgetattr, tcsetattr};
use tokio::net::TcpListener;
use tokio::sync::{Mutex, mpsc};
use tokio_util::task::AbortOnDropHandle;

use crate::cli::Global;
use crate::cli::output::outln;

const TIMEOUT: Duration = Duration::from_secs(600);

pub struct Callback {
    listener: TcpListener,
    path: String,
    pub url: String,
}

/// The value of a query's parameter.
pub fn parameter(query: &str, name: &str) -> Option<String> {
    url::form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}

impl Callback {
    /// Port 0 is any free one.
    pub async fn listen(port: u16, path: String) -> anyhow::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .await
            .with_context(|| format!("cannot listen on port {port}"))?;
        Ok(Self { url: format!("http://{}{path}", listener.local_addr()?), listener, path })
    }

    /// Shows the instructions, and returns the first query or other pasted line that can be read. `None` after
    /// ten minutes.
    pub async fn wait<T: Send + Sync + 'static>(
        self,
        instructions: &str,
        global: &Global,
        read_query: impl Fn(&str) -> Option<T> + Send + Sync + 'static,
        read_line: impl Fn(&str) -> Option<T>,
    ) -> anyhow::Result<Option<T>> {
        if global.json {
            anstream::eprintln!("{instructions}")
        } else {
            outln!("{instructions}")
        }
        let (read_query, (sender, mut redirects), _hidden) =
            (Arc::new(read_query), mpsc::channel(1), HiddenInput::new());
        let _serving = AbortOnDropHandle::new(tokio::spawn(self.take_redirects(read_query.clone(), sender)));
        let pasted = async {
            while let Some(line) = LINES.lock().await.recv().await {
                match line.split_once('?').map_or_else(|| read_line(line.trim()), |(_, query)| read_query(query.trim()))
                {
                    None => anstream::eprintln!("That is not what was asked for."),
                    answer => return answer,
                }
            }
            std::future::pending().await
        };
        Ok(tokio::select! {
            answer = redirects.recv() => answer,
            answer = pasted => answer,
            () = tokio::time::sleep(TIMEOUT) => None,
        })
    }

    async fn take_redirects<T: Send + Sync + 'static>(
        self,
        read: Arc<impl Fn(&str) -> Option<T> + Send + Sync + 'static>,
        answers: mpsc::Sender<T>,
    ) {
        while let Ok((stream, _)) = self.listener.accept().await {
            let (path, read, answers) = (self.path.clone(), read.clone(), answers.clone());
            tokio::spawn(async move {
                let answer = OnceLock::new();
                let service = hyper::service::service_fn(|request: http::Request<Incoming>| {
                    let read = request.uri().query().filter(|_| request.uri().path() == path).and_then(&*read);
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
}

/// Read by a thread of its own, which the exit does not wait for.
static LINES: LazyLock<Mutex<mpsc::Receiver<String>>> = LazyLock::new(|| {
    let (sender, lines) = mpsc::channel(1);
    std::thread::spawn(move || {
        stdin()
            .lines()
            .map_while(Result::ok)
            .filter(|line| !line.trim().is_empty())
            .try_for_each(|line| sender.blocking_send(line))
    });
    lines.into()
});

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
