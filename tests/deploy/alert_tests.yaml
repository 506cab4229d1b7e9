# For `promtool test rules`. In each test the instance "bad" must alert, and no other.
rule_files: [../../deploy/helm/monitoring/alerts.yaml]

tests:
  - name: a short restart is no outage
    interval: 1m
    input_series:
      - series: 'up{instance="bad", job="sparsed"}'
        values: 1 0x10
      - series: 'up{instance="good", job="sparsed"}'
        values: 1x3 0 0 0 1x5
      - series: 'up{instance="good", job="other"}'
        values: 0x10
    alert_rule_test:
      - alertname: SparsedDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: bad, job: sparsed, severity: critical}
            exp_annotations: {summary: "bad does not answer, or refuses work."}

  - name: a server that answers scrapes but not calls
    interval: 1m
    input_series:
      - series: 'sparsed_serving{instance="bad"}'
        values: 1 0x10
      - series: 'sparsed_serving{instance="good"}'
        values: 1x10
    alert_rule_test:
      - alertname: SparsedDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations: {summary: "bad does not answer, or refuses work."}

  - name: an upgrade is no crash loop
    interval: 1m
    input_series:
      - series: 'sparsed_start_time_seconds{instance="bad"}'
        values: 1 2 3 4x10
      - series: 'sparsed_start_time_seconds{instance="good"}'
        values: 1 2x12
    alert_rule_test:
      - alertname: SparsedRestarting
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations: {summary: "bad has restarted 3 times in 30 minutes."}

  - name: a server without its GPU
    interval: 1m
    input_series:
      - series: 'sparsed_build_info{instance="bad", backend="cpu"}'
        values: 1x15
      - series: 'sparsed_build_info{instance="good", backend="cuda"}'
        values: 1x15
    alert_rule_test:
      - alertname: SparsedOnCpu
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: bad, backend: cpu, severity: warning}
            exp_annotations: {summary: "bad runs on the CPU."}

  - name: one internal error counts, and an old one does not
    interval: 1m
    input_series:
      - series: 'sparsed_errors_total{instance="bad", reason="internal"}'
        values: 0x12 1x5
      - series: 'sparsed_errors_total{instance="good", reason="internal"}'
        values: 0 1x16
    alert_rule_test:
      - alertname: SparsedInternalErrors
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: bad, reason: internal, severity: warning}
            exp_annotations: {summary: "bad has failed calls through a fault of its own."}

  - name: one full disk counts
    interval: 1m
    input_series:
      - series: 'sparsed_errors_total{instance="bad", reason="disk_full"}'
        values: 0x12 1x5
      - series: 'sparsed_errors_total{instance="good", reason="disk_full"}'
        values: 0x17
    alert_rule_test:
      - alertname: SparsedDiskFull
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: bad, reason: disk_full, severity: critical}
            exp_annotations: {summary: "bad has no room to persist objects."}

  - name: files that were set aside
    interval: 1m
    input_series:
      - series: 'sparsed_damaged_files{instance="bad"}'
        values: 2x2
      - series: 'sparsed_damaged_files{instance="good"}'
        values: 0x2
    alert_rule_test:
      - alertname: SparsedDamagedFiles
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations: {summary: "bad has set 2 damaged files aside."}

  - name: neither a burst nor a client's mistakes count
    interval: 1m
    input_series:
      - series: 'sparsed_errors_total{instance="bad", reason="queue_full"}'
        values: 0+5x20
      - series: 'sparsed_errors_total{instance="good", reason="queue_full"}'
        values: 0x8 900x12
      - series: 'sparsed_errors_total{instance="good", reason="invalid_request"}'
        values: 0+5x20
    alert_rule_test:
      - alertname: SparsedRefusingWork
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: bad, reason: queue_full, severity: warning}
            exp_annotations: {summary: "bad keeps refusing calls: queue_full."}

  - name: one batch in ten waits long
    interval: 1m
    input_series:
      - series: 'sparsed_queue_duration_seconds_bucket{instance="bad", operation="spmv", le="1"}'
        values: 0+90x20
      - series: 'sparsed_queue_duration_seconds_bucket{instance="bad", operation="spmv", le="2.5"}'
        values: 0+100x20
      - series: 'sparsed_queue_duration_seconds_bucket{instance="bad", operation="spmv", le="+Inf"}'
        values: 0+100x20
      - series: 'sparsed_queue_duration_seconds_bucket{instance="good", operation="spmv", le="1"}'
        values: 0+100x20
      - series: 'sparsed_queue_duration_seconds_bucket{instance="good", operation="spmv", le="2.5"}'
        values: 0+100x20
      - series: 'sparsed_queue_duration_seconds_bucket{instance="good", operation="spmv", le="+Inf"}'
        values: 0+100x20
    alert_rule_test:
      - alertname: SparsedSlowQueue
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: "Batches wait more than a second for their first time slice on bad."}

  - name: objects that only leave, or only return, are no thrashing
    interval: 1m
    input_series:
      - series: 'sparsed_spills_total{instance="bad"}'
        values: 0+60x25
      - series: 'sparsed_returns_total{instance="bad"}'
        values: 0+60x25
      - series: 'sparsed_spills_total{instance="good"}'
        values: 0+60x25
      - series: 'sparsed_returns_total{instance="good"}'
        values: 0x25
      - series: 'sparsed_spills_total{instance="loading"}'
        values: 0x25
      - series: 'sparsed_returns_total{instance="loading"}'
        values: 0+60x25
    alert_rule_test:
      - alertname: SparsedThrashing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: "Objects keep leaving and returning to the device of bad."}

  - name: a limit of zero is not a full one
    interval: 1m
    input_series:
      - series: 'sparsed_host_memory_bytes{instance="bad", use="spilled"}'
        values: 95x20
      - series: 'sparsed_host_memory_limit_bytes{instance="bad"}'
        values: 100x20
      - series: 'sparsed_host_memory_bytes{instance="good", use="spilled"}'
        values: 0x20
      - series: 'sparsed_host_memory_bytes{instance="good", use="regions"}'
        values: 50x20
      - series: 'sparsed_host_memory_limit_bytes{instance="good"}'
        values: 0x20
    alert_rule_test:
      - alertname: SparsedHostMemoryFull
        eval_time: 16m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: "bad has little room left for spilled objects."}

  - name: a stray call does not count
    interval: 1m
    input_series:
      - series: 'sparsed_errors_total{instance="bad", reason="unauthenticated"}'
        values: 0+60x20
      - series: 'sparsed_errors_total{instance="good", reason="unauthenticated"}'
        values: 0+1x20
    alert_rule_test:
      - alertname: SparsedBadTokens
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: bad, reason: unauthenticated, severity: warning}
            exp_annotations: {summary: "Calls without a valid token keep reaching bad."}

  - name: the last server vanishes
    interval: 1m
    input_series:
      - series: 'up{instance="bad", job="sparsed"}'
        values: 1x15 stale
    alert_rule_test:
      - alertname: SparsedAbsent
        eval_time: 15m
        exp_alerts: []
      - alertname: SparsedAbsent
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: sparsed, severity: critical}
            exp_annotations: {summary: Prometheus knows of no sparsed server.}
