BearerToken: ""
Budget:
  apiVersion: policy/v1
  kind: PodDisruptionBudget
  metadata:
    labels:
      job.runner.gitlab.com/id: "7"
      job.runner.gitlab.com/pod: runner-short-tok-project-42-concurrent-3
      job.runner.gitlab.com/pod-name: runner-short-tok-project-42-concurrent-3-abcd1234
      manager.runner.gitlab.com/id-short: short-tok
      manager.runner.gitlab.com/name: my_runner
      path: group_project
      pod: runner-short-tok-project-42-concurrent-3
      project.runner.gitlab.com/id: "42"
      project.runner.gitlab.com/name: project
      project.runner.gitlab.com/namespace: group_sub
      project.runner.gitlab.com/namespace-id: ""
      project.runner.gitlab.com/root-namespace: ""
      project.runner.gitlab.com/root-namespace-id: "9"
    name: runner-short-tok-project-42-concurrent-3-abcd1234-pdb
    namespace: ci
  spec:
    minAvailable: 1
    selector:
      matchLabels:
        job.runner.gitlab.com/pod-name: runner-short-tok-project-42-concurrent-3-abcd1234
  status:
    currentHealthy: 0
    desiredHealthy: 0
    disruptionsAllowed: 0
    expectedPods: 0
Checks:
- AllAddresses: false
  AnyOf:
  - 5432
  Container: svc-0
  Required: true
HealthPorts:
  svc-0: 5432
HonorsEntrypoint: false
Layout:
  private: /tmp/logs-42-7
  shared: /var/tmp/scripts-42-7
