//! HTTP to one upstream: its credentials go on every request, and come off every reply.

use std::sync::{Arc, OnceLock};

use arc_swap::Guard;
use bytes::Bytes;
use http::{HeaderMap, Request, Response, StatusCode};
use hyper::body::Body as _;

use super::body::{Chunks, Events};
use super::credentials::{self, Credentials, StaticHeaders};
use super::failure::Failure;
use super::masking::CredentialMasker;
use super::oauth::OAuthCredentials;
use super::peer::Peer;
use super::shared::UpstreamResources;
use crate::buffers::{BodyBuffer, Share};
use crate::config::UpstreamConfig;
use crate::json::{self, Fault, Json, Scan};
use crate::mask::{KnownSecrets, Masker};
use crate::net::{Body, Client, ConnectOptions, Gate, Incoming, Resend};
use crate::text::shorten;

/// The envelope, its result and the result's members. Deeper values are checked and passed on as they are.
const SCAN: Scan = Scan { whole_characters: true, ..Scan::to_depth(2) };

pub(super) struct SiteClient {
    pub config: Arc<UpstreamConfig>,
    masker: Arc<CredentialMasker>,
    credentials: Box<dyn Credentials>,
    resources: Arc<UpstreamResources>,
    /// Made on first use, so that a site that is never called costs nothing.
    client: OnceLock<Client>,
}

impl SiteClient {
    pub fn new(site: &str, config: Arc<UpstreamConfig>, resources: Arc<UpstreamResources>) -> Self {
        let masker = CredentialMasker::new(&config.secrets);
        let credentials: Box<dyn Credentials> = match &config.oauth {
            Some(oauth) => Box::new(OAuthCredentials::new(site, &config, oauth, &resources, masker.clone())),
            None => Box::new(StaticHeaders(config.auth_headers.clone().into())),
        };
        Self { masker, credentials, config, resources, client: OnceLock::new() }
    }

    pub fn masker(&self) -> Guard<Arc<Masker>> {
        self.masker.load()
    }

    fn client(&self) -> &Client {
        self.client.get_or_init(|| {
            let options = ConnectOptions::trusting(&self.config.roots);
            // A connection must fail before the call does, so that the cause can be named.
            let connect_timeout = options.connect_timeout.min(self.config.timeout.mul_f32(0.8));
            Client::shared(ConnectOptions { connect_timeout, ..options })
        })
    }

    /// `build` makes the request anew for each try.
    pub async fn send(
        &self,
        build: impl Fn() -> Request<Body>,
        resend: Resend,
        gate: Option<&dyn Gate>,
    ) -> Result<Response<Incoming>, Failure> {
        let (mut credentials, mut is_retry) = (self.credentials.headers().await?, false);
        loop {
            let signed = || {
                let mut request = build();
                credentials::sign(request.headers_mut(), &credentials);
                request
            };
            let reply = self.client().send(signed, resend, gate).await?;
            if reply.status() != StatusCode::UNAUTHORIZED || is_retry {
                return Ok(reply);
            }
            let Some(others) = self.credentials.replace(&credentials).await? else { return Ok(reply) };
            reply.into_body().drain();
            (credentials, is_retry) = (others, true);
        }
    }

    /// What a reply counts against: the client's share, or else Sitewarden's own.
    pub fn buffers(&self, peer: Option<&Peer>) -> Arc<Share> {
        peer.map_or_else(|| self.resources.buffers.share(""), |peer| peer.buffers.clone())
    }

    pub fn events(&self, reply: Response<Incoming>, buffers: &Arc<Share>) -> Events {
        let (head, body) = reply.into_parts();
        Events::new(Chunks::new(&head.headers, body), buffers, self.resources.reply_bytes(buffers))
    }

    pub async fn read_body(&self, headers: &HeaderMap, body: Incoming, buffers: &Arc<Share>) -> Result<Bytes, Failure> {
        let limit = self.resources.reply_bytes(buffers);
        let overflow = |overflow| Failure::of_overflow(overflow, limit);
        let buffer = BodyBuffer::new(buffers.lease(limit), body.size_hint().lower());
        let (mut buffer, mut chunks) =
            (buffer.and_then(BodyBuffer::reserve).map_err(overflow)?, Chunks::new(headers, body));
        while let Some(chunk) = chunks.next().await? {
            buffer.push(&chunk).map_err(overflow)?;
        }
        Ok(buffer.finish())
    }

    /// The JSON in a body, with our credentials masked, or `None` if it holds none. Other plugins put a
    /// byte-order mark, blank lines or PHP warnings before it, and cache comments after it.
    pub fn json_in(&self, body: &Bytes, buffers: &Arc<Share>) -> Result<Option<Json>, Failure> {
        let is_blank = |byte: &&u8| byte.is_ascii_whitespace() || "\u{feff}".as_bytes().contains(byte);
        let blank = body.iter().take_while(is_blank).count();
        let start = match body.get(blank) {
            Some(b'{' | b'[') => Some(blank),
            _ => memchr::memmem::find(body, b"{\"jsonrpc\""),
        };
        // Plugins cut text by bytes and store it in Latin-1. One such character must not cost the whole reply.
        let parse = |text: Bytes| {
            Json::parse_start(text.clone(), SCAN).or_else(|error| match error.fault {
                Fault::Encoding => Json::parse_start(buffers.hold(json::string::mend_characters(&text)), SCAN),
                _ => Err(error),
            })
        };
        let mut json = match start.map(|start| parse(body.slice(start..))) {
            Some(Ok(json)) => json,
            Some(Err(error)) if error.fault == Fault::TooDeep => {
                return Err(Failure::bad_reply(format!("its reply is nested more than {} deep", Scan::MAX_DEPTH)));
            }
            Some(Err(_)) | None => return Ok(None),
        };
        if let Some(masked) = self.masker().json(json.raw()) {
            let masked = Json::parse(buffers.hold(masked), SCAN);
            json = masked
                .map_err(|_| Failure::bad_reply("its reply holds our credentials where they cannot be masked"))?;
        }
        json.account_for_index(|size| buffers.reserve(size)).map_err(|_| Failure::no_room())?;
        Ok(Some(json))
    }

    /// A site's words, fit to be repeated to an agent and in the log.
    pub fn quote(&self, text: &str) -> String {
        let masker = Masker::new(KnownSecrets::new(&self.config.secrets, 4).into(), &[]);
        shorten(&masker.text(&self.masker().text(&shorten(text, 4096))), 200).replace(char::is_control, " ")
    }
}
