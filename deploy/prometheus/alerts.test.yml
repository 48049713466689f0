# Each alert must stay quiet at first, and then fire for the right series only.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="sitewarden", instance="a"}', values: 1x4 0x10}
      - {series: 'up{job="sitewarden", instance="b"}', values: 1x15}
      - {series: 'up{job="other", instance="c"}', values: 0x15}
    alert_rule_test:
      - {alertname: SitewardenNodeDown, eval_time: 6m}
      - alertname: SitewardenNodeDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, job: sitewarden, instance: a}
            exp_annotations:
              summary: Node a does not answer.
              runbook: Read the node's log. If it will not start, `sitewarden check` names the mistake.

  - interval: 1m
    input_series:
      - {series: 'up{job="sitewarden", instance="a"}', values: 1x4 stale}
    alert_rule_test:
      - {alertname: SitewardenMissing, eval_time: 9m}
      - alertname: SitewardenMissing
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, job: sitewarden}
            exp_annotations:
              summary: Prometheus knows of no Sitewarden node.
              runbook: See that nodes are running, and that the job that scrapes them is named sitewarden.

  - interval: 1m
    input_series:
      - {series: 'sitewarden_audit_up{instance="a"}', values: 1x4 0x10}
    alert_rule_test:
      - {alertname: SitewardenAuditDown, eval_time: 5m}
      - alertname: SitewardenAuditDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: Node a cannot write its audit log, and refuses calls.
              runbook: Free space in data_dir or grow its volume, and check its owner. Do not delete audit files.

  - interval: 1m
    input_series:
      - {series: 'sitewarden_audit_backlog_bytes{instance="a"}', values: 1000000x4 20000000x10}
    alert_rule_test:
      - {alertname: SitewardenAuditBehind, eval_time: 6m}
      - alertname: SitewardenAuditBehind
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: Audit records pile up on node a.
              runbook: Give data_dir a faster disk, or set record = "metadata" on the busiest tools.

  - interval: 1m
    input_series:
      - {series: 'sitewarden_store_up{instance="a"}', values: 1x4 0x10}
    alert_rule_test:
      - {alertname: SitewardenStoreDown, eval_time: 5m}
      - alertname: SitewardenStoreDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: Node a cannot use the store, and refuses writes and budgeted calls.
              runbook: Bring Valkey back with its data, or mend the way to it. With SQLite, check data_dir's disk.

  - interval: 1m
    input_series:
      - {series: 'sitewarden_config_ok{instance="a"}', values: 1x4 0x10}
    alert_rule_test:
      - {alertname: SitewardenConfigRejected, eval_time: 9m}
      - alertname: SitewardenConfigRejected
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: Node a refused its changed files, and could not start with them.
              runbook: Run `sitewarden check` on the node, and mend or undo the edit before any restart.

  - interval: 1m
    input_series:
      - {series: 'sitewarden_certificate_expiry_timestamp_seconds{instance="a"}', values: 1209900x20}
      - {series: 'sitewarden_certificate_expiry_timestamp_seconds{instance="b"}', values: 5000000x20}
      - {series: 'sitewarden_certificate_expiry_timestamp_seconds{instance="c"}', values: 400000x20}
      - {series: 'sitewarden_certificate_lifetime_seconds{instance="c"}', values: 576000x20}
    alert_rule_test:
      - {alertname: SitewardenCertificateExpiring, eval_time: 14m}
      - alertname: SitewardenCertificateExpiring
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: The certificate of node a is missing, or will soon expire.
              runbook: Replace the files, which reload. With ACME, read the log and see that port 443 is open.

  - interval: 1m
    input_series:
      - {series: 'sitewarden_certificate_expiry_timestamp_seconds{instance="a"}', values: 0x20}
    alert_rule_test:
      - alertname: SitewardenCertificateExpiring
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: The certificate of node a is missing, or will soon expire.
              runbook: Replace the files, which reload. With ACME, read the log and see that port 443 is open.

  - interval: 1m
    input_series:
      - {series: 'sitewarden_site_up{site="acme", instance="a"}', values: 1x4 0x10}
      - {series: 'sitewarden_site_up{site="acme", instance="b"}', values: 1x15}
      - {series: 'sitewarden_site_up{site="bakery", instance="a"}', values: 1x4 0 0 1x8}
    alert_rule_test:
      - {alertname: SitewardenSiteDown, eval_time: 9m}
      - alertname: SitewardenSiteDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, site: acme}
            exp_annotations:
              summary: Site acme is down for at least one node.
              runbook: Run `sitewarden doctor acme`, which tries each step and says how to mend it.

  - interval: 1m
    input_series:
      - {series: 'sitewarden_calls_total{site="acme", outcome="ok"}', values: 0+8x20}
      - {series: 'sitewarden_calls_total{site="acme", outcome="failed"}', values: 0+2x20}
      - {series: 'sitewarden_calls_total{site="acme", outcome="refused"}', values: 0+100x20}
      - {series: 'sitewarden_calls_total{site="bakery", outcome="tool_error"}', values: 0+50x20}
      - {series: 'sitewarden_calls_total{site="bakery", outcome="failed"}', values: 0+1x20}
    alert_rule_test:
      - {alertname: SitewardenSiteFailing, eval_time: 9m}
      - alertname: SitewardenSiteFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, site: acme}
            exp_annotations:
              summary: More than a tenth of the calls to acme fail.
              runbook: See why with `sitewarden audit search --site acme --outcome failed`.

  - interval: 1m
    input_series:
      - {series: 'sitewarden_refusals_total{site="acme", code="outcome_unknown"}', values: _x20 1x24 2x5}
      - {series: 'sitewarden_refusals_total{site="bakery", code="tool_off"}', values: 0+1x50}
    alert_rule_test:
      - {alertname: SitewardenWriteOutcomeUnknown, eval_time: 19m}
      - alertname: SitewardenWriteOutcomeUnknown
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning, site: acme}
            exp_annotations:
              summary: A write to acme got no reply, and may have run.
              runbook: Find it with `sitewarden audit search --outcome unknown`, and look at the site before any retry.
      # It ends by itself, and returns with the next such write.
      - {alertname: SitewardenWriteOutcomeUnknown, eval_time: 40m}
      - alertname: SitewardenWriteOutcomeUnknown
        eval_time: 47m
        exp_alerts:
          - exp_labels: {severity: warning, site: acme}
            exp_annotations:
              summary: A write to acme got no reply, and may have run.
              runbook: Find it with `sitewarden audit search --outcome unknown`, and look at the site before any retry.

  - interval: 1m
    input_series:
      - {series: 'sitewarden_refusals_total{site="acme", code="overloaded"}', values: 0+3x20}
      - {series: 'sitewarden_refusals_total{site="bakery", code="overloaded"}', values: 0 5x20}
    alert_rule_test:
      - {alertname: SitewardenOverloaded, eval_time: 9m}
      - alertname: SitewardenOverloaded
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, site: acme}
            exp_annotations:
              summary: Calls to acme are turned away for lack of room.
              runbook: If calls queue, raise the site's max_concurrency or set a rate. If not, raise buffer_bytes.

  - interval: 1m
    input_series:
      - {series: 'sitewarden_definitions_changed{site="acme", instance="a"}', values: 2x20}
    alert_rule_test:
      - {alertname: SitewardenDefinitionsChanged, eval_time: 14m}
      - alertname: SitewardenDefinitionsChanged
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, site: acme}
            exp_annotations:
              summary: Site acme has changed definitions that nobody has accepted.
              runbook: Read the changes in the console, then run `sitewarden site accept acme`.

  - interval: 1m
    input_series:
      - {series: 'sitewarden_caller_refusals_total{caller="bot", code="tool_off"}', values: 0+12x20}
      - {series: 'sitewarden_caller_refusals_total{caller="staff", code="approval_required"}', values: 0+12x20}
    alert_rule_test:
      - {alertname: SitewardenCallerRefused, eval_time: 9m}
      - alertname: SitewardenCallerRefused
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, caller: bot}
            exp_annotations:
              summary: Caller bot keeps trying tools that are off.
              runbook: Read `sitewarden audit search --caller bot --decision refused`. Mend its policy or freeze it.

  - interval: 1m
    input_series:
      - {series: 'sitewarden_auth_failures_total{instance="a"}', values: 0+40x20}
      - {series: 'sitewarden_auth_failures_total{instance="b"}', values: 0+40x20}
    alert_rule_test:
      - {alertname: SitewardenAuthFailures, eval_time: 9m}
      - alertname: SitewardenAuthFailures
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: More than one request a second has no valid token.
              runbook: Look for a client whose token expired or was revoked. Block strangers at the firewall.

  - interval: 1m
    input_series:
      - {series: 'sitewarden_deliveries_total{instance="a", sink="dead", result="error"}', values: 0+1x30}
      - {series: 'sitewarden_deliveries_total{instance="a", sink="flaky", result="error"}', values: 0+1x30}
      - {series: 'sitewarden_deliveries_total{instance="a", sink="flaky", result="ok"}', values: 0+5x30}
    alert_rule_test:
      - {alertname: SitewardenDeliveriesFailing, eval_time: 14m}
      - alertname: SitewardenDeliveriesFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, sink: dead}
            exp_annotations:
              summary: Node a cannot deliver to dead.
              runbook: The node's log gives the cause. Mend the receiver or its URL.
