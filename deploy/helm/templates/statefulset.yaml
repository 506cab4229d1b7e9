{{- $v := .Values }}
{{- $gpu := eq $v.backend "cuda" }}
{{- $own := print (include "sparsed.name" .) "-server" }}
{{- $tls := include "sparsed.tlsSecret" . }}
{{- $tokens := empty (include "sparsed.makesToken" .) | ternary $v.tokens.secretName $own }}
{{- if and $v.tls.clientCaSecretName (not $tls) }}
{{- fail "tls.clientCaSecretName needs tls.secretName" }}
{{- end }}
{{- $secrets := dict
      "tls" (list $tls "tls.crt" "tls.key")
      "client-ca" (list $v.tls.clientCaSecretName "ca.crt")
      "tokens" (list $tokens "tokens")
      "group" (list (include "sparsed.groupSecret" .) "secret") }}
{{- $claims := include "sparsed.claims" . | fromJson }}
{{- /* An upgrade with --reuse-values has only the keys of the installed release. */}}
{{- $beside := $v.neighbours | default dict }}
{{- $neighbours := $beside.containers }}
{{- $token := $beside.tokenSecretName | default "" }}
{{- if include "sparsed.makesToken" . }}
{{- $token = $token | default (print (include "sparsed.name" .) "-client") }}
{{- end }}
{{- if and $neighbours $tokens (not $token) }}
{{- fail "the servers want a token: set neighbours.tokenSecretName" }}
{{- end }}
{{- $neighbourSecrets := dict "token" (list (empty $neighbours | ternary "" $token) "token") }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "sparsed.metadata" . | nindent 2 }}
spec:
  serviceName: {{ include "sparsed.name" . }}
  replicas: {{ $v.replicas }}
  # The servers know nothing of each other.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "sparsed.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "sparsed.selector" . | nindent 8 }}
      {{- with $v.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      {{- include "sparsed.serverPod" . | nindent 6 }}
      containers:
        - name: sparsed
          {{- include "sparsed.container" . | nindent 10 }}
          # The default --server-id is the pod's name and the first --listen, so it outlasts the pod.
          args:
            - --listen=0.0.0.0:7770
            - --listen=unix:/run/sparsed/sparsed.sock
            - {{ print "--metrics-listen=" $v.metricsHost ":7771" | quote }}
            - --drain-seconds={{ int $v.drainSeconds }}
            {{- if $gpu }}
            - --host-memory-limit={{ $v.hostMemoryLimit }}
            {{- with $v.factorMemoryLimit }}
            - --factor-memory-limit={{ . }}
            {{- end }}
            {{- end }}
            {{- if $neighbours }}
            - --max-region-bytes={{ $beside.regionBytes | default "1GiB" }}
            {{- end }}
            {{- if $tls }}
            - --tls-cert=/etc/sparsed/tls/tls.crt
            - --tls-key=/etc/sparsed/tls/tls.key
            {{- end }}
            {{- if $v.tls.clientCaSecretName }}
            - --tls-client-ca=/etc/sparsed/client-ca/ca.crt
            {{- end }}
            {{- if $tokens }}
            - --tokens=/etc/sparsed/tokens/tokens
            {{- end }}
            {{- if include "sparsed.groupSize" . }}
            - --group-rank=0
            {{- include "sparsed.groupArgs" . | nindent 12 }}
            {{- end }}
            {{- include "sparsed.serverArgs" . | nindent 12 }}
          env:
            - {name: SPARSED_DATA_DIR, value: {{ $v.persistence.enabled | ternary "/var/lib/sparsed/data" "" | quote }}}
            # Only a process in this pod could collect a region.
            - {name: SPARSED_SHARED_SOCKET, value: {{ empty $neighbours | ternary "" "/run/sparsed/regions.sock" | quote }}}
            {{- if not $gpu }}
            # NVIDIA's images ask for every GPU of the node.
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 7770}
            - {name: metrics, containerPort: 7771}
          # Kubernetes' own gRPC probe cannot speak TLS, and the socket has none.
          {{- $health := dict "command" (list "sparsectl" "--server=unix:/run/sparsed/sparsed.sock" "health") | toJson }}
          startupProbe:
            exec: {{ $health }}
            timeoutSeconds: 5
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            exec: {{ $health }}
            timeoutSeconds: 5
            periodSeconds: 5
            failureThreshold: 2
          livenessProbe:
            exec: {{ $health }}
            timeoutSeconds: 10
            periodSeconds: 20
            failureThreshold: 6
          resources: {{ include "sparsed.resources" . }}
          volumeMounts:
            - {name: sockets, mountPath: /run/sparsed}
            - {name: data, mountPath: /var/lib/sparsed}
            {{- include "sparsed.secretMounts" $secrets | trim | nindent 12 }}
        {{- range $neighbours }}
        {{- $env := list (dict "name" "SPARSED_SERVER" "value" "unix:/run/sparsed/sparsed.sock") }}
        {{- $mounts := list (dict "name" "sockets" "mountPath" "/run/sparsed" "readOnly" true) }}
        {{- if $token }}
        {{- $env = append $env (dict "name" "SPARSED_TOKEN_FILE" "value" "/etc/sparsed/token/token") }}
        {{- $mounts = append $mounts (dict "name" "token" "mountPath" "/etc/sparsed/token" "readOnly" true) }}
        {{- end }}
        {{- $added := dict "env" (concat $env (.env | default list)) "volumeMounts" (concat $mounts (.volumeMounts | default list)) }}
        {{- $restricted := dict "allowPrivilegeEscalation" false "capabilities" (dict "drop" (list "ALL")) }}
        - {{ merge $added (deepCopy .) (deepCopy (dict "securityContext" $restricted "resources" $claims)) | toJson }}
        {{- end }}
      volumes:
        - {name: sockets, emptyDir: {}}
        {{- if not $v.persistence.enabled }}
        - {name: data, emptyDir: {}}
        {{- end }}
        {{- include "sparsed.secretVolumes" (merge $secrets $neighbourSecrets) | trim | nindent 8 }}
        {{- range $beside.volumes }}
        - {{ toJson . }}
        {{- end }}
  {{- if $v.persistence.enabled }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: {{ quote $v.persistence.size }}}
        {{- with $v.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
  {{- end }}
