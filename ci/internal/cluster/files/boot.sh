#!/usr/bin/env bash
# The first process of the cluster's network, mount and PID namespaces. When it ends, the kernel ends
# every other one and drops the links and mounts. It runs in the cluster's folder; see cluster.go.
set -euo pipefail
dir=$PWD
hub=10.77.0.1

# Runs a component again whenever it ends, except while hold/NAME exists.
supervise() {
  local name=$1
  shift
  while :; do
    while [[ -e hold/$name ]]; do sleep 0.1; done
    "$@" >>"log/$name" 2>&1 &
    echo $! >"pid/$name"
    wait $! || sleep 0.5
  done
}

control_plane() {
  # Flushing to disk buys a throw-away cluster nothing.
  mount -t tmpfs -o mode=700 tmpfs etcd
  supervise etcd etcd --data-dir etcd &
  supervise apiserver kube-apiserver --etcd-servers http://127.0.0.1:2379 \
    --advertise-address $hub --secure-port 443 --service-cluster-ip-range 10.77.255.0/24 \
    --tls-cert-file cert.pem --tls-private-key-file key.pem --cert-dir apiserver \
    --token-auth-file tokens.csv --authorization-mode RBAC --allow-privileged \
    --service-account-issuer e2e --service-account-key-file key.pem --service-account-signing-key-file key.pem \
    --kubelet-preferred-address-types InternalIP \
    --audit-policy-file audit.yaml --audit-log-path log/audit --audit-log-maxsize 100000 &
  supervise controllers kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 \
    --kube-api-qps 200 --kube-api-burst 400 --flex-volume-plugin-dir "$dir/volume-plugins" \
    --root-ca-file ca.pem --service-account-private-key-file key.pem &
  supervise scheduler kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0 &
}

# Joins node $1, which gets namespaces of its own, to the hub.
plug_in() {
  unshare --net --mount --uts bash "$0" node "$1" &
  until [[ $(readlink "/proc/$!/ns/net") != "$(readlink /proc/self/ns/net)" ]]; do sleep 0.05; done
  ip link add "node$1" type veth peer name eth0 netns $!
  ip link set "node$1" master hub up
  ip route add "10.77.$1.0/24" via "10.77.0.1$1"
}

# The kubelet tunes machine-wide kernel settings at start: it gets copies to write to.
shield_kernel_settings() {
  local key
  for key in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops kernel/keys/root_max{keys,bytes}; do
    [[ -e /proc/sys/$key ]] || continue
    cat "/proc/sys/$key" >"/run/${key//\//_}"
    mount --bind "/run/${key//\//_}" "/proc/sys/$key"
  done
}

node() {
  local n=$1 name=node$1
  echo "$name" >/proc/sys/kernel/hostname
  until ip link show eth0 &>/dev/null; do sleep 0.05; done
  ip link set lo up
  ip addr add "10.77.0.1$n/24" dev eth0
  ip link set eth0 up
  ip route add 10.77.0.0/16 via $hub
  echo 1 >/proc/sys/net/ipv4/ip_forward
  # These hide the sockets and state of any Docker or kubelet that the machine runs itself.
  mount -t tmpfs tmpfs /run
  mount --bind "$name/log" /var/log
  mount --bind "$name/lib" /var/lib
  shield_kernel_settings
  mount --make-rshared /
  supervise "$name-containerd" containerd --config "$name/containerd.toml" &
  supervise "$name-kubelet" kubelet --config "$name/kubelet.yaml" --kubeconfig kubeconfig \
    --node-ip "10.77.0.1$n" --housekeeping-interval 1m &
  wait
}

if [[ $1 == node ]]; then
  node "$2"
  exit
fi

mount --make-rprivate /
mount -t proc proc /proc
ip link set lo up
ip link add hub type bridge
ip link set hub address 02:00:0a:4d:00:01 up
ip addr add $hub/24 dev hub
# There is no kube-proxy: the API server answers at its Service's address by itself.
ip addr add 10.77.255.1/32 dev lo
echo 1 >/proc/sys/net/ipv4/ip_forward
control_plane
for folder in node*; do plug_in "${folder#node}"; done

# Standard input ends with the process that started us, however that one dies.
if [[ $1 == tethered ]]; then read -r || true; else wait; fi
