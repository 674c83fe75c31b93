# docs/kubernetes.md is the guide to these values.

image:
  # No image is published: build deploy/Dockerfile, push it, and name it here.
  repository: railwatch
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

agent:
  port: 9450
  # Settings of docs/configuration.md, such as {expect_gpus: 8, compat: [dcgm-exporter]}.
  settings: {}

  # Agents run where this label is "true". The GPU Operator, from 26.7, sets it on GPU nodes, and changes it
  # for as long as a driver upgrade or a MIG change needs the GPUs let go. Empty: no such label is needed.
  nodeLabel: nvidia.com/gpu.deploy.client
  nodeSelector: {}
  affinity: {}
  # Every taint: a tainted node is the one to watch. railwatch.io/fault is tolerated whatever stands here.
  tolerations:
    - operator: Exists
  priorityClassName: system-node-critical
  # GKE refuses the system's priority classes in a namespace that has no ResourceQuota for them.
  priorityQuota: false
  # Nodes that are down count against this, so a fleet's update would stall at Kubernetes' default of 1.
  maxUnavailable: 10%

  driver:
    # host: the agent loads the library from a directory of the node, and starts whatever the driver's state.
    # runtime: NVIDIA's container runtime supplies it, and cannot start the agent while the driver is broken.
    source: host
    # For host. Not /run/nvidia/driver itself, which the GPU Operator mounts anew with each driver.
    folder: /run/nvidia
    # For host, within that directory.
    library: driver/usr/lib/x86_64-linux-gnu/libnvidia-ml.so.1
    # For runtime. Empty: the node's default runtime.
    runtimeClassName: nvidia

  # docs/install.md says which data needs each of these.
  privileges:
    # Kubernetes has no narrower way to open /dev/kmsg, or the GPUs without NVIDIA's runtime.
    privileged: true
    # Only without privileged, which has them all.
    capabilities: [SYS_ADMIN]
    hostNetwork: true
    hostPID: true
  # Directories of the node. An empty one is not mounted. Only state is written to.
  hostPaths:
    state: /var/lib/railwatch
    sysfs: /sys
    podResources: /var/lib/kubelet/pod-resources
    podLogs: /var/log/pods

  # The memory limit is several times what a simulated node needs: NVIDIA's library is not in that figure,
  # `kubectl exec` counts against the limit, and killing a process that is inside the driver can hang a GPU.
  # There is no CPU limit, since a throttled sample would leave the GPUs unknown.
  resources:
    requests: {cpu: 20m, memory: 128Mi}
    limits: {memory: 384Mi}
  podLabels: {}
  podAnnotations: {}
  env: []
  volumes: []
  volumeMounts: []

cluster:
  enabled: true
  replicas: 2
  port: 9451
  # Settings of docs/configuration.md, such as {max_excluded: 5%}.
  settings: {}
  # What is written to nodes: labels, condition, events, taint, device-taints, verify. Each brings its own permission.
  publish: []
  # What is only logged, and gets no permission: filter, or any of those.
  dryRun: []
  # A ConfigMap whose key `fabric` holds ibnetdiscover's output or a declared fabric.
  fabricConfigMap: ""
  # A fixed address for the Service.
  clusterIP: ""
  # A volume for each replica's state: the fabric's baseline, the findings' times and the incidents.
  # Without it a new pod takes the fabric as it finds it, dead switches included. Kubernetes lets none of this change.
  persistence:
    enabled: true
    # Empty: the cluster's default.
    storageClass: ""
    size: 2Gi

  nodeSelector: {}
  # Off the GPU nodes where there are others: those fail most, and a kubelet can read its pods' Secrets.
  affinity:
    nodeAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 100
          preference:
            matchExpressions: [{key: nvidia.com/gpu.present, operator: DoesNotExist}]
  tolerations: []
  priorityClassName: ""
  # For 2,048 nodes. The limit leaves room for the nodes and pods that are followed, and for larger answers
  # than simulated agents give. There is no CPU limit, since the scheduler waits for the answers.
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {memory: 1Gi}
  podLabels: {}
  podAnnotations: {}
  env: []
  volumes: []
  volumeMounts: []

# With verify in cluster.publish, a taint is lifted only when `railwatch verify` has passed on the node, in this pod.
verify:
  # An image with railwatch and your tests, such as deploy/Dockerfile built with NVIDIA's DCGM image as its BASE.
  image: ""
  # Flags of `railwatch verify`, such as [--test=dcgm].
  args: []
  # NVIDIA's runtime supplies CUDA's driver library. Empty: the node's default runtime.
  runtimeClassName: nvidia
  resources: {}

security:
  # A Secret with tls.crt, tls.key and ca.crt, with which both services speak TLS. The certificate must have the
  # Service's name, such as railwatch.NAMESPACE.svc. Every node gets it, so it opens nothing.
  tlsSecret: ""
  # Needed with tlsSecret: a Secret with the tls.crt and tls.key that the cluster service and the monitors call with.
  clientSecret: ""
  # The subject alternative names that callers' certificates may have: clientSecret's, and kube-scheduler's.
  clientNames: [railwatch-client]
  # A Secret whose key `token` holds one bearer token. The cluster service then asks for that, which suits a browser,
  # and its extender takes either. No agent gets it.
  tokenSecret: ""
  # Secrets with a key `token`, for `railwatch maintenance`, `accept` and `readmit` with --cluster. People show the
  # first to the cluster service, which shows the second to the agents. Only the second goes to the nodes.
  adminTokenSecret: ""
  agentAdminTokenSecret: ""

networkPolicy:
  enabled: true
  # Who may connect besides the pods of this namespace, as the `from` of a NetworkPolicy.
  clients: []

# For the Prometheus Operator.
serviceMonitor:
  enabled: false
  labels: {}
  # The alert rules need a minute or less.
  interval: 15s
  # An Endpoints object lists only 1,000 agents. Empty leaves the choice to the Prometheus resource.
  discoveryRole: EndpointSlice
  relabelings: []
prometheusRule:
  enabled: false
  labels: {}
  # Where you publish alerts/site/runbooks.html. Empty: /user/runbooks.html on Prometheus.
  runbookUrl: ""
  # Where browsers reach the cluster service's page. Empty: the Service's name.
  webUrl: ""
# The routes and inhibitions of docs/alerts.md.
alertmanagerConfig:
  enabled: false
  labels: {}
  # Each is a receiver of an AlertmanagerConfig without its name, such as {pagerdutyConfigs: [...]}.
  receivers:
    pages: {}
    tickets: {}
    # Empty: as tickets.
    jobs: {}

# A ConfigMap for each dashboard, for Grafana's sidecar.
dashboards:
  enabled: false
  # Empty: the release's.
  namespace: ""
  labels:
    grafana_dashboard: "1"
  annotations: {}

# A ConfigMap with a configuration for kube-scheduler that names the extender. Paths are the scheduler's own.
scheduler:
  enabled: false
  # Empty for a scheduler that runs in a pod with a service account.
  kubeconfig: /etc/kubernetes/scheduler.conf
  # For a second scheduler: the schedulerName that pods ask for.
  name: ""
  # Ask railwatch only about pods with one of these limits, such as nvidia.com/gpu. That leaves out pods with claims.
  # Empty: it is asked about every pod, and passes at once those that need no GPU.
  resources: []
  # With security.tlsSecret: where the scheduler has ca.crt, and a tls.crt and tls.key with an allowed name.
  tlsFolder: /etc/kubernetes/railwatch
