//! Getting and renewing a certificate by ACME, with the TLS-ALPN-01 challenge.
//!
//! Certificates, the account and a pending challenge are sealed in the store, so that in a cluster
//! one node orders and any node can answer the authority.

mod http;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use instant_acme::{
    Account, AuthorizationStatus, ChallengeType, Identifier, NewAccount, NewOrder, OrderStatus, RetryPolicy,
};
use jiff::Timestamp;
use rcgen::{CertificateParams, CustomExtension, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use self::http::AuthorityClient;
use super::tls::{Certificates, validity};
use crate::config::{Acme, Tls};
use crate::gateway::Gateway;
use crate::store::{Purpose, Table};

const LOOK_EVERY: Duration = Duration::from_secs(1);
const ORDER_TIMEOUT: Duration = Duration::from_secs(120);
/// Let's Encrypt allows five failed validations an hour.
const RETRY: [u64; 4] = [10, 120, 900, 1800];
/// Its longest rate limit lasts a week.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(7 * 86_400);
/// The only profile under which it certifies an IP address.
const IP_PROFILE: &str = "shortlived";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Pem {
    chain: String,
    key: String,
}

impl Pem {
    /// Does not check that the key is the certificate's, which cannot be done with a challenge's critical extension.
    fn certified(&self) -> anyhow::Result<Arc<CertifiedKey>> {
        let chain = CertificateDer::pem_slice_iter(self.chain.as_bytes()).collect::<Result<_, _>>()?;
        let key =
            rustls::crypto::aws_lc_rs::sign::any_supported_type(&PrivateKeyDer::from_pem_slice(self.key.as_bytes())?)?;
        Ok(Arc::new(CertifiedKey::new(chain, key)))
    }
}

pub async fn keep_certified(gateway: Arc<Gateway>, certificates: Arc<Certificates>) {
    let mut ordering = tokio::task::JoinSet::new();
    let (mut served, mut failures) = (None, 0);
    loop {
        let snapshot = gateway.snapshot();
        if let (Some(Tls::Acme(acme)), Some(host)) = (&snapshot.config.tls, snapshot.config.public_url.host_str()) {
            if let Some(succeeded) = ordering.try_join_next() {
                failures = if succeeded.unwrap_or(false) { 0 } else { failures + 1 };
            }
            let order = Order {
                gateway: gateway.clone(),
                certificates: certificates.clone(),
                acme: acme.clone(),
                host: host.into(),
                failures,
            };
            match order.is_due(&mut served).await {
                Ok(true) if ordering.is_empty() => _ = ordering.spawn(order.run()),
                Ok(_) => {}
                Err(error) => tracing::debug!(error = format!("{error:#}"), "the stored certificate cannot be read"),
            }
        }
        drop(snapshot);
        sleep(LOOK_EVERY).await;
    }
}

/// An account that was deactivated is `unauthorized`.
fn is_account_lost(error: &instant_acme::Error) -> bool {
    let instant_acme::Error::Api(problem) = error else { return false };
    problem
        .r#type
        .as_ref()
        .is_some_and(|kind| kind.ends_with(":accountDoesNotExist") || kind.ends_with(":unauthorized"))
}

struct Order {
    gateway: Arc<Gateway>,
    certificates: Arc<Certificates>,
    acme: Acme,
    host: String,
    failures: usize,
}

impl Order {
    fn key(&self, kind: &str) -> String {
        format!("{kind} {} {}", self.host, self.acme.directory)
    }

    async fn read<T: DeserializeOwned + Send + 'static>(&self, kind: &str) -> anyhow::Result<Option<T>> {
        let key = self.key(kind);
        let store = self.gateway.store();
        let Some(sealed) = store.read::<String>(Table::Certificates, &key).await? else { return Ok(None) };
        let opened = store.keys.open(Purpose::Certificate, &[&key], &sealed);
        if opened.is_none() {
            tracing::warn!("the stored {kind} is damaged, and will be replaced");
        }
        Ok(opened)
    }

    async fn write(&self, kind: &str, value: &impl Serialize, lifetime: Option<Duration>) -> anyhow::Result<()> {
        let key = self.key(kind);
        let sealed = self.gateway.store().keys.seal(Purpose::Certificate, &[&key], value);
        Ok(self.gateway.store().write(Table::Certificates, &key, &sealed, lifetime).await?)
    }

    /// Serves what the store has, and says whether this node should now order a new certificate.
    async fn is_due(&self, served: &mut Option<(Pem, Timestamp)>) -> anyhow::Result<bool> {
        match self.read::<Pem>("certificate").await? {
            Some(stored) if served.as_ref().is_none_or(|(own, _)| *own != stored) => {
                let certified = stored.certified()?;
                let (from, until) = validity(&certified).context("the certificate cannot be read")?;
                self.certificates.serve(certified);
                *served = Some((stored, until - from.duration_until(until) / 3));
            }
            Some(_) => {}
            None => *served = None,
        }
        if served.as_ref().is_some_and(|(_, renew_at)| Timestamp::now() < *renew_at) {
            return Ok(false);
        }
        if let Some(challenge) = self.read::<Pem>("challenge").await? {
            self.certificates.challenge.store(Some(challenge.certified()?));
        }
        Ok(self.gateway.store().claim(Table::Certificates, &self.key("turn"), ORDER_TIMEOUT).await?)
    }

    async fn run(self) -> bool {
        let http = AuthorityClient::new(&self.acme.roots);
        let outcome = timeout(ORDER_TIMEOUT, self.order(&http)).await.context("it took too long").flatten();
        // The turn stays taken for a while, which spaces out the attempts of all nodes and across restarts.
        let pause = RETRY.get(self.failures).or(RETRY.last()).copied().filter(|_| outcome.is_err()).unwrap_or(3);
        let pause = http
            .asked_wait()
            .filter(|_| outcome.is_err())
            .map_or(pause, |asked| pause.max(asked.min(MAX_RETRY_AFTER).as_secs() + 1));
        let _ = self.write("turn", &(), Some(Duration::from_secs(pause))).await;
        match &outcome {
            Ok(()) => tracing::info!(host = self.host, "a new certificate has been issued"),
            Err(error) => tracing::error!(
                host = self.host,
                error = format!("{error:#}"),
                retry_in_seconds = pause,
                "no certificate could be had"
            ),
        }
        outcome.is_ok()
    }

    async fn stored_account(&self, http: &AuthorityClient) -> anyhow::Result<Option<Account>> {
        let Some(credentials) = self.read::<String>("account").await? else { return Ok(None) };
        Ok(Some(
            Account::builder_with_http(Box::new(http.clone()))
                .from_credentials(serde_json::from_str(&credentials)?)
                .await?,
        ))
    }

    async fn new_account(&self, http: &AuthorityClient) -> anyhow::Result<Account> {
        let builder = Account::builder_with_http(Box::new(http.clone()));
        let contact = format!("mailto:{}", self.acme.email);
        let wanted = NewAccount { contact: &[&contact], terms_of_service_agreed: true, only_return_existing: false };
        let (account, credentials) = builder.create(&wanted, self.acme.directory.clone(), None).await?;
        self.write("account", &serde_json::to_string(&credentials)?, None).await.map(|()| account)
    }

    async fn place(&self, account: &Account) -> Result<instant_acme::Order, instant_acme::Error> {
        let address = self.host.trim_matches(['[', ']']).parse().ok();
        let identifiers = [address.map_or_else(|| Identifier::Dns(self.host.clone()), Identifier::Ip)];
        let order = NewOrder::new(&identifiers);
        let needs_profile = address.is_some() && account.profiles().any(|profile| profile.name == IP_PROFILE);
        account.new_order(&if needs_profile { order.profile(IP_PROFILE) } else { order }).await
    }

    async fn order(&self, http: &AuthorityClient) -> anyhow::Result<()> {
        let placed = match self.stored_account(http).await? {
            Some(account) => Some(self.place(&account).await),
            None => None,
        };
        let mut order = match placed.filter(|placed| !placed.as_ref().is_err_and(is_account_lost)) {
            Some(placed) => placed?,
            None => self.place(&self.new_account(http).await?).await?,
        };
        let mut authorizations = order.authorizations();
        while let Some(mut authorization) = authorizations.next().await.transpose()? {
            match authorization.status {
                AuthorizationStatus::Valid => continue,
                AuthorizationStatus::Pending => {}
                status => bail!("the authorization is {status:?}"),
            }
            let mut challenge = authorization
                .challenge(ChallengeType::TlsAlpn01)
                .context("the authority does not offer TLS-ALPN-01")?;
            self.present(challenge.key_authorization().digest().as_ref()).await?;
            challenge.set_ready().await?;
        }
        let max_wait = RetryPolicy::new().timeout(ORDER_TIMEOUT / 3);
        let status = order.poll_ready(&max_wait).await?;
        ensure!(status == OrderStatus::Ready, "the authority could not reach us as {} on port 443", self.host);
        let key = order.finalize().await?;
        let issued = Pem { chain: order.poll_certificate(&max_wait).await?, key };
        self.certificates.serve(issued.certified()?);
        self.write("certificate", &issued, None).await
    }

    async fn present(&self, digest: &[u8]) -> anyhow::Result<()> {
        let (key, mut params) =
            (KeyPair::generate()?, CertificateParams::new([self.host.trim_matches(['[', ']']).to_owned()])?);
        params.custom_extensions.push(CustomExtension::new_acme_identifier(digest));
        let challenge = Pem { chain: params.self_signed(&key)?.pem(), key: key.serialize_pem() };
        self.certificates.challenge.store(Some(challenge.certified()?));
        self.write("challenge", &challenge, Some(ORDER_TIMEOUT)).await?;
        if self.gateway.store().is_shared {
            // The other nodes must have picked it up before the authority comes.
            sleep(3 * LOOK_EVERY).await;
        }
        Ok(())
    }
}
