{{- /* The ranks after the first, which is the pod of statefulset.yaml. */}}
{{- with include "sparsed.groupSize" . }}
{{- $v := $.Values }}
{{- $name := include "sparsed.name" $ }}
{{- if gt (int $v.replicas) 1 }}
{{- fail "a group is one server: set replicas to 1, or group.size" }}
{{- end }}
{{- $secrets := dict
      "group" (list (include "sparsed.groupSecret" $) "secret")
      "group-ca" (list (include "sparsed.tlsSecret" $) "ca.crt") }}
{{- $metadata := include "sparsed.metadata" $ | fromYaml }}
{{- if not $v.group.secretName }}
{{- $kept := (lookup "v1" "Secret" $.Release.Namespace (print $name "-group")).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  {{- merge (dict "name" (print $name "-group")) $metadata | toYaml | nindent 2 }}
data:
  secret: {{ get $kept "secret" | default (randAlphaNum 40 | b64enc) }}
{{- end }}
{{- if $v.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- merge (dict "name" (print $name "-group")) $metadata | toYaml | nindent 2 }}
spec:
  podSelector: {{ include "sparsed.groupPods" $ }}
  # NCCL and Gloo take any free port, and neither authenticates nor encrypts.
  policyTypes: [Ingress, Egress]
  ingress:
    - from: [{podSelector: {{ include "sparsed.groupPods" $ }}}]
  egress:
    - to: [{podSelector: {{ include "sparsed.groupPods" $ }}}]
    # The ranks look up the name of the first.
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
{{- end }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- $labels := include "sparsed.rankSelector" $ | fromYaml }}
  {{- merge (dict "name" (print (trunc 47 $name) "-rank") "labels" $labels) $metadata | toYaml | nindent 2 }}
spec:
  serviceName: {{ $name }}
  replicas: {{ mul $v.replicas (sub . 1) }}
  ordinals: {start: 1}
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "sparsed.rankSelector" $ | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "sparsed.rankSelector" $ | nindent 8 }}
      {{- with $v.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      {{- include "sparsed.serverPod" $ | nindent 6 }}
      containers:
        # It needs no probe. It exits when any rank fails, and the first rank's health is the group's.
        - name: sparsed
          {{- include "sparsed.container" $ | nindent 10 }}
          args:
            {{- include "sparsed.groupArgs" $ | nindent 12 }}
            {{- if include "sparsed.tlsSecret" $ }}
            - --group-ca=/etc/sparsed/group-ca/ca.crt
            {{- end }}
            {{- include "sparsed.serverArgs" $ | nindent 12 }}
          env:
            - name: SPARSED_GROUP_RANK
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}}
            {{- if ne $v.backend "cuda" }}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            {{- end }}
          resources: {{ include "sparsed.resources" $ }}
          volumeMounts:
            {{- include "sparsed.secretMounts" $secrets | trim | nindent 12 }}
      volumes:
        {{- include "sparsed.secretVolumes" $secrets | trim | nindent 8 }}
{{- end }}
