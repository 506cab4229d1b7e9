{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "sparsed.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "sparsed.selector" . | nindent 6 }}
  # A server opens no connection of its own, but to the other ranks of a group.
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 7770}]
      from:
        - podSelector:
            matchLabels: {sparsed-client: "true"}
        {{- range .Values.networkPolicy.clients }}
        - {{ toJson . }}
        {{- end }}
    {{- /* A rule with an empty list would admit everyone. */}}
    {{- with .Values.networkPolicy.scrapers }}
    - ports: [{port: 7771}]
      from: {{ toJson . }}
    {{- end }}
{{- end }}
