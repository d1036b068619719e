{{- $name := include "gpu-runbooks.name" . }}
{{- $monitoring := .Values.monitoring }}
{{- $ours := include "gpu-runbooks.labels" . | fromYaml }}
{{- if $monitoring.prometheusOperator }}
{{- $manual := printf "runbook_url: %s/" (trimSuffix "/" $monitoring.manualUrl) }}
{{- $rules := .Files.Get "files/prometheus-rules.yml" | replace "runbook_url: docs/" $manual }}
{{- /* A pod that cannot start is no scrape target, so GpuRunbooksDown must also fire when there is none. */}}
{{- $rules = replace "unless on (job) up == 1" `unless on (job) up == 1 or absent(up{job="gpu-runbooks"})` $rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  labels: {{- merge dict $ours $monitoring.labels | toYaml | nindent 4 }}
spec: {{- fromYaml $rules | toYaml | nindent 2 }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  labels: {{- merge dict $ours $monitoring.labels | toYaml | nindent 4 }}
spec:
  # The rule GpuRunbooksDown looks for a job with gpu-runbooks in its name.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "gpu-runbooks.selector" . | nindent 6 }}
  endpoints:
    - port: api
      interval: 10s
      scheme: {{ include "gpu-runbooks.scheme" . }}
      {{- with $monitoring.tlsConfig }}
      tlsConfig: {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
{{- if $monitoring.dashboards }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboards
  labels: {{- merge dict $ours $monitoring.dashboardLabels | toYaml | nindent 4 }}
  annotations:
    grafana_folder: GPU runbooks
# The keys have a prefix, because the sidecar may write all ConfigMaps to one folder.
data:
  {{- range $path, $text := .Files.Glob "files/dashboards/*.json" }}
  gpu-runbooks-{{ base $path }}: {{ toString $text | quote }}
  {{- end }}
{{- end }}
