apiVersion: v2
name: trimline
description: A proxy that shrinks LLM request histories by each team's policy
version: 0.3.0
appVersion: 0.3.0
