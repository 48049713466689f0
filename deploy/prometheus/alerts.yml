groups:
  - name: sitewarden
    rules:
      - alert: SitewardenNodeDown
        expr: up{job="sitewarden"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Node {{ $labels.instance }} does not answer.
          runbook: Read the node's log. If it will not start, `sitewarden check` names the mistake.

      - alert: SitewardenMissing
        expr: absent(up{job="sitewarden"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Prometheus knows of no Sitewarden node.
          runbook: See that nodes are running, and that the job that scrapes them is named sitewarden.

      - alert: SitewardenAuditDown
        expr: sitewarden_audit_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Node {{ $labels.instance }} cannot write its audit log, and refuses calls.
          runbook: Free space in data_dir or grow its volume, and check its owner. Do not delete audit files.

      # A quarter of the 64 MiB that may wait.
      - alert: SitewardenAuditBehind
        expr: sitewarden_audit_backlog_bytes > 16 * 1024 * 1024
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Audit records pile up on node {{ $labels.instance }}.
          runbook: Give data_dir a faster disk, or set record = "metadata" on the busiest tools.

      - alert: SitewardenStoreDown
        expr: sitewarden_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Node {{ $labels.instance }} cannot use the store, and refuses writes and budgeted calls.
          runbook: Bring Valkey back with its data, or mend the way to it. With SQLite, check data_dir's disk.

      - alert: SitewardenConfigRejected
        expr: sitewarden_config_ok == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.instance }} refused its changed files, and could not start with them.
          runbook: Run `sitewarden check` on the node, and mend or undo the edit before any restart.

      - alert: SitewardenCertificateExpiring
        # One that lasts only days is renewed with a third of them left. With none at all, the expiry is 0.
        expr: >
          sitewarden_certificate_expiry_timestamp_seconds - time() < 14 * 86400
          unless sitewarden_certificate_expiry_timestamp_seconds - time() > sitewarden_certificate_lifetime_seconds / 4
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The certificate of node {{ $labels.instance }} is missing, or will soon expire.
          runbook: Replace the files, which reload. With ACME, read the log and see that port 443 is open.

      - alert: SitewardenSiteDown
        expr: min by (site) (sitewarden_site_up) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Site {{ $labels.site }} is down for at least one node.
          runbook: Run `sitewarden doctor {{ $labels.site }}`, which tries each step and says how to mend it.

      # A tool's own errors and a policy's refusals are no failures of the site.
      - alert: SitewardenSiteFailing
        expr: |
          sum by (site) (rate(sitewarden_calls_total{outcome=~"failed|unknown"}[5m]))
            / sum by (site) (rate(sitewarden_calls_total{outcome!="refused"}[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than a tenth of the calls to {{ $labels.site }} fail.
          runbook: See why with `sitewarden audit search --site {{ $labels.site }} --outcome failed`.

      # A series starts at 1, which increase() does not see, so new series are counted apart.
      - alert: SitewardenWriteOutcomeUnknown
        expr: |
          sum by (site) (
            (sitewarden_refusals_total{code="outcome_unknown"}
              unless sitewarden_refusals_total{code="outcome_unknown"} offset 15m)
            or increase(sitewarden_refusals_total{code="outcome_unknown"}[15m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: A write to {{ $labels.site }} got no reply, and may have run.
          runbook: Find it with `sitewarden audit search --outcome unknown`, and look at the site before any retry.

      - alert: SitewardenOverloaded
        expr: sum by (site) (rate(sitewarden_refusals_total{code="overloaded"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Calls to {{ $labels.site }} are turned away for lack of room.
          runbook: If calls queue, raise the site's max_concurrency or set a rate. If not, raise buffer_bytes.

      - alert: SitewardenDefinitionsChanged
        expr: max by (site) (sitewarden_definitions_changed) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Site {{ $labels.site }} has changed definitions that nobody has accepted.
          runbook: Read the changes in the console, then run `sitewarden site accept {{ $labels.site }}`.

      # These tools are not in the caller's list, so it is stuck in a loop or is being misled.
      - alert: SitewardenCallerRefused
        expr: |
          sum by (caller) (rate(sitewarden_caller_refusals_total{code=~"tool_off|level_too_high|unclassified"}[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Caller {{ $labels.caller }} keeps trying tools that are off.
          runbook: Read `sitewarden audit search --caller {{ $labels.caller }} --decision refused`. Mend its policy or freeze it.

      - alert: SitewardenAuthFailures
        expr: sum(rate(sitewarden_auth_failures_total[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than one request a second has no valid token.
          runbook: Look for a client whose token expired or was revoked. Block strangers at the firewall.

      - alert: SitewardenDeliveriesFailing
        expr: |
          sum by (instance, sink) (rate(sitewarden_deliveries_total{result!="ok"}[15m])) > 0
            unless sum by (instance, sink) (rate(sitewarden_deliveries_total{result="ok"}[15m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.instance }} cannot deliver to {{ $labels.sink }}.
          runbook: The node's log gives the cause. Mend the receiver or its URL.
