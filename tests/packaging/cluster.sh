# shellcheck shell=bash
# shellcheck disable=SC2154 # common.sh sets them
# A Kubernetes cluster of one node, for a test that has sourced common.sh and engine.sh.
PATH=$EGRESSGATE_TOOLS/kubernetes/bin:$PATH
export KUBECONFIG=$work/kubeconfig
readonly node=10.99.0.1 pods=10.244.0.0/16 containerd=/run/cri/containerd.sock

start_control_plane() {
    openssl genrsa -out "$work/accounts.key" 2>/dev/null
    echo 'admin-token,admin,admin,system:masters' >"$work/tokens"
    daemon etcd etcd --data-dir "$work/etcd" --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379
    daemon apiserver kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir "$work/apiserver" --advertise-address "$node" \
        --token-auth-file "$work/tokens" --service-cluster-ip-range 10.96.0.0/16 --service-account-issuer https://kubernetes.invalid \
        --service-account-{,signing-}key-file="$work/accounts.key" --kubelet-preferred-address-types InternalIP
    {
        kubectl config set-cluster test --server "https://$node:6443" --insecure-skip-tls-verify
        kubectl config set-credentials admin --token admin-token
        kubectl config set-context test --cluster test --user admin
        kubectl config use-context test
    } >/dev/null
    await kubectl get --raw /readyz
    daemon controllers kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 \
        --controllers deployment,replicaset,job,serviceaccount,endpointslice,garbagecollector
    daemon scheduler kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0
}

start_containerd() {
    mkdir -p "$work/cni"
    cat >"$work/cni/10-bridge.conflist" <<JSON
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isDefaultGateway": true,
  "ipam": {"type": "host-local", "subnet": "$pods"}}]}
JSON
    cat >"$work/containerd.toml" <<TOML
version = 2
root = "/run/cri/root"
state = "/run/cri/state"
grpc.address = "$containerd"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
cni = { bin_dir = "$EGRESSGATE_TOOLS/docker/usr/lib/cni", conf_dir = "$work/cni" }
TOML
    daemon containerd containerd --config "$work/containerd.toml"
    await ctr --address "$containerd" version
}

start_node() {
    cat >"$work/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://$containerd
authentication: { anonymous: { enabled: true }, webhook: { enabled: false } }
authorization: { mode: AlwaysAllow }
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
evictionHard: { memory.available: 0% }
imageGCHighThresholdPercent: 100
localStorageCapacityIsolation: false
syncFrequency: 2s
YAML
    daemon kubelet kubelet --config "$work/kubelet.yaml" --kubeconfig "$KUBECONFIG" --root-dir /run/kubelet --node-ip "$node" \
        --oom-score-adj "$(cat /proc/self/oom_score_adj)"
    daemon kube-proxy kube-proxy --kubeconfig "$KUBECONFIG" --cluster-cidr "$pods" --masquerade-all --conntrack-max-per-core 0 \
        --oom-score-adj "$(cat /proc/self/oom_score_adj)"
    await kubectl wait --for condition=Ready node/test
    kubectl taint node test node.kubernetes.io/not-ready- >/dev/null
    await kubectl get serviceaccount default
}

# start_cluster IMAGE...: these images of Docker's become the node's.
start_cluster() {
    ip link add node0 type veth peer name node1
    ip address add "$node/24" dev node0
    ip link set node0 up
    ip link set node1 up
    start_control_plane
    start_containerd
    docker commit --change 'ENTRYPOINT ["sleep", "infinity"]' bare localhost/pause:1 >/dev/null
    docker save localhost/pause:1 "$@" | ctr --address "$containerd" --namespace k8s.io images import - >/dev/null
    start_node
}
