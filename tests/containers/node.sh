#!/bin/bash
# SPDX-License-Identifier: MIT
# What the tests share. They run in a scratch root or a guest, from a copy of the source tree.
if [ "$PWD" != /src ] && [ "$PWD" != /job ]; then
    echo "$0 changes the system that it runs in; use: make check-containers" >&2
    exit 1
fi
# shellcheck source=packaging/check.sh
. packaging/check.sh
logs=/var/log/tests
mkdir -p $logs
trap '[ $? = 0 ] || tail -n 6 $logs/* /var/log/pods/pmubroker*/*/*.log 2>/dev/null | cut -c1-400' EXIT

# start PROGRAM ARGUMENT...
start() {
    "$@" >"$logs/$1" 2>&1 &
}

fails() {
    ! "$@"
}

# Puts the image's programs into this root, with the libraries that it lacks.
install_image() {
    local archive=build/pmubroker-image.tar
    tar -xOf $archive "$(tar -xOf $archive manifest.json | jq -r '.[0].Layers[0]')" |
        tar -C / --skip-old-files --keep-directory-symlink -xf -
}

# Runs a command until it succeeds, for up to 100 seconds. Only the last try prints.
eventually() {
    local deadline=$((SECONDS + 100))
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || { "$@"; return; }
        sleep "${PAUSE:-1}"
    done
}

# image_of NAME:TAG ENTRYPOINT FILE...: prints an archive of an image with those files in /bin.
image_of() (
    cd "$(mktemp -d)" || exit
    mkdir bin
    cp "${@:3}" bin/
    tar -cf layer.tar bin
    jq -n --arg layer "sha256:$(sha256sum <layer.tar | cut -d' ' -f1)" --arg entry "$2" \
        --arg arch "$(dpkg --print-architecture)" '{architecture: $arch, os: "linux",
        config: {Entrypoint: ($entry | split(" ")), Env: ["PATH=/bin"]},
        rootfs: {type: "layers", diff_ids: [$layer]}}' >config.json
    jq -n --arg name "$1" '[{Config: "config.json", RepoTags: [$name], Layers: ["layer.tar"]}]' \
        >manifest.json
    tar -cf - manifest.json config.json layer.tar
)

# start_containerd true|false FILE...: with systemd's cgroup driver or without. The image
# localhost/tools:1 has busybox and the files, and is also the pods' sandbox.
start_containerd() {
    mkdir -p /etc/containerd /etc/cni/net.d
    cat >/etc/containerd/config.toml <<TOML
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/tools:1"
restrict_oom_score_adj = true
cni.bin_dir = "/usr/lib/cni"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options.SystemdCgroup = $1
TOML
    cat >/etc/cni/net.d/pods.conflist <<JSON
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "pods",
 "isGateway": true, "ipam": {"type": "host-local", "subnet": "10.88.0.0/24"}}]}
JSON
    start containerd
    eventually test -S /run/containerd/containerd.sock
    image_of localhost/tools:1 'busybox sleep 1000000' /bin/busybox "${@:2}" |
        ctr --namespace k8s.io images import - >/dev/null
}

# start_kubelet DRIVER ARGUMENT...
start_kubelet() {
    mkdir -p /etc/kubernetes/pods
    cat >/etc/kubernetes/kubelet.yaml <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: $1
staticPodPath: /etc/kubernetes/pods
address: 127.0.0.1
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
failSwapOn: false
oomScoreAdj: 0
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
evictionHard: {memory.available: 1Mi}
imageGCHighThresholdPercent: 100
syncFrequency: ${SYNC:-1m}
YAML
    start kubelet --config /etc/kubernetes/kubelet.yaml "${@:2}"
}

# pod NAME QOS COMMAND...: prints a pod of that class, with a container "main".
pod() {
    jq -n --arg name "$1" --arg qos "$2" '{apiVersion: "v1", kind: "Pod",
        metadata: {name: $name, namespace: "default"},
        spec: {restartPolicy: "Never", terminationGracePeriodSeconds: 0,
            containers: [{name: "main", image: "localhost/tools:1", command: $ARGS.positional,
                resources: {Guaranteed: {limits: {cpu: "500m", memory: "64Mi"}},
                    Burstable: {requests: {cpu: "10m"}}, BestEffort: {}}[$qos]}]}}' --args -- "${@:3}"
}

# Prints the values that Prometheus gives for a query, and fails if there are none. jq would
# take long to start in the guest.
ask() {
    curl -sS --data-urlencode "query=$1" http://127.0.0.1:9090/api/v1/query |
        grep -oP '"value":\[[^,]*,"\K[^"]*'
}

has_data() {
    ask "$1" >/dev/null
}

# guide HEADING [LANGUAGE]: prints the code under that heading of the guide.
guide() {
    awk -v heading="## $1" -v fence="\`\`\`${2:-sh}" '/^## / { within = $0 == heading }
        /^```/ { is_code = $0 == fence; next } within && is_code { print; found = 1 }
        END { exit !found }' docs/guides/kubernetes.md
}
