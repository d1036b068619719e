---
# docs/service.md#helm has an example. No value here is a secret: the chart refers to Secrets that you create.

image:
  # Build it from the Containerfile, and push it to your registry.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The Secret whose keys become the files in /etc/gpu-runbooks/secrets. It needs the key `token`, the sender's token.
secretName: gpu-runbooks
# Names. Each approver's token is the Secret's key `approver-NAME`.
approvers: []

# The runner's settings (docs/settings.md#the-runners-file).
# The chart sets inventory, state_dir, database_url_file, service.token_file and service.approvers.
settings: {}
# The text of an Ansible inventory in YAML. It is text because Helm drops empty values, such as a host with no variables.
inventory: ""
# An inventory plugin may need another ending, such as aws_ec2.yml. Its collection must be in the image.
inventoryFile: inventory.yml
# The nodes' SSH host keys, as in a known_hosts file.
knownHosts: ""

# More than one needs `database` and the access mode ReadWriteMany.
replicas: 1
# PostgreSQL in place of SQLite: a Secret's key that holds postgresql://USER:PASSWORD@HOST/NAME.
database:
  secretName: ""
  key: url
# The volume for the RMA cases and SQLite. `helm uninstall` keeps it, since it holds the pauses and open breakers.
persistence:
  existingClaim: ""
  # The cluster's default if null.
  storageClass: null
  accessMode: ReadWriteOnce
  size: 10Gi

# Runs the pods without the service, so that `kubectl exec` works when the service cannot start. Nothing is repaired.
maintenance: false

rbac:
  # The rights to cordon nodes and evict pods. Turn it off if the GPU nodes are not in this cluster.
  create: true
  # For replace_node under Karpenter, which ends a machine when its node is deleted.
  deleteNodes: false
  # For the investigation of a failed job, which reads its pods' logs.
  readLogs: true

monitoring:
  # A PrometheusRule and a ServiceMonitor. They need the Prometheus Operator's resource definitions.
  prometheusOperator: true
  # Labels that your Prometheus selects both by, such as `release: kube-prometheus-stack`.
  labels: {}
  # The ServiceMonitor's tlsConfig, if the settings have service.tls_key.
  tlsConfig: {}
  # Where you publish the manual. Each alert's runbook_url begins with it.
  manualUrl: docs
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboards: true
  dashboardLabels:
    grafana_dashboard: "1"

resources:
  requests: { cpu: 250m, memory: 1Gi }
# Keeps the service off GPU nodes, where a reboot's drain would evict it or wait for it.
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - { key: nvidia.com/gpu.present, operator: NotIn, values: ["true"] }
nodeSelector: {}
tolerations: []
priorityClassName: ""

# For hooks, group_vars or certificates.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
