apiVersion: v1
kind: Service
metadata:
  name: {{ include "gpu-runbooks.name" . }}
  labels: {{- include "gpu-runbooks.labels" . | nindent 4 }}
spec:
  selector: {{- include "gpu-runbooks.selector" . | nindent 4 }}
  ports:
    - name: api
      port: {{ include "gpu-runbooks.port" . }}
      targetPort: api
