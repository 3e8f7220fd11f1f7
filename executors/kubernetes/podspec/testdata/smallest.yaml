BearerToken: ""
Budget: null
Checks: null
HealthPorts: {}
HonorsEntrypoint: false
Layout:
  private: /logs-42-7
  shared: /scripts-42-7
NamespaceLabels: null
Notes: null
OwnNamespace: false
Pod:
  apiVersion: v1
  kind: Pod
  metadata:
    annotations:
      job.runner.gitlab.com/before_sha: def
      job.runner.gitlab.com/id: "7"
      job.runner.gitlab.com/name: unit tests
      job.runner.gitlab.com/ref: main
      job.runner.gitlab.com/sha: abc
      job.runner.gitlab.com/timeout: 1h0m0s
      job.runner.gitlab.com/url: https://gitlab.example.com/group/project/-/jobs/7
      kubectl.kubernetes.io/default-container: build
      project.runner.gitlab.com/id: "42"
    labels:
      job.runner.gitlab.com/id: "7"
      job.runner.gitlab.com/pod: runner-short-tok-project-42-concurrent-3
      job.runner.gitlab.com/pod-name: runner-short-tok-project-42-concurrent-3-abcd1234
      manager.runner.gitlab.com/id-short: short-tok
      manager.runner.gitlab.com/name: my_runner
      pod: runner-short-tok-project-42-concurrent-3
      project.runner.gitlab.com/id: "42"
      project.runner.gitlab.com/name: project
      project.runner.gitlab.com/namespace: group_sub
      project.runner.gitlab.com/namespace-id: ""
      project.runner.gitlab.com/root-namespace: ""
      project.runner.gitlab.com/root-namespace-id: "9"
    name: runner-short-tok-project-42-concurrent-3-abcd1234
    namespace: default
  spec:
    activeDeadlineSeconds: 4200
    containers:
    - image: registry.gitlab.com/gitlab-org/gitlab-runner/gitlab-runner-helper:x86_64-v19.3.0
      name: helper
      resources: {}
      securityContext:
        capabilities:
          drop:
          - NET_RAW
      volumeMounts:
      - mountPath: /scripts-42-7
        name: scripts
      - mountPath: /logs-42-7
        name: logs
      - mountPath: /builds
        name: repo
    - env:
      - name: CI_PROJECT_DIR
        value: /builds/group/project
      - name: RUNNER_TEMP_PROJECT_DIR
        value: /builds/group/project.tmp
      image: alpine:3
      name: build
      resources: {}
      securityContext:
        capabilities:
          drop:
          - NET_RAW
      terminationMessagePath: /dev/.unused-termination-log
      volumeMounts:
      - mountPath: /scripts-42-7
        name: scripts
      - mountPath: /builds
        name: repo
    dnsPolicy: ClusterFirst
    restartPolicy: Never
    volumes:
    - emptyDir: {}
      name: repo
    - emptyDir: {}
      name: scripts
    - emptyDir: {}
      name: logs
  status: {}
PullPolicies: {}
RunningAnnotations: null
Secret: null
ServiceContainers: null
Services: null
Warnings: null
