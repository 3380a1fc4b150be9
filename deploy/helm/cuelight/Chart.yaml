apiVersion: v2
name: cuelight
description: A cuelight fleet, with one controller, proxies, and judge workers if there is Kafka.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0" # For preStop's sleep.
