//! Bringing the metrics that mirror the server's state up to date.

use super::gateway::Gateway;
use crate::store::approvals::ApprovalStatus;
use crate::upstream::HealthStatus;

fn gauge(count: usize) -> i64 {
    i64::try_from(count).unwrap_or(i64::MAX)
}

pub async fn scrape(gateway: &Gateway) -> prometheus::Result<String> {
    let metrics = gateway.metrics();
    // While the store is down, which has a metric of its own, the last count stands.
    if gateway.is_store_up()
        && let Ok(approvals) = gateway.store().approvals().await
    {
        metrics.approvals.set(gauge(approvals.iter().filter(|one| one.status == ApprovalStatus::Waiting).count()));
    }
    // Two scrapes at once would see each other's half-made series.
    static SCRAPING: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let (_scraping, controls) = (SCRAPING.lock(), gateway.controls());
    for series in [&metrics.site_up, &metrics.in_flight, &metrics.queued, &metrics.definitions_changed] {
        series.reset();
    }
    for site in gateway.snapshot().sites() {
        if site.status() != HealthStatus::Unknown {
            metrics.site_up.with_label_values(&[site.id()]).set((site.status() == HealthStatus::Up).into());
        }
        let counts = [
            (&metrics.in_flight, site.queue.in_flight()),
            (&metrics.queued, site.queue.waiting()),
            (&metrics.definitions_changed, site.changed_definitions(&controls).len()),
        ];
        for (series, count) in counts.into_iter().filter(|(_, count)| *count > 0) {
            series.with_label_values(&[site.id()]).set(gauge(count));
        }
    }
    let audit = gateway.audit();
    metrics.audit_up.set(audit.is_available().into());
    metrics.audit_backlog.set(gauge(audit.backlog()));
    metrics.audit_head.set(audit.head().seq.cast_signed());
    metrics.store_up.set(gateway.is_store_up().into());
    metrics.buffered.set(gauge(gateway.buffers().held()));
    metrics.freezes.set(gauge(controls.freezes().count()));
    metrics.text()
}
