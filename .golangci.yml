version: "2"

run:
  timeout: 20m
  build-tags: [karpenter]

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - gocognit
    - intrange
    - makezero
    - misspell
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      rules:
        job-knows-no-kubernetes:
          files: ["**/internal/job/*.go"]
          deny:
            - pkg: k8s.io
              desc: the job reaches the cluster only through the interfaces in ports.go
            - pkg: github.com/gitlabrunner/gitlab-runner/executors
              desc: the job reaches the cluster only through the interfaces in ports.go
            - pkg: github.com/gitlabrunner/gitlab-runner/internal/kube
              desc: the job reaches the cluster only through the interfaces in ports.go
        light-binary:
          deny:
            - pkg: k8s.io/client-go/kubernetes$
              desc: the whole clientset doubles the binary; use the typed client of one API group
            - pkg: k8s.io/client-go/kubernetes/fake
              desc: test against the real cluster, or a narrow interface
            - pkg: k8s.io/client-go/informers
              desc: it links every API group; build the one informer with tools/cache
    gocognit:
      min-complexity: 30
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,testing.TB"}]
        - name: context-keys-type
        - name: dot-imports
        - name: error-naming
        - name: error-return
        - name: errorf
        - name: exported
          arguments: [disableStutteringCheck, disableChecksOnConstants]
        - name: indent-error-flow
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: unreachable-code
        - name: var-declaration
    staticcheck:
      # ST1005: messages for a job's log are sentences. ST1000, ST102x: revive checks comments.
      checks: [all, -ST1000, -ST1005, -ST1020, -ST1021, -ST1022, -QF1001, -QF1008]
  exclusions:
    presets: [std-error-handling]
    rules:
      - path: _test\.go
        linters: [bodyclose, gocognit]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/gitlabrunner/gitlab-runner]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
