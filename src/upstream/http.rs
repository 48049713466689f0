//! HTTP to one upstream: its credentials go on every request, and come off every reply.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use hyper::body::{Body as _, Incoming};

use super::body::{Chunks, Events};
use super::credentials::{self, Credentials};
use super::failure::Failure;
use super::peer::Peer;
use super::shared::UpstreamResources;
use crate::buffers::{BodyBuffer, Share};
use crate::config::UpstreamConfig;
use crate::json::{Fault, Json, Scan};
use crate::mask::{KnownSecrets, Masker};
use crate::net::{Body, Client, ConnectOptions, Gate};
use crate::text::shorten;

/// Shorter credentials could be ordinary words, and masking those would spoil replies.
const MIN_MASKED_LEN: usize = 12;
/// The envelope, its result and the result's members. Deeper values are checked and passed on as they are.
const SCAN: Scan = Scan::to_depth(2);

pub(super) struct SiteClient {
    pub config: Arc<UpstreamConfig>,
    /// Masks the site's own credentials in all that it sends.
    pub masker: Masker,
    credentials: Option<Box<dyn Credentials>>,
    resources: Arc<UpstreamResources>,
    /// Made on first use, so that a site that is never called costs nothing.
    client: OnceLock<Client>,
}

impl SiteClient {
    pub fn new(config: Arc<UpstreamConfig>, resources: Arc<UpstreamResources>) -> Self {
        Self {
            masker: Masker::only(Arc::new(KnownSecrets::new(&config.secrets, MIN_MASKED_LEN))),
            credentials: credentials::for_upstream(&config),
            config,
            resources,
            client: OnceLock::new(),
        }
    }

    fn client(&self) -> &Client {
        self.client.get_or_init(|| {
            let options = ConnectOptions::of(&self.config.url, &self.config.roots);
            // A connection must fail before the call does, so that the cause can be named.
            let connect_timeout = options.connect_timeout.min(self.config.timeout.mul_f32(0.8));
            Client::shared(ConnectOptions { connect_timeout, ..options })
        })
    }

    pub async fn send(
        &self,
        mut request: Request<Body>,
        gate: Option<&dyn Gate>,
    ) -> Result<Response<Incoming>, Failure> {
        if let Some(credentials) = &self.credentials {
            credentials.sign(request.headers_mut()).await?;
        }
        Ok(self.client().send(request, gate).await?)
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
        let mut json = match start.map(|start| Json::parse_start(body.slice(start..), SCAN)) {
            Some(Ok(json)) => json,
            Some(Err(error)) if error.fault == Fault::TooDeep => {
                return Err(Failure::bad_reply(format!("its reply is nested more than {} deep", Scan::MAX_DEPTH)));
            }
            Some(Err(_)) | None => return Ok(None),
        };
        if let Some(masked) = self.masker.json(json.raw()) {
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
        shorten(&masker.text(&shorten(text, 4096)), 200).replace(char::is_control, " ")
    }
}
