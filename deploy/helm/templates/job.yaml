{{- $v := .Values }}
{{- $job := $v.job }}
{{- if $job.file }}
{{- if and $v.tokens.secretName (not $job.tokenSecretName) }}
{{- fail "the servers want a token: set job.tokenSecretName" }}
{{- end }}
{{- if and $v.tls.clientCaSecretName (not $job.certSecretName) }}
{{- fail "the servers want a client certificate: set job.certSecretName" }}
{{- end }}
{{- if ge (int $job.server) (int $v.replicas) }}
{{- fail "job.server must be less than replicas" }}
{{- end }}
{{- $servers := include "sparsed.servers" . }}
{{- if ne (toString $job.server) "all" }}
{{- $servers = print (include "sparsed.host" (list . (int $job.server))) ":7770" }}
{{- end }}
{{- $own := print (include "sparsed.name" .) "-client" }}
{{- $ca := $job.caSecretName | default (empty (include "sparsed.makesTls" .) | ternary $v.tls.secretName $own) }}
{{- $token := $job.tokenSecretName | default (empty (include "sparsed.makesToken" .) | ternary "" $own) }}
{{- $secrets := dict
      "ca" (list $ca "ca.crt")
      "cert" (list $job.certSecretName "tls.crt" "tls.key")
      "token" (list $token "token") }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ quote $job.name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: &labels
    app.kubernetes.io/name: sparsed
    app.kubernetes.io/instance: {{ .Release.Name | quote }}
    app.kubernetes.io/component: job
    sparsed-client: "true"
spec:
  # The journal lies beside the job file, so a second pod skips the runs that the first has done.
  backoffLimit: {{ int $job.backoffLimit }}
  ttlSecondsAfterFinished: {{ int $job.ttlSecondsAfterFinished }}
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
      # Wrong usage and numerical failures would only happen again.
      - action: FailJob
        onExitCodes: {operator: In, values: [2, 3]}
  template:
    metadata:
      labels: *labels
    spec:
      {{- include "sparsed.pod" . | nindent 6 }}
      {{- with $v.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      restartPolicy: Never
      containers:
        - name: sparsectl
          {{- include "sparsed.container" . | nindent 10 }}
          command: [sparsectl]
          args:
            - run
            - {{ print "/work/" $job.file | quote }}
            {{- range $job.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: SPARSED_SERVER, value: {{ quote $servers }}}
            - {name: SPARSED_RETRY_SECONDS, value: "{{ int $job.retrySeconds }}"}
            # NVIDIA's images ask for every GPU of the node.
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            {{- if $ca }}
            - {name: SPARSED_CA_CERT, value: /etc/sparsed/ca/ca.crt}
            {{- end }}
            {{- if $job.certSecretName }}
            - {name: SPARSED_CLIENT_CERT, value: /etc/sparsed/cert/tls.crt}
            - {name: SPARSED_CLIENT_KEY, value: /etc/sparsed/cert/tls.key}
            {{- end }}
            {{- if $token }}
            - {name: SPARSED_TOKEN_FILE, value: /etc/sparsed/token/token}
            {{- if not $ca }}
            - {name: SPARSED_CLIENT_INSECURE, value: "1"}
            {{- end }}
            {{- end }}
          resources: {{ toJson $job.resources }}
          volumeMounts:
            - {name: work, mountPath: /work}
            {{- include "sparsed.secretMounts" $secrets | trim | nindent 12 }}
      volumes:
        - name: work
          persistentVolumeClaim:
            claimName: {{ required "a job needs job.claimName" $job.claimName | quote }}
        {{- include "sparsed.secretVolumes" $secrets | trim | nindent 8 }}
{{- end }}