NamespaceLabels: null
Notes: null
OwnNamespace: false
Pod:
  apiVersion: v1
  kind: Pod
  metadata:
    annotations:
      example.com/path: group/project
      job.runner.gitlab.com/before_sha: def
      job.runner.gitlab.com/id: "7"
      job.runner.gitlab.com/name: kept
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
      path: group_project
      pod: runner-short-tok-project-42-concurrent-3
      project.runner.gitlab.com/id: "42"
      project.runner.gitlab.com/name: project
      project.runner.gitlab.com/namespace: group_sub
      project.runner.gitlab.com/namespace-id: ""
      project.runner.gitlab.com/root-namespace: ""
      project.runner.gitlab.com/root-namespace-id: "9"
    name: runner-short-tok-project-42-concurrent-3-abcd1234
    namespace: ci
  spec:
    activeDeadlineSeconds: 4200
    affinity:
      nodeAffinity:
        preferredDuringSchedulingIgnoredDuringExecution:
        - preference:
            matchExpressions:
            - key: spot
              operator: Exists
          weight: 5
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms:
          - matchExpressions:
            - key: zone
              operator: In
              values:
              - a
            matchFields:
            - key: metadata.name
              operator: NotIn
              values:
              - n1
      podAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
        - labelSelector:
            matchLabels:
              app: cache
          matchLabelKeys:
          - path
          namespaces:
          - cache
          topologyKey: zone
      podAntiAffinity:
        preferredDuringSchedulingIgnoredDuringExecution:
        - podAffinityTerm:
            labelSelector:
              matchExpressions:
              - key: pod
                operator: Exists
            mismatchLabelKeys:
            - path
            namespaceSelector: {}
            topologyKey: kubernetes.io/hostname
          weight: 7
    automountServiceAccountToken: false
    containers:
    - image: registry.gitlab.com/gitlab-org/gitlab-runner/gitlab-runner-helper:ubuntu-arm64-v19.3.0
      imagePullPolicy: Always
      lifecycle:
        postStart:
          exec:
            command:
            - touch
            - /tmp/up
        preStop:
          httpGet:
            host: localhost
            httpHeaders:
            - name: A
              value: b
            path: /stop
            port: 80
            scheme: HTTP
      name: helper
      resources:
        limits:
          memory: 256Mi
        requests:
          cpu: 100m
      securityContext:
        allowPrivilegeEscalation: false
        capabilities:
          drop:
          - CHOWN
          - NET_RAW
        privileged: false
        runAsUser: 1002
        seccompProfile:
          localhostProfile: helper.json
          type: Localhost
      volumeMounts:
      - mountPath: /var/tmp/scripts-42-7
        name: scripts
      - mountPath: /tmp/logs-42-7
        name: logs
      - mountPath: /opt/tools
        mountPropagation: HostToContainer
        name: tools
        readOnly: true
      - mountPath: /ca
        name: ca-example-com
      - mountPath: /cache
        name: cache-42
        subPath: group/project
      - mountPath: /shared
        name: cache-42
        readOnly: true
      - mountPath: /scripts
        name: scripts-2
      - mountPath: /work/
        name: repo
      - mountPath: /vault
        name: vault
        readOnly: true
      - mountPath: /data
        name: data
    - env:
      - name: FROM_CONFIG
        value: "yes"
      - name: CI_PROJECT_DIR
        value: /work/group/project
      - name: GO
        value: "1.26"
      - name: PRICE
        value: $$5
      - name: RUNNER_TEMP_PROJECT_DIR
        value: /work/group/project.tmp
      image: golang:1.26
      imagePullPolicy: Always
      lifecycle:
        postStart:
          exec:
            command:
            - touch
            - /tmp/up
        preStop:
          httpGet:
            host: localhost
            httpHeaders:
            - name: A
              value: b
            path: /stop
            port: 80
            scheme: HTTP
      name: build
      ports:
      - containerPort: 8080
      resources:
        limits:
          cpu: "2"
          ephemeral-storage: 4Gi
          memory: 2Gi
        requests:
          cpu: "1"
          ephemeral-storage: 3Gi
          memory: 1Gi
      securityContext:
        allowPrivilegeEscalation: false
        capabilities:
          add:
          - SYS_TIME
          drop:
          - ALL
        privileged: false
        procMount: Unmasked
        readOnlyRootFilesystem: true
        runAsGroup: 1001
        runAsUser: 1000
      terminationMessagePath: /dev/.unused-termination-log
      volumeMounts:
      - mountPath: /var/tmp/scripts-42-7
        name: scripts
      - mountPath: /opt/tools
        mountPropagation: HostToContainer
        name: tools
        readOnly: true
      - mountPath: /ca
        name: ca-example-com
      - mountPath: /cache
        name: cache-42
        subPath: group/project
      - mountPath: /shared
        name: cache-42
        readOnly: true
      - mountPath: /scripts
        name: scripts-2
      - mountPath: /work/
        name: repo
      - mountPath: /vault
        name: vault
        readOnly: true
      - mountPath: /data
        name: data
    - args:
      - --port=$(PORT)
      env:
      - name: FROM_CONFIG
        value: "yes"
      - name: CI_PROJECT_DIR
        value: /work/group/project
      - name: GO
        value: "1.26"
      - name: PRICE
        value: $$5
      - name: DB_URL
        valueFrom:
          secretKeyRef:
            key: env.DB_URL
            name: runner-short-tok-project-42-concurrent-3-abcd1234-credentials
      - name: RUNNER_TEMP_PROJECT_DIR
        value: /work/group/project.tmp
      - name: PORT
        value: "3128"
      image: registry.example.com:5000/tools/proxy:2
      imagePullPolicy: Always
      lifecycle:
        postStart:
          exec:
            command:
            - touch
            - /tmp/up
        preStop:
          httpGet:
            host: localhost
            httpHeaders:
            - name: A
              value: b
            path: /stop
            port: 80
            scheme: HTTP
      name: proxy
      resources:
        limits:
          memory: 512Mi
        requests:
          cpu: 200m
      securityContext:
        allowPrivilegeEscalation: true
        appArmorProfile:
          type: Unconfined
        capabilities:
          add:
          - SYS_TIME
          drop:
          - CHOWN
          - NET_RAW
        privileged: true
        runAsNonRoot: false
        runAsUser: 1000
        seLinuxOptions:
          type: spc_t
      stdin: true
      terminationMessagePath: /dev/.unused-termination-log
      volumeMounts:
      - mountPath: /opt/tools
        mountPropagation: HostToContainer
        name: tools
        readOnly: true
      - mountPath: /ca
        name: ca-example-com
      - mountPath: /cache
        name: cache-42
        subPath: group/project
      - mountPath: /shared
        name: cache-42
        readOnly: true
      - mountPath: /scripts
        name: scripts-2
      - mountPath: /work/
        name: repo
      - mountPath: /vault
        name: vault
        readOnly: true
      - mountPath: /data
        name: data
    - command:
      - start
      env:
      - name: FROM_CONFIG
        value: "yes"
      - name: CI_PROJECT_DIR
        value: /work/group/project
      - name: GO
        value: "1.26"
      - name: PRICE
        value: $$5
      - name: DB_URL
        valueFrom:
          secretKeyRef:
            key: env.DB_URL
            name: runner-short-tok-project-42-concurrent-3-abcd1234-credentials
      - name: RUNNER_TEMP_PROJECT_DIR
        value: /work/group/project.tmp
      - name: HEALTHCHECK_TCP_PORT
        value: "5432"
      image: postgres:17
      imagePullPolicy: Always
      lifecycle:
        postStart:
          exec:
            command:
            - touch
            - /tmp/up
        preStop:
          httpGet:
            host: localhost
            httpHeaders:
            - name: A
              value: b
            path: /stop
            port: 80
            scheme: HTTP
      name: svc-0
      resources:
        limits:
          memory: 512Mi
        requests:
          cpu: 200m
      securityContext:
        allowPrivilegeEscalation: true
        appArmorProfile:
          type: Unconfined
        capabilities:
          add:
          - SYS_TIME
          drop:
          - CHOWN
          - NET_RAW
        privileged: true
        runAsNonRoot: false
        runAsUser: 1000
        seLinuxOptions:
          type: spc_t
      stdin: true
      terminationMessagePath: /dev/.unused-termination-log
      volumeMounts:
      - mountPath: /opt/tools
        mountPropagation: HostToContainer
        name: tools
        readOnly: true
      - mountPath: /ca
        name: ca-example-com
      - mountPath: /cache
        name: cache-42
        subPath: group/project
      - mountPath: /shared
        name: cache-42
        readOnly: true
      - mountPath: /scripts
        name: scripts-2
      - mountPath: /work/
        name: repo
      - mountPath: /vault
        name: vault
        readOnly: true
      - mountPath: /data
        name: data
    dnsConfig:
      nameservers:
      - 192.0.2.53
      options:
      - name: ndots
        value: "2"
      - name: rotate
      searches:
      - example.com
    dnsPolicy: None
    hostAliases:
    - hostnames:
      - registry.example.com-tools-proxy
      - proxy
      - postgres
      ip: 127.0.0.1
    - hostnames:
      - git.example.com
      ip: 192.0.2.1
    imagePullSecrets:
    - name: mirror
    - name: runner-short-tok-project-42-concurrent-3-abcd1234-credentials
    nodeSelector:
      empty: ""
      kubernetes.io/arch: arm64
    priorityClassName: jobs
    resources:
      limits:
        memory: 8Gi
      requests:
        cpu: "3"
    restartPolicy: Never
    runtimeClassName: gvisor
    schedulerName: packer
    securityContext:
      appArmorProfile:
        localhostProfile: ci
        type: Localhost
      fsGroup: 2000
      runAsNonRoot: true
      runAsUser: 1000
      seLinuxOptions:
        type: ci_t
      seccompProfile:
        type: RuntimeDefault
      supplementalGroups:
      - 3000
    serviceAccountName: builder
    terminationGracePeriodSeconds: 45
    tolerations:
    - effect: NoSchedule
      key: pool
      operator: Equal
      value: ci
    - key: spot
      operator: Exists
    volumes:
    - hostPath:
        path: /opt/tools
      name: tools
    - name: ca-example-com
      secret:
        items:
        - key: a
          path: "1"
        - key: b
          path: "2"
        secretName: ca.example.com
    - name: cache-42
      persistentVolumeClaim:
        claimName: cache-42
    - configMap:
        name: scripts
      name: scripts-2
    - emptyDir:
        medium: Memory
        sizeLimit: 1Gi
      name: repo
    - csi:
        driver: csi.example.com
        fsType: ext4
        readOnly: true
        volumeAttributes:
          role: ci
      name: vault
    - name: data
      nfs:
        path: /export
        server: nfs.example.com
    - emptyDir: {}
      name: scripts
    - emptyDir: {}
      name: logs
  status: {}
