{{- include "gpu-runbooks.validate" . }}
{{- $approvers := dict }}
{{- range .Values.approvers }}
{{- $_ := set $approvers . (printf "secrets/approver-%s" .) }}
{{- end }}
{{- $service := dict "token_file" "secrets/token" "approvers" $approvers }}
{{- $ours := dict "inventory" .Values.inventoryFile "state_dir" "/var/lib/gpu-runbooks/state" "service" $service }}
{{- if .Values.database.secretName }}
{{- $_ := set $ours "database_url_file" (printf "database/%s" .Values.database.key) }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "gpu-runbooks.name" . }}
  labels: {{- include "gpu-runbooks.labels" . | nindent 4 }}
data:
  config.yml: {{ mergeOverwrite (deepCopy .Values.settings) $ours | toYaml | quote }}
  {{ .Values.inventoryFile }}: {{ .Values.inventory | quote }}
  known_hosts: {{ .Values.knownHosts | quote }}
