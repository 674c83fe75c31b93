{{- if and (has "verify" .Values.cluster.publish) (not (has "verify" .Values.cluster.dryRun)) }}
{{- $verify := .Values.verify }}
{{- $self := list . "verify" }}
# The cluster service labels a node that waits for its test, and so needs no right to create a privileged pod.
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "railwatch.metadata" (dict "root" . "name" (print (include "railwatch.name" .) "-verify") "component" "verify") | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "railwatch.selector" $self | nindent 6 }}
  template:
    metadata:
      labels: {{- include "railwatch.selector" $self | nindent 8 }}
    spec:
      {{- include "railwatch.podSpec" (list . "verify") | nindent 6 }}
      serviceAccountName: {{ include "railwatch.agentName" . }}
      automountServiceAccountToken: false
      {{- with $verify.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      hostPID: true
      hostNetwork: true
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms: [{matchExpressions: [{key: railwatch.io/verify, operator: Exists}]}]
      tolerations: [{operator: Exists}]
      containers:
        - name: verify
          image: {{ quote $verify.image }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          # The kubelet starts it again, as a busy node needs. The pause lets the label go first after a result.
          command: [sh, -c, 'trap exit TERM; sleep 30 & wait; exec railwatch verify "$@"', verify]
          args: {{ toJson $verify.args | replace "$" "$$" }}
          env:
            - {name: RAILWATCH_CONFIG, value: /etc/railwatch/settings/railwatch.yaml}
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility"}
          resources: {{- toYaml $verify.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {runAsUser: 0, runAsGroup: 0, privileged: true}
          volumeMounts:
            {{- include "railwatch.hostMounts" . | nindent 12 }}
            - {name: settings, mountPath: /etc/railwatch/settings, readOnly: true}
            # NCCL needs more than a container's 64 MiB.
            - {name: shm, mountPath: /dev/shm}
      volumes:
        {{- include "railwatch.hostVolumes" . | nindent 8 }}
        - {name: settings, configMap: {name: {{ include "railwatch.agentName" . }}}}
        - {name: shm, emptyDir: {medium: Memory}}
{{- end }}
