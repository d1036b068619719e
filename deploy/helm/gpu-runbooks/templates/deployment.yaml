{{- $name := include "gpu-runbooks.name" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "gpu-runbooks.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  # Replicas must have the same release and settings. Alertmanager sends again what it could not deliver meanwhile.
  strategy:
    type: Recreate
  selector:
    matchLabels: {{- include "gpu-runbooks.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "gpu-runbooks.labels" . | nindent 8 }}
      annotations:
        # The service reads its settings only at start.
        checksum/config: {{ include (print .Template.BasePath "/configmap.yaml") . | sha256sum }}
    spec:
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: {{ .Values.rbac.create }}
      enableServiceLinks: false
      # A playbook that is acting on a node gets stop_grace seconds to finish.
      terminationGracePeriodSeconds: {{ dig "service" "stop_grace" 60 .Values.settings | int | add 30 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: service
          image: {{ printf "%s:%s" (required "image.repository: build the Containerfile, and name the image here" .Values.image.repository) (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          {{- with .Values.extraEnv }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - name: api
              containerPort: {{ include "gpu-runbooks.port" . }}
          {{- if .Values.maintenance }}
          command: [tini, --, sleep, infinity]
          {{- else }}
          startupProbe:
            tcpSocket:
              port: api
            periodSeconds: 5
            failureThreshold: 60
          # Not /healthz, which fails while the database is down: a restart then would only interrupt a repair.
          livenessProbe:
            tcpSocket:
              port: api
            timeoutSeconds: 5
            failureThreshold: 6
          {{- end }}
          readinessProbe:
            httpGet:
              path: /healthz
              port: api
              scheme: {{ include "gpu-runbooks.scheme" . | upper }}
            timeoutSeconds: 10
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          resources: {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - { name: config, mountPath: /etc/gpu-runbooks, readOnly: true }
            - { name: config, mountPath: /etc/ssh/ssh_known_hosts, subPath: known_hosts, readOnly: true }
            - { name: secrets, mountPath: /etc/gpu-runbooks/secrets, readOnly: true }
            {{- if .Values.database.secretName }}
            - { name: database, mountPath: /etc/gpu-runbooks/database, readOnly: true }
            {{- end }}
            - { name: home, mountPath: /var/lib/gpu-runbooks }
            - { name: state, mountPath: /var/lib/gpu-runbooks/state }
            - { name: tmp, mountPath: /tmp }
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ $name }}
        - name: secrets
          secret:
            secretName: {{ .Values.secretName | quote }}
            # 0440. ssh accepts a key that its group can read, since root owns the file.
            defaultMode: 288
        {{- with .Values.database.secretName }}
        - name: database
          secret:
            secretName: {{ . | quote }}
            defaultMode: 288
        {{- end }}
        - name: state
          persistentVolumeClaim:
            claimName: {{ .Values.persistence.existingClaim | default $name | quote }}
        # Each replica has its own home, where Ansible keeps SSH's control sockets.
        - name: home
          emptyDir: {}
        - name: tmp
          emptyDir: {}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "gpu-runbooks.selector" . | nindent 14 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ . | quote }}
        {{- end }}
      {{- end }}
      {{- range $field, $value := pick .Values "affinity" "nodeSelector" "tolerations" "priorityClassName" }}
      {{- with $value }}
      {{ $field }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- include "gpu-runbooks.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "gpu-runbooks.selector" . | nindent 6 }}
{{- end }}
