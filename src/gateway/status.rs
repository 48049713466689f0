//! What is wrong with a node now.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::gateway::Gateway;
use crate::audit;
use crate::store::{self, Store, Table};
use crate::upstream::HealthStatus;

/// How long a loss of the store's contents is reported. The audit log keeps it for good.
const LOSS_REPORTED_FOR: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeStatus {
    pub version: String,
    pub is_config_current: bool,
    pub is_audit_up: bool,
    pub is_store_up: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub store_loss: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub audit_loss: Option<String>,
    /// `SEQ:HASH` of the newest audit record.
    pub audit_head: String,
    pub certificate_expires: Option<jiff::Timestamp>,
    /// In seconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub certificate_lifetime: Option<u64>,
    pub sites: BTreeMap<String, SiteStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SiteStatus {
    pub status: HealthStatus,
    #[serde(rename = "trouble", skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
}

impl NodeStatus {
    pub fn of(gateway: &Gateway) -> Self {
        let snapshot = gateway.snapshot();
        let tried = snapshot.sites().filter(|site| site.status() != HealthStatus::Unknown);
        let sites = tried.map(|site| {
            let cause = site.outage().map(|failure| snapshot.config.masker.text(&failure.cause).into());
            (site.id().into(), SiteStatus { status: site.status(), cause })
        });
        Self { sites: sites.collect(), ..Self::without_sites(gateway) }
    }

    pub fn without_sites(gateway: &Gateway) -> Self {
        Self {
            version: env!("CARGO_PKG_VERSION").into(),
            is_config_current: gateway.metrics().config_ok.get() == 1,
            is_audit_up: gateway.audit().is_available(),
            is_store_up: gateway.is_store_up(),
            store_loss: gateway
                .last_loss()
                .filter(|(when, _)| when.elapsed() < LOSS_REPORTED_FOR)
                .map(|(_, loss)| loss),
            audit_loss: audit::loss(&audit::dir(&gateway.snapshot().config)),
            audit_head: gateway.audit().head().to_string(),
            certificate_expires: gateway.metrics().certificate_expires(),
            certificate_lifetime: gateway.metrics().certificate_lifetime(),
            sites: BTreeMap::new(),
        }
    }

    /// The nodes that are running, by name.
    pub async fn all(store: &Store) -> store::Result<BTreeMap<String, Self>> {
        Ok(store.read_all(Table::Nodes, "").await?.into_iter().collect())
    }

    /// What is wrong with the node itself, in sentences.
    pub fn problems(&self) -> Vec<String> {
        let checks = [
            (self.is_audit_up, "The audit log cannot be written, so every call is refused. Is the disk full?"),
            (
                self.is_store_up,
                "The store does not answer or takes no writes, so writes and budgeted calls are refused.",
            ),
            (
                self.is_config_current,
                "The files have mistakes, so only the changes that tighten are in force. `sitewarden check` shows them.",
            ),
        ];
        // One that lasts only days is renewed with a third of them left.
        let notice = self.certificate_lifetime.map_or(u64::MAX, |lifetime| lifetime / 4).min(7 * 86_400);
        let expiring =
            self.certificate_expires.filter(|expires| *expires < jiff::Timestamp::now() + Duration::from_secs(notice));
        let about_certificate = |expires: jiff::Timestamp| match expires.as_second() {
            0 => "There is no TLS certificate yet, so no client can connect. The log says why.".into(),
            _ => format!("The TLS certificate expires at {expires:.0}."),
        };
        let failed = checks.into_iter().filter(|(holds, _)| !holds).map(|(_, problem)| problem.into());
        failed
            .chain(self.audit_loss.clone())
            .chain(self.store_loss.clone())
            .chain(expiring.map(about_certificate))
            .collect()
    }
}
