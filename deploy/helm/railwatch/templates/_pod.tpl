{{/* What the two kinds of pod share. Each takes (list $ COMPONENT). */}}

{{- define "railwatch.podMetadata" -}}
{{- $root := first . -}}
{{- $own := get $root.Values (last .) -}}
{{- /* Settings are read at the start, so a change to them must replace the pods. */ -}}
{{- $checksum := dict "checksum/settings" (include (printf "railwatch.%sFiles" (last .)) $root | sha256sum) -}}
labels: {{- merge (include "railwatch.selector" . | fromYaml) $own.podLabels | toYaml | nindent 2 }}
annotations: {{- merge $checksum $own.podAnnotations | toYaml | nindent 2 }}
{{- end }}

{{- define "railwatch.podSpec" -}}
{{- $root := first . -}}
{{- $own := get $root.Values (last .) -}}
enableServiceLinks: false
{{- with $root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- with $own.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with $own.affinity }}
affinity: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "railwatch.container" -}}
{{- $root := first . -}}
{{- $own := get $root.Values (last .) -}}
{{- $scheme := include "railwatch.scheme" $root -}}
name: {{ last . }}
{{- with $root.Values.image }}
image: {{ printf "%s:%s" .repository (.tag | default $root.Chart.AppVersion) | quote }}
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
ports:
  - {name: railwatch, containerPort: {{ $own.port }}}
resources: {{- toYaml $own.resources | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
{{- /* A node that has just booted starts all its pods at once, and a restart would not make this one faster. */}}
startupProbe:
  httpGet: {path: /healthz, port: railwatch, scheme: {{ upper $scheme }}}
  periodSeconds: 5
  timeoutSeconds: 5
  failureThreshold: 120
{{- /* Neither route waits for the driver. A restart takes 90 s of silence, which a busy node does not cause. */}}
livenessProbe:
  httpGet: {path: /healthz, port: railwatch, scheme: {{ upper $scheme }}}
  periodSeconds: 15
  timeoutSeconds: 10
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: railwatch, scheme: {{ upper $scheme }}}
  periodSeconds: 10
  timeoutSeconds: 5
{{- end }}

{{/* Whole directories, since the kubelet never updates a file that is mounted by subPath. */}}
{{- define "railwatch.volumeMounts" -}}
{{- $root := first . -}}
- {name: tmp, mountPath: /tmp}
- {name: settings, mountPath: /etc/railwatch/settings, readOnly: true}
{{- if $root.Values.security.tlsSecret }}
- {name: tls, mountPath: /etc/railwatch/tls, readOnly: true}
{{- end }}
{{- if $root.Values.security.agentAdminTokenSecret }}
- {name: agent-admin, mountPath: /etc/railwatch/agent-admin, readOnly: true}
{{- end }}
{{- with (get $root.Values (last .)).volumeMounts }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "railwatch.volumes" -}}
{{- $root := first . -}}
- {name: tmp, emptyDir: {}}
- {name: settings, configMap: {name: {{ include "railwatch.name" $root }}-{{ last . }}}}
{{- with $root.Values.security.tlsSecret }}
- {name: tls, secret: {secretName: {{ quote . }}, defaultMode: 288}} # 0440
{{- end }}
{{- with $root.Values.security.agentAdminTokenSecret }}
- {name: agent-admin, secret: {secretName: {{ quote . }}, defaultMode: 288}}
{{- end }}
{{- with (get $root.Values (last .)).volumes }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* The node's directories, for the agent and for verify. Each takes the root. */}}
{{- define "railwatch.readOnlyFolders" -}}
{{- with .Values.agent.hostPaths }}{{ dict "sys" .sysfs "pod-resources" .podResources "pod-logs" .podLogs | toJson }}{{ end -}}
{{- end }}

{{- define "railwatch.hostMounts" -}}
- {name: state, mountPath: /var/lib/railwatch}
{{- if eq .Values.agent.driver.source "host" }}
- {name: driver, mountPath: /host/driver, readOnly: true, mountPropagation: HostToContainer}
{{- end }}
{{- range $volume, $path := include "railwatch.readOnlyFolders" . | fromJson }}{{ if $path }}
- {name: {{ $volume }}, mountPath: /host/{{ $volume }}, readOnly: true}
{{- end }}{{ end }}
{{- end }}

{{/* No directory has to be there: a missing one must not keep the agent from starting. */}}
{{- define "railwatch.hostVolumes" -}}
{{- $agent := .Values.agent -}}
{{- with $agent.hostPaths.state -}}
- {name: state, hostPath: {path: {{ quote . }}, type: DirectoryOrCreate}}
{{- else -}}
- {name: state, emptyDir: {}}
{{- end }}
{{- if eq $agent.driver.source "host" }}
- {name: driver, hostPath: {path: {{ quote $agent.driver.folder }}, type: DirectoryOrCreate}}
{{- end }}
{{- range $volume, $path := include "railwatch.readOnlyFolders" . | fromJson }}{{ if $path }}
- {name: {{ $volume }}, hostPath: {path: {{ quote $path }}, type: DirectoryOrCreate}}
{{- end }}{{ end }}
{{- end }}
