//! The certificate that we serve. It is looked up for each handshake, so a new one drops no connection.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use jiff::Timestamp;
use rustls::ServerConfig;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;

use crate::config::{Config, Tls};
use crate::gateway::Gateway;

/// How a certificate authority asks for the proof of TLS-ALPN-01.
pub const ACME_PROTOCOL: &[u8] = b"acme-tls/1";

#[derive(Debug)]
pub struct Certificates {
    current: ArcSwapOption<CertifiedKey>,
    pub challenge: ArcSwapOption<CertifiedKey>,
    expiry: prometheus::IntGaugeVec,
    lifetime: prometheus::IntGaugeVec,
}

/// From when and until when a certificate is valid.
pub fn validity(certified: &CertifiedKey) -> Option<(Timestamp, Timestamp)> {
    let (_, leaf) = x509_parser::parse_x509_certificate(certified.cert.first()?).ok()?;
    let time = |time: x509_parser::time::ASN1Time| Timestamp::from_second(time.timestamp()).ok();
    time(leaf.validity().not_before).zip(time(leaf.validity().not_after))
}

impl Certificates {
    pub fn new(gateway: &Gateway) -> Arc<Self> {
        let (expiry, lifetime) =
            (gateway.metrics().certificate_expiry.clone(), gateway.metrics().certificate_lifetime.clone());
        // Having none yet counts as having one that expired long ago, so that the same alert fires.
        if gateway.snapshot().config.tls.is_some() {
            expiry.with_label_values::<&str>(&[]).set(0);
        }
        let certificates =
            Self { current: ArcSwapOption::empty(), challenge: ArcSwapOption::empty(), expiry, lifetime };
        certificates.take_from(&gateway.snapshot().config);
        Arc::new(certificates)
    }

    pub fn take_from(&self, config: &Config) {
        if let Some(Tls::Files(Some(certified))) = &config.tls {
            self.serve(certified.clone());
            // Nothing renews this one, so it needs the full notice however short its life is.
            self.lifetime.reset();
        }
    }

    pub fn serve(&self, certified: Arc<CertifiedKey>) {
        if let Some((from, until)) = validity(&certified) {
            self.expiry.with_label_values::<&str>(&[]).set(until.as_second());
            self.lifetime.with_label_values::<&str>(&[]).set(from.duration_until(until).as_secs());
        }
        self.current.store(Some(certified));
    }

    pub fn acceptor(self: &Arc<Self>) -> TlsAcceptor {
        let mut config = crate::net::tls_builder(ServerConfig::builder_with_provider)
            .with_no_client_auth()
            .with_cert_resolver(self.clone());
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into(), ACME_PROTOCOL.into()];
        Arc::new(config).into()
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let is_challenge = hello.alpn().is_some_and(|offered| offered.eq([ACME_PROTOCOL]));
        if is_challenge { &self.challenge } else { &self.current }.load_full()
    }
}
