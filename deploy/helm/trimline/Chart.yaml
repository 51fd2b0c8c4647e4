apiVersion: v2
name: trimline
description: A proxy that shrinks LLM request histories by each team's policy
version: 0.1.0
appVersion: 0.1.0
