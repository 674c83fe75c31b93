{{- if .Values.cluster.enabled }}
{{- $cluster := .Values.cluster }}
{{- $name := include "railwatch.name" . }}
{{- $self := list . "cluster" }}
{{- $metadata := include "railwatch.metadata" (dict "root" . "name" $name "component" "cluster") }}
{{- $credentials := dict "client" .Values.security.clientSecret "token" .Values.security.tokenSecret "admin" .Values.security.adminTokenSecret }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "railwatch.metadata" (dict "root" . "name" (print $name "-cluster") "component" "cluster") | nindent 2 }}
data: {{- include "railwatch.clusterFiles" . | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata: {{- $metadata | nindent 2 }}
spec:
  {{- with $cluster.clusterIP }}
  clusterIP: {{ quote . }}
  {{- end }}
  # A replica knows only its own recommendations, so a scheduler must keep to one.
  sessionAffinity: ClientIP
  selector: {{- include "railwatch.selector" $self | nindent 4 }}
  ports:
    - {name: railwatch, port: {{ $cluster.port }}, targetPort: railwatch}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- $metadata | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "railwatch.selector" $self | nindent 6 }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- $metadata | nindent 2 }}
spec:
  replicas: {{ $cluster.replicas }}
  selector:
    matchLabels: {{- include "railwatch.selector" $self | nindent 6 }}
  serviceName: {{ $name }}
  # A replica whose node is down must not hold up the others.
  podManagementPolicy: Parallel
  {{- if $cluster.persistence.enabled }}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ quote $cluster.persistence.size }}}}
        {{- with $cluster.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
  {{- end }}
  template:
    metadata: {{- include "railwatch.podMetadata" $self | nindent 6 }}
    spec:
      {{- include "railwatch.podSpec" $self | nindent 6 }}
      serviceAccountName: {{ $name }}
      nodeSelector: {{- mergeOverwrite (dict "kubernetes.io/os" "linux") $cluster.nodeSelector | toYaml | nindent 8 }}
      tolerations:
        # A volume may tie a replica to its node.
        - {key: railwatch.io/fault, operator: Exists}
        {{- with $cluster.tolerations }}{{ toYaml . | nindent 8 }}{{ end }}
      # Replicas share a node only where no other will take them.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          labelSelector:
            matchLabels: {{- include "railwatch.selector" $self | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - {{- include "railwatch.container" $self | nindent 10 }}
          args: [cluster, --config=/etc/railwatch/settings/railwatch.yaml]
          env:
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            {{- with $cluster.env }}{{ toYaml . | nindent 12 }}{{ end }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/railwatch}
            {{- if $cluster.fabricConfigMap }}
            - {name: fabric, mountPath: /etc/railwatch/fabric, readOnly: true}
            {{- end }}
            {{- range $volume, $secret := $credentials }}{{ if $secret }}
            - {name: {{ $volume }}, mountPath: /etc/railwatch/{{ $volume }}, readOnly: true}
            {{- end }}{{ end }}
            {{- include "railwatch.volumeMounts" $self | nindent 12 }}
      volumes:
        {{- if not $cluster.persistence.enabled }}
        - {name: state, emptyDir: {}}
        {{- end }}
        {{- with $cluster.fabricConfigMap }}
        - {name: fabric, configMap: {name: {{ quote . }}}}
        {{- end }}
        {{- range $volume, $secret := $credentials }}{{ if $secret }}
        - {name: {{ $volume }}, secret: {secretName: {{ quote $secret }}, defaultMode: 288}} # 0440
        {{- end }}{{ end }}
        {{- include "railwatch.volumes" $self | nindent 8 }}
{{- end }}