PullPolicies:
  build:
  - Always
  - IfNotPresent
  helper:
  - Always
  - IfNotPresent
  proxy:
  - Always
  - IfNotPresent
  svc-0:
  - Always
  - IfNotPresent
RunningAnnotations: null
Secret:
  apiVersion: v1
  data:
    .dockercfg: eyJyZWdpc3RyeS5leGFtcGxlLmNvbSI6eyJ1c2VybmFtZSI6InUiLCJwYXNzd29yZCI6InAifX0=
    env.DB_URL: cG9zdGdyZXM6Ly9jaTpodW50ZXIyaHVudGVyMkBkYg==
  kind: Secret
  metadata:
    labels:
      job.runner.gitlab.com/id: "7"
      job.runner.gitlab.com/pod: runner-short-tok-project-42-concurrent-3
      job.runner.gitlab.com/pod-name: runner-short-tok-project-42-concurrent-3-abcd1234
      manager.runner.gitlab.com/id-short: short-tok
      manager.runner.gitlab.com/name: my_runner
      path: group_project
      pod: runner-short-tok-project-42-concurrent-3
      project.runner.gitlab.com/id: "42"
      project.runner.gitlab.com/name: project
      project.runner.gitlab.com/namespace: group_sub
      project.runner.gitlab.com/namespace-id: ""
      project.runner.gitlab.com/root-namespace: ""
      project.runner.gitlab.com/root-namespace-id: "9"
    name: runner-short-tok-project-42-concurrent-3-abcd1234-credentials
    namespace: ci
  type: kubernetes.io/dockercfg
ServiceContainers:
- proxy
- svc-0
Services:
- apiVersion: v1
  kind: Service
  metadata:
    labels:
      job.runner.gitlab.com/id: "7"
      job.runner.gitlab.com/pod: runner-short-tok-project-42-concurrent-3
      job.runner.gitlab.com/pod-name: runner-short-tok-project-42-concurrent-3-abcd1234
      manager.runner.gitlab.com/id-short: short-tok
      manager.runner.gitlab.com/name: my_runner
      path: group_project
      pod: runner-short-tok-project-42-concurrent-3
      project.runner.gitlab.com/id: "42"
      project.runner.gitlab.com/name: project
      project.runner.gitlab.com/namespace: group_sub
      project.runner.gitlab.com/namespace-id: ""
      project.runner.gitlab.com/root-namespace: ""
      project.runner.gitlab.com/root-namespace-id: "9"
    name: build-abcd1234
    namespace: ci
  spec:
    ports:
    - name: build-8080
      port: 8080
      targetPort: 8080
    selector:
      job.runner.gitlab.com/pod-name: runner-short-tok-project-42-concurrent-3-abcd1234
    type: ClusterIP
  status:
    loadBalancer: {}
Warnings: null
