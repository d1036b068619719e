{{- $name := include "gpu-runbooks.name" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  labels: {{- include "gpu-runbooks.labels" . | nindent 4 }}
{{- if .Values.rbac.create }}
{{- $role := printf "%s:%s" .Release.Namespace $name }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role | quote }}
  labels: {{- include "gpu-runbooks.labels" . | nindent 4 }}
rules:
  - { apiGroups: [""], resources: [nodes], verbs: [get, list, patch{{ if .Values.rbac.deleteNodes }}, delete{{ end }}] }
  # Only the GPU Operator's pods are deleted. Users' pods are evicted.
  - { apiGroups: [""], resources: [pods], verbs: [list, delete] }
  - { apiGroups: [""], resources: [pods/eviction], verbs: [create] }
  {{- if .Values.rbac.readLogs }}
  - { apiGroups: [""], resources: [pods, pods/log], verbs: [get] }
  {{- end }}
  - { apiGroups: [batch], resources: [jobs], verbs: [list] }
  - { apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $role | quote }}
  labels: {{- include "gpu-runbooks.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $role | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
