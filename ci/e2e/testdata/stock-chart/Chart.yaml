apiVersion: v2
name: gitlab-runner
description: Asks of an image what upstream's chart 0.86 asks, and reads the values of it that the test sets
version: 0.0.0
