{{- define "gpu-runbooks.name" -}}
{{- (contains .Chart.Name .Release.Name) | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "gpu-runbooks.selector" -}}
app.kubernetes.io/name: gpu-runbooks
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "gpu-runbooks.labels" -}}
{{ include "gpu-runbooks.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "gpu-runbooks.port" -}}
{{- dig "service" "port" 9480 .Values.settings | int }}
{{- end }}

{{- define "gpu-runbooks.scheme" -}}
{{- empty (dig "service" "tls_key" "" .Values.settings) | ternary "http" "https" }}
{{- end }}

{{/* Refuses values that would put a secret in a ConfigMap, or split or damage the state. */}}
{{- define "gpu-runbooks.validate" -}}
{{- $settings := .Values.settings }}
{{- $isShared := eq .Values.persistence.accessMode "ReadWriteMany" }}
{{- if not .Values.inventory }}
{{- fail "inventory: give the text of an Ansible inventory in YAML, as with --set-file inventory=hosts.yml" }}
{{- end }}
{{- if hasKey $settings "database_url" }}
{{- fail "settings.database_url would be stored in a ConfigMap. Put it in a Secret, and name that in database.secretName" }}
{{- end }}
{{- range $tier := list "page" "notify" "digest" }}
{{- $given := get ($settings.notifications | default dict) $tier | default list }}
{{- range $url := kindIs "slice" $given | ternary $given (list $given) }}
{{- if not (kindIs "map" $url) }}
{{- fail (printf "settings.notifications.%s would store a URL in a ConfigMap. Put it in the Secret, and give {file: secrets/KEY}" $tier) }}
{{- end }}
{{- end }}
{{- end }}
{{- $service := $settings.service | default dict }}
{{- if or (pick $settings "inventory" "state_dir" "database_url_file") (pick $service "token_file" "approvers") }}
{{- fail "settings: the chart sets inventory, state_dir, database_url_file, service.token_file and service.approvers. Use the values inventory, persistence, database, secretName and approvers" }}
{{- end }}
{{- if and (gt (int .Values.replicas) 1) (not (and .Values.database.secretName $isShared)) }}
{{- fail "replicas: more than one needs PostgreSQL (database.secretName), and persistence.accessMode: ReadWriteMany for the RMA cases" }}
{{- end }}
{{- if and $isShared (not .Values.database.secretName) }}
{{- fail "persistence.accessMode: SQLite is not safe on a shared file system. Use ReadWriteOnce, or set database.secretName" }}
{{- end }}
{{- end }}
