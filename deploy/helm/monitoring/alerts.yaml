# docs/operations.md says what to do about each alert.
groups:
  - name: sparsed
    rules:
      - alert: SparsedDown
        expr: up{job="sparsed"} == 0 or sparsed_serving == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer, or refuses work."

      - alert: SparsedAbsent
        expr: absent(up{job="sparsed"})
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Prometheus knows of no sparsed server.

      - alert: SparsedRestarting
        expr: changes(sparsed_start_time_seconds[30m]) >= 3
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has restarted {{ $value }} times in 30 minutes."

      - alert: SparsedOnCpu
        expr: sparsed_build_info{backend="cpu"}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} runs on the CPU."

      - alert: SparsedInternalErrors
        expr: increase(sparsed_errors_total{reason="internal"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has failed calls through a fault of its own."

      - alert: SparsedDiskFull
        expr: increase(sparsed_errors_total{reason="disk_full"}[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has no room to persist objects."

      - alert: SparsedDamagedFiles
        expr: sparsed_damaged_files > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has set {{ $value }} damaged files aside."

      - alert: SparsedRefusingWork
        expr: rate(sparsed_errors_total{reason=~"out_of_memory|queue_full|limit_reached"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing calls: {{ $labels.reason }}."

      - alert: SparsedSlowQueue
        expr: >-
          histogram_quantile(0.99,
            sum without (operation) (rate(sparsed_queue_duration_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Batches wait more than a second for their first time slice on {{ $labels.instance }}."

      - alert: SparsedThrashing
        expr: rate(sparsed_spills_total[5m]) > 0.1 and rate(sparsed_returns_total[5m]) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Objects keep leaving and returning to the device of {{ $labels.instance }}."

      - alert: SparsedHostMemoryFull
        expr: >-
          sparsed_host_memory_bytes{use="spilled"}
            > ignoring (use) 0.9 * sparsed_host_memory_limit_bytes
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has little room left for spilled objects."

      - alert: SparsedBadTokens
        expr: rate(sparsed_errors_total{reason="unauthenticated"}[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Calls without a valid token keep reaching {{ $labels.instance }}."
