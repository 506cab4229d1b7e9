{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "sparsed.monitoringMetadata" . | nindent 2 }}
spec:
  # The alert rules know the servers by job="sparsed".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "sparsed.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .Values.monitoring.interval }}
      relabelings:
        # A pod's address changes when it restarts, and its name does not.
        - action: replace
          sourceLabels: [__meta_kubernetes_namespace, __meta_kubernetes_pod_name]
          separator: /
          targetLabel: instance
{{- end }}
{{- if .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "sparsed.monitoringMetadata" . | nindent 2 }}
spec:
  {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
    # A pod without an address is no target, so only the chart knows that it is missing.
    - name: sparsed-replicas
      rules:
        - alert: SparsedMissing
          expr: >-
            (count(up{namespace={{ quote .Release.Namespace }}, service={{ include "sparsed.name" . | quote }}})
            or vector(0)) < {{ int .Values.replicas }}
          for: 10m
          labels: {severity: critical, namespace: {{ quote .Release.Namespace }}}
          annotations:
            summary: {{ include "sparsed.name" . }} has only {{ "{{ $value }}" }} of its {{ int .Values.replicas }} servers.
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "sparsed.monitoringMetadata" . | nindent 2 }}
    grafana_dashboard: "1"
data:
  sparsed.json: {{ .Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}
