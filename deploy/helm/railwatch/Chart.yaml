apiVersion: v2
name: railwatch
description: GPU, NVLink, InfiniBand and NUMA telemetry, joined in one live link graph
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.27.0-0"
