---
apiVersion: v2
name: gpu-runbooks
description: The service that repairs failed GPUs, with its alert rules and dashboards
type: application
version: 0.1.0
appVersion: 0.1.0
