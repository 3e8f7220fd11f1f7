apiVersion: v2
name: gitlab-runner
description: Runs GitLab CI jobs in Kubernetes pods, with warm capacity
version: 0.2.0
