apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://{{.Dir}}/containerd.sock
volumePluginDir: "{{.Dir}}/volume-plugins"
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
# The nodes share one machine, so neither may manage its cgroup tree. This holds on cgroup v1 and v2.
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
# Without QoS cgroups, this feature can panic when a pod is preempted.
featureGates: {InPlacePodVerticalScaling: false}
failSwapOn: false
makeIPTablesUtilChains: false
resolvConf: ""
oomScoreAdj: 0
maxPods: 250
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 1Mi, nodefs.available: 1Mi, imagefs.available: 1Mi}
systemReserved: {memory: "{{.ReservedMemory}}"}
