{{- $scheduler := .Values.scheduler }}
{{- if $scheduler.enabled }}
{{- $host := .Values.cluster.clusterIP | default (include "railwatch.serverName" .) }}
{{- if contains ":" $host }}{{ $host = printf "[%s]" $host }}{{ end }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "railwatch.metadata" (dict "root" . "name" (print (include "railwatch.name" .) "-scheduler") "component" "scheduler") | nindent 2 }}
data:
  kube-scheduler.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    clientConnection:
      kubeconfig: {{ quote $scheduler.kubeconfig }}
    {{- with $scheduler.name }}
    profiles:
      - schedulerName: {{ quote . }}
    leaderElection:
      resourceName: {{ quote . }}
    {{- end }}
    # By default the scheduler stops looking after a part of a large cluster, and may never offer a job's own leaf.
    percentageOfNodesToScore: 100
    extenders:
      - urlPrefix: {{ include "railwatch.scheme" . }}://{{ $host }}:{{ .Values.cluster.port }}/v1/kubernetes
        {{- if .Values.security.tlsSecret }}
        enableHTTPS: true
        tlsConfig:
          serverName: {{ include "railwatch.serverName" . }}
          caFile: {{ print $scheduler.tlsFolder "/ca.crt" | quote }}
          certFile: {{ print $scheduler.tlsFolder "/tls.crt" | quote }}
          keyFile: {{ print $scheduler.tlsFolder "/tls.key" | quote }}
        {{- end }}
        filterVerb: filter
        prioritizeVerb: prioritize
        # One point of railwatch's ten is then worth 200, more than the built-in spreading can take away.
        weight: 20
        httpTimeout: 1s
        # Send names, not whole Node objects.
        nodeCacheCapable: true
        # Pods are still scheduled while railwatch is down.
        ignorable: true
        {{- with $scheduler.resources }}
        managedResources:
          {{- range . }}
          - {name: {{ quote . }}, ignoredByScheduler: false}
          {{- end }}
        {{- end }}
{{- end }}
