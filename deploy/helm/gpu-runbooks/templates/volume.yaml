{{- if not .Values.persistence.existingClaim }}
{{- $name := include "gpu-runbooks.name" . }}
{{- /* Without a cluster to ask, both lookups are empty. */}}
{{- $isLost := and (lookup "apps/v1" "Deployment" .Release.Namespace $name) (not (lookup "v1" "PersistentVolumeClaim" .Release.Namespace $name)) }}
{{- if and $isLost (not .Values.database.secretName) (ne (dig "mode" "observe" .Values.settings) "observe") }}
{{- fail "The volume with the database is gone, and a new one would have no pauses or open breakers. Name a restored one in persistence.existingClaim, or upgrade with settings.mode=observe and set the pauses again." }}
{{- end }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}
  labels: {{- include "gpu-runbooks.labels" . | nindent 4 }}
  annotations:
    # A new volume would look like a first start, with no pauses and no open breakers.
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  accessModes: [{{ .Values.persistence.accessMode }}]
  {{- if kindIs "string" .Values.persistence.storageClass }}
  storageClassName: {{ .Values.persistence.storageClass | quote }}
  {{- end }}
  resources:
    requests:
      storage: {{ .Values.persistence.size | quote }}
{{- end }}
