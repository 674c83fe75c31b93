{{/* Values that are valid one by one, and together would fail in silence. */}}
{{- with .Values }}
{{- if and (eq .agent.driver.source "host") (not .agent.privileges.privileged) }}
  {{- fail "an agent that is not privileged can open the GPUs only with agent.driver.source=runtime" }}
{{- end }}
{{- range $name := list "tokenSecret" "adminTokenSecret" "agentAdminTokenSecret" }}
  {{- if and (get $.Values.security $name) (not $.Values.security.tlsSecret) }}
    {{- fail (printf "security.%s needs security.tlsSecret, or the token would travel in the clear" $name) }}
  {{- end }}
{{- end }}
{{- if and .security.agentAdminTokenSecret (has .security.agentAdminTokenSecret (list .security.tokenSecret .security.adminTokenSecret)) }}
  {{- fail "security.agentAdminTokenSecret goes to every node, so it must be a Secret of its own" }}
{{- end }}
{{- if and .security.adminTokenSecret (not .security.agentAdminTokenSecret) (gt (int .cluster.replicas) 1) }}
  {{- fail "security.adminTokenSecret needs security.agentAdminTokenSecret, or a change would reach only one replica" }}
{{- end }}
{{- if and .security.clientSecret (not .security.tlsSecret) }}
  {{- fail "security.clientSecret needs security.tlsSecret" }}
{{- end }}
{{- if and .security.tlsSecret (has .security.clientSecret (list "" .security.tlsSecret)) }}
  {{- fail "security.tlsSecret needs a security.clientSecret with another certificate, which no node gets" }}
{{- end }}
{{- if and .security.clientSecret (not .security.clientNames) }}
  {{- fail "security.clientSecret needs the name in its certificate among security.clientNames" }}
{{- end }}
{{- if has (include "railwatch.serverName" $) .security.clientNames }}
  {{- fail "security.clientNames has the servers' own name, which would let every node's key in" }}
{{- end }}
{{- if and (or .scheduler.enabled .cluster.publish) (not .cluster.enabled) }}
  {{- fail "scheduler.enabled and cluster.publish need cluster.enabled" }}
{{- end }}
{{- if and (has "verify" .cluster.publish) (not (and .verify.image .agent.hostPaths.state)) }}
  {{- fail "cluster.publish has verify, which needs a verify.image with your tests, and agent.hostPaths.state" }}
{{- end }}
{{- /* Only an install can see the cluster: helm template finds no namespace. */}}
{{- $persistence := .cluster.persistence }}
{{- if and .cluster.enabled $persistence.enabled (not $persistence.storageClass) (lookup "v1" "Namespace" "" "default") }}
  {{- $defaults := list }}
  {{- range (lookup "storage.k8s.io/v1" "StorageClass" "" "").items }}
    {{- $defaults = append $defaults (get (.metadata.annotations | default dict) "storageclass.kubernetes.io/is-default-class") }}
  {{- end }}
  {{- if not (has "true" $defaults) }}
    {{- fail "the cluster has no default StorageClass: name one in cluster.persistence.storageClass, or set cluster.persistence.enabled to false" }}
  {{- end }}
{{- end }}
{{- $guarded := and .networkPolicy.enabled (or .cluster.enabled (not .agent.privileges.hostNetwork)) }}
{{- if and $guarded (or .serviceMonitor.enabled .scheduler.enabled) (not .networkPolicy.clients) }}
  {{- fail "the NetworkPolicy would shut out Prometheus and kube-scheduler: name them in networkPolicy.clients" }}
{{- end }}
{{- end }}
