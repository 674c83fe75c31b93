{{- $agent := .Values.agent }}
{{- $privileges := $agent.privileges }}
{{- $fromHost := eq $agent.driver.source "host" }}
{{- $name := include "railwatch.agentName" . }}
{{- $self := list . "agent" }}
{{- $metadata := include "railwatch.metadata" (dict "root" . "name" $name "component" "agent") }}
# It has no role, and its pods get no token.
apiVersion: v1
kind: ServiceAccount
metadata: {{- $metadata | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: ConfigMap
metadata: {{- $metadata | nindent 2 }}
data: {{- include "railwatch.agentFiles" . | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata: {{- $metadata | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "railwatch.selector" $self | nindent 4 }}
  ports:
    - {name: railwatch, port: {{ $agent.port }}, targetPort: railwatch}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- $metadata | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "railwatch.selector" $self | nindent 6 }}
  minReadySeconds: 10
  updateStrategy:
    type: RollingUpdate
    # No surge: a node's port and state directory serve one agent at a time.
    rollingUpdate: {maxSurge: 0, maxUnavailable: {{ toJson $agent.maxUnavailable }}}
  template:
    metadata: {{- include "railwatch.podMetadata" $self | nindent 6 }}
    spec:
      {{- include "railwatch.podSpec" $self | nindent 6 }}
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: false
      {{- if and (not $fromHost) $agent.driver.runtimeClassName }}
      runtimeClassName: {{ quote $agent.driver.runtimeClassName }}
      {{- end }}
      hostPID: {{ $privileges.hostPID }}
      hostNetwork: {{ $privileges.hostNetwork }}
      dnsPolicy: {{ ternary "ClusterFirstWithHostNet" "ClusterFirst" $privileges.hostNetwork }}
      {{- $nodes := dict "kubernetes.io/os" "linux" }}
      {{- with $agent.nodeLabel }}{{ $_ := set $nodes . "true" }}{{ end }}
      nodeSelector: {{- mergeOverwrite $nodes $agent.nodeSelector | toYaml | nindent 8 }}
      tolerations:
        - {key: railwatch.io/fault, operator: Exists}
        {{- with $agent.tolerations }}{{ toYaml . | nindent 8 }}{{ end }}
      containers:
        - {{- include "railwatch.container" $self | nindent 10 }}
          args: [agent]
          env:
            # A variable, so that commands run by `kubectl exec` have the settings too.
            - {name: RAILWATCH_CONFIG, value: /etc/railwatch/settings/railwatch.yaml}
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            {{- if $fromHost }}
            # Where NVIDIA's runtime is the default, this keeps it out of the container's start.
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            {{- else }}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            {{- if or $privileges.privileged (has "SYS_ADMIN" $privileges.capabilities) }}
            - {name: NVIDIA_MIG_MONITOR_DEVICES, value: all}
            {{- end }}
            {{- end }}
            {{- with $agent.env }}{{ toYaml . | nindent 12 }}{{ end }}
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
            {{- if $privileges.privileged }}
            privileged: true
            {{- else }}
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: {{ toJson $privileges.capabilities }}}
            seccompProfile: {type: RuntimeDefault}
            {{- end }}
          volumeMounts:
            {{- include "railwatch.hostMounts" . | nindent 12 }}
            {{- include "railwatch.volumeMounts" $self | nindent 12 }}
      volumes:
        {{- include "railwatch.hostVolumes" . | nindent 8 }}
        {{- include "railwatch.volumes" $self | nindent 8 }}
{{- if and $agent.priorityQuota $agent.priorityClassName }}
---
apiVersion: v1
kind: ResourceQuota
metadata: {{- $metadata | nindent 2 }}
spec:
  hard: {pods: "16384"}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ quote $agent.priorityClassName }}]}
{{- end }}
