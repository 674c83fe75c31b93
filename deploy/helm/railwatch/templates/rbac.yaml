{{- /* Takes a dict of root and name, with clusterWide or a namespace if not the release's, and rules. */}}
{{- define "railwatch.grant" }}
{{- $account := include "railwatch.name" .root }}
{{- $kind := ternary "ClusterRole" "Role" (not (empty .clusterWide)) }}
{{- $name := print $account "-" .name }}
{{- $metadata := include "railwatch.metadata" (merge (dict "name" $name "component" "cluster") (omit . "name")) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- $metadata | nindent 2 }}
rules:
  {{- range .rules }}
  - {{ . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $account }}, namespace: {{ quote .root.Release.Namespace }}}]
{{- end }}

{{- if .Values.cluster.enabled }}
{{- $name := include "railwatch.name" . }}
{{- $writes := .Values.cluster.publish }}
{{- $planned := concat $writes .Values.cluster.dryRun }}
{{- range .Values.cluster.dryRun }}{{ $writes = without $writes . }}{{ end }}
{{- if or (has "device-taints" $writes) (has "verify" $writes) }}{{ $writes = concat $writes (list "taint" "events") }}{{ end }}
{{- range .Values.cluster.dryRun }}{{ $writes = without $writes . }}{{ end }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "railwatch.metadata" (dict "root" . "name" $name "component" "cluster") | nindent 2 }}

{{- include "railwatch.grant" (dict "root" . "name" "read" "clusterWide" true "rules" (list
  `{apiGroups: [""], resources: [nodes, pods], verbs: [list, watch]}`
  `{apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [list, watch]}`
)) }}
{{- include "railwatch.grant" (dict "root" . "name" "agents" "rules" (list
  `{apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}`
)) }}

{{- if $writes }}
{{- /* Kubernetes cannot limit create to a name. */}}
{{- include "railwatch.grant" (dict "root" . "name" "lease" "rules" (list
  `{apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}`
  (printf `{apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [%s], verbs: [get, update]}` $name)
)) }}
{{- end }}

{{- if or (has "labels" $writes) (has "taint" $writes) (has "verify" $writes) }}
{{- include "railwatch.grant" (dict "root" . "name" "nodes" "clusterWide" true "rules" (list
  `{apiGroups: [""], resources: [nodes], verbs: [patch]}`
)) }}
{{- end }}

{{- if has "device-taints" $planned }}
{{- $verbs := ternary "list, watch, create, delete" "list, watch" (has "device-taints" $writes) }}
{{- include "railwatch.grant" (dict "root" . "name" "device-taints" "clusterWide" true "rules" (list
  `{apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch]}`
  (printf `{apiGroups: [resource.k8s.io], resources: [devicetaintrules], verbs: [%s]}` $verbs)
)) }}
{{- end }}

{{- if has "condition" $writes }}
{{- include "railwatch.grant" (dict "root" . "name" "condition" "clusterWide" true "rules" (list
  `{apiGroups: [""], resources: [nodes/status], verbs: [patch]}`
)) }}
{{- end }}

{{- if has "events" $writes }}
{{- /* A node has no namespace, so its events go in default. */}}
{{- include "railwatch.grant" (dict "root" . "name" "events" "namespace" "default" "rules" (list
  `{apiGroups: [""], resources: [events], verbs: [create]}`
)) }}
{{- end }}
{{- end }}
