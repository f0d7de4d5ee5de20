apiVersion: v2
name: agenthub
description: Mention a coding agent on your own machine from any comment thread
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
keywords: [agents, webhooks, middleware]
annotations:
  licenses: Apache-2.0
