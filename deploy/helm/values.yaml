# How many servers. Each takes one GPU, and has objects of its own.
replicas: 1

# One server on several GPUs, a pod for each: see docs/groups.md. Needs Kubernetes 1.28, and one
# replica. The first rank is that server, and the others get the same resources.
group:
  size: 1
  # With the key "secret", which a rank must know to join. Empty means one that the chart makes.
  secretName: ""

image:
  # Where you pushed the image that the Dockerfile builds.
  repository: sparsed
  # Empty means the chart's appVersion. Quote a tag of digits, or give it with --set-string.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# cuda asks for a GPU, and fails without one. cpu is for trying the chart out.
backend: cuda
# The resource that stands for one GPU, or one MIG slice.
gpuResource: nvidia.com/gpu
# A ResourceClaimTemplate for one GPU, in place of gpuResource, which only one container can have.
# The server and its neighbours all get that GPU. Needs dynamic resource allocation.
gpuClaimTemplate: ""
# --memory-limit. Empty means 90% of the GPU's free memory, or 4GiB with the backend cpu.
memoryLimit: ""
# --host-memory-limit, for spilled objects. It is part of resources.limits.memory.
hostMemoryLimit: 8GiB
# --factor-memory-limit, for direct solves. It is part of resources.limits.memory too.
factorMemoryLimit: 2GiB
# --drain-seconds. A pod gets 10 seconds more to stop.
drainSeconds: 20
logLevel: info
logFormat: json
# Where the metrics are served. A cluster without IPv4 needs "[::]".
metricsHost: 0.0.0.0
# Further flags, such as --max-run-seconds=600.
extraArgs: []

# Of the container, beside the GPU. docs/operations.md says what the memory is for.
resources:
  requests: {cpu: "4", memory: 16Gi}
  limits: {memory: 16Gi}

# The volume for persistent objects. Without it the server offers none. A StatefulSet cannot change
# these once it exists.
persistence:
  enabled: true
  size: 100Gi
  # Empty means the cluster's default.
  storageClass: ""

# These name Secrets in the release's namespace. The servers reload them when they change. The chart
# makes a certificate unless you give one, and a token unless you give tokens or a client CA.
tls:
  # With tls.crt and tls.key, for *.SERVICE.NAMESPACE.svc.
  secretName: ""
  # With ca.crt. Turns mutual TLS on.
  clientCaSecretName: ""
tokens:
  # With the key "tokens", which holds the token file.
  secretName: ""
# Makes no certificate or token, and runs with --insecure unless you give your own. Whoever reaches a
# server without tokens can read and delete every object.
allowUnprotected: false

networkPolicy:
  enabled: true
  # Who may call, beside this namespace's pods with the label sparsed-client: "true". Each entry is
  # a NetworkPolicyPeer.
  clients: []
  # Who may read the metrics.
  scrapers:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}

disruptionBudget:
  enabled: true
  maxUnavailable: 1

monitoring:
  # These two need the Prometheus Operator.
  serviceMonitor: false
  rules: false
  # A ConfigMap with the label grafana_dashboard, which Grafana's sidecar looks for.
  dashboard: false
  # For all three, if your Prometheus selects by label.
  labels: {}
  interval: 15s

runtimeClassName: ""
priorityClassName: ""
nodeSelector: {}
# Also those of the Job.
tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
affinity: {}
podAnnotations: {}

# Clients that run in each server's pod, and so share memory with it.
neighbours:
  # Each is a Container. The chart adds the sockets, SPARSED_SERVER and the token.
  containers: []
  # Further volumes of the pod, for those to mount.
  volumes: []
  # With the key "token". Empty means the token that the chart made.
  tokenSecretName: ""
  # --max-region-bytes, for host regions. It is part of resources.limits.memory.
  regionBytes: 1GiB

# A Job that runs `sparsectl run`. It is rendered only if `file` is set.
job:
  name: job
  # The PersistentVolumeClaim with the job file and its inputs. It gets the outputs and the journal.
  claimName: ""
  # The job file's path in that volume.
  file: ""
  # all spreads the runs over the servers. An ordinal uses that server alone.
  server: all
  # Further flags of `sparsectl run`.
  extraArgs: []
  # With the key "token". Empty means the token that the chart made.
  tokenSecretName: ""
  # With ca.crt, to check the server by. Empty means that of tls.secretName, or the chart's own.
  caSecretName: ""
  # With tls.crt and tls.key, for mutual TLS.
  certSecretName: ""
  # How long a call waits for a server that is restarting.
  retrySeconds: 120
  backoffLimit: 3
  ttlSecondsAfterFinished: 86400
  resources:
    requests: {cpu: "1", memory: 2Gi}
