version: 1
inventory:
- hosts
ansible_config: site.cfg
vault_password_file: vault-password
group: accelerated
state_dir: state
database_url: postgresql://runner@db.example.org/runbooks
mode: approve
modes:
- mode: observe
  groups:
  - r1
  runbooks:
  - power_cycle
needs_approval:
- rma
approval_expiry: 7200
fleet:
  in_repair:
  - '4'
  - 3%
  out_of_service:
  - '5'
  - 20%
  breaker:
  - '6'
  - 4%
  breaker_window: 604
  investigations: 6
rack:
  in_repair:
  - '7'
  - 3%
  out_of_service:
  - '8'
  - 20%
  breaker:
  - '9'
  - 4%
  breaker_window: 607
node_labels:
- host
playbook_timeout: 5400
service:
  host: ::1
  port: 9481
  tls_certificate: tls.pem
  tls_key: tls.key
  token_file: token
  approvers:
    oncall: oncall-token
  workers: 3
  drain_wait: 21
  stop_grace: 61
  takeover_after: 31
  repeat_quiet: 1800
  review_every: 901
  inventory_refresh: 301
  keep_artifacts_days: 14
notifications:
  page:
  - jsons://page.example.org
  notify:
  - jsons://notify.example.org
  digest:
  - jsons://digest.example.org
  digest_at: 07:30:00
  service_url: https://head.example.org:9481
alertmanager:
  url: https://alertmanager.example.org
  token_file: alertmanager-token
  username: null
  password_file: null
  ca_file: alertmanager-ca.pem
  labels:
  - alertmanager_node
prometheus:
  url: https://prometheus.example.org
  token_file: null
  username: runner
  password_file: prometheus-password
  ca_file: prometheus-ca.pem
  labels:
  - prometheus_node
  window: 7200
  timeout: 5
  nccl_time: nccl_seconds{job=~"$job"}
  data_load_time: load_seconds{node=~"$nodes"}
awx:
  url: https://awx.example.org
  token_file: awx-token
  ca_file: awx-ca.pem
  api_path: /api/controller/v2/
  organization: Fleet
  template_prefix: 'gpu '
  poll_interval: 3.0
  request_timeout: 32.0
  launch_wait: 33.0
  event_wait: 34.0
report:
  price: 2.5
  currency: EUR
  nodes: 512
  gpus_per_node: 4
  blast_gpus: 256
  time_zone: Europe/Berlin
  office_hours: 08:00-18:00
  office_days:
  - mon
  - sat
  recurrence_window: 259200
  job_gpus: 1024
  failure_rate: 6.5
  restart_time: 300.0
  checkpoint_interval: 1800.0
  checkpoint_write_time: 10.0
  flops_per_token: 420000000000.0
  tokens_per_second: 1000000.0
  peak_flops: 989000000000000.0
