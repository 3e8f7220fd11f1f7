# Every value of the first chart, some in the looser forms that it took.
image: registry.invalid/runner:1
imagePullPolicy: Always
imagePullSecrets: [login]
gitlabUrl: https://gitlab.invalid
tokenSecret: token
certsSecret: certs
ownValue: 3
config: |
  concurrent = {{ .Values.ownValue }}
  [[runners]]
    url = "{{ .Values.gitlabUrl }}"
    token = "$CI_SERVER_TOKEN"
    executor = "kubernetes"
rbac: {create: true, clusterRole: false, jobNamespaces: [team]}
serviceAccount: {annotations: {eks.amazonaws.com/role-arn: role}}
replicas: "2"
terminationGracePeriodSeconds: "600"
resources: null
podSecurityContext: {fsGroup: 65533}
securityContext: {}
monitoring: {podMonitor: true, rules: true, dashboard: true, labels: {release: kps}}
podLabels: {team: ci}
podAnnotations: {prometheus.io/scrape: "true"}
env: [{name: CI_SERVER_TOKEN, valueFrom: {secretKeyRef: {name: other, key: token}}}]
envFrom: [{secretRef: {name: more}}]
volumes: [{name: tokens, emptyDir: {}}]
volumeMounts: [{name: tokens, mountPath: /tokens}]
nodeSelector: {pool: ci}
tolerations: [{operator: Exists}]
affinity: {nodeAffinity: {}}
priorityClassName: high
