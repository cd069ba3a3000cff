# A broker on every node, with its exporter. docs/guides/kubernetes.md is the guide, and
# docs/reference/fleet.md says why each privilege is needed.
apiVersion: v1
kind: Namespace
metadata:
  name: pmubroker
  labels:
    # No lower level admits hostPID or hostPath.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: pmubroker
  namespace: pmubroker
data:
  pmubroker.conf: |
    [broker]
    # Tracepoints would need tracefs and CAP_DAC_READ_SEARCH, and the interval a writable /sys.
    tracepoints = no
    rotation_interval = kernel

    # Each container of each pod. A pod's own cgroup does not match, so nothing is counted twice.
    [lease pods]
    events = {cycles,instructions},cache-misses
    # The systemd driver: Guaranteed pods, and then Burstable and BestEffort ones.
    cgroups = /kubepods.slice/kubepods-pod*.slice/*
    cgroups = /kubepods.slice/kubepods-b*.slice/kubepods-b*-pod*.slice/*
    # The same for the cgroupfs driver.
    cgroups = /kubepods/pod*/*
    cgroups = /kubepods/b*/pod*/*

    [rule exporter]
    users = pmubroker-export
    read_standing = pods

    # A pod may count its own processes, but not crowd out the lease above.
    [rule pods]
    cgroups = /kubepods.slice, /kubepods
    allow = own-tasks
    deny = hold
    max_pinned = 2
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: pmubroker
  namespace: pmubroker
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: pmubroker}
  # Replacing a pod stops its broker, which ends every lease on that node. Two brokers cannot share
  # a node, so there is no surge.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 5%, maxSurge: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: pmubroker}
      annotations: {kubectl.kubernetes.io/default-container: broker}
    spec:
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists}]
      priorityClassName: system-node-critical
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The broker identifies each client and target by its pid on the node.
      hostPID: true
      securityContext:
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: broker
          image: localhost/pmubroker:0.2.0
          # A container has a cgroup namespace of its own, and only a privileged one can opt out.
          command: [nsenter, --cgroup=/proc/1/ns/cgroup, /usr/bin/pmubrokerd, --config, /etc/pmubroker/pmubroker.conf]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            # The runtime's profiles do not let nsenter open a namespace of process 1.
            appArmorProfile: {type: Unconfined}
            seLinuxOptions: {type: spc_t}
            capabilities:
              drop: [ALL]
              # The broker keeps the first two, and drops the others as it starts.
              add: [PERFMON, BPF, SYS_ADMIN, SYS_PTRACE, SETUID, SETGID]
          resources:
            requests: {cpu: 20m, memory: 64Mi}
          startupProbe:
            exec: {command: [pmuctl, status]}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 24
          # The broker replaces a serving process that hangs, and keeps the leases. A kill would end
          # them, so this probe is slow to give up.
          livenessProbe:
            exec: {command: [pmuctl, status]}
            periodSeconds: 60
            timeoutSeconds: 30
            failureThreshold: 3
          volumeMounts:
            - {name: config, mountPath: /etc/pmubroker, readOnly: true}
            - {name: socket, mountPath: /run/pmubroker}
            - {name: history, mountPath: /var/lib/pmubroker}
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}

        - name: exporter
          image: localhost/pmubroker:0.2.0
          command: [pmuctl, export, --listen, "[$(POD_IP)]:9786", --allow, all]
          env: [{name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]
          ports: [{name: pmu-metrics, containerPort: 9786}]
          securityContext:
            runAsUser: 9786
            runAsGroup: 9786
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seLinuxOptions: {type: spc_t}
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          readinessProbe:
            tcpSocket: {port: pmu-metrics}
          # The exporter is silent while it waits for the broker, but the kernel still accepts.
          livenessProbe:
            tcpSocket: {port: pmu-metrics}
            periodSeconds: 60
          volumeMounts:
            - {name: socket, mountPath: /run/pmubroker, readOnly: true}

        # It runs as root, with no capability, because only root may read the runtimes' metadata.
        - name: names
          image: localhost/pmubroker:0.2.0
          command: [pmuctl, names]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seLinuxOptions: {type: spc_t}
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 10m, memory: 16Mi}
          volumeMounts:
            - {name: socket, mountPath: /run/pmubroker, readOnly: true}
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            # The containers' own root file systems are mounted below this one.
            - name: containerd
              mountPath: /run/containerd/io.containerd.runtime.v2.task
              readOnly: true
              recursiveReadOnly: IfPossible
            - name: crio
              mountPath: /run/containers/storage/overlay-containers
              readOnly: true
              recursiveReadOnly: IfPossible
      volumes:
        - {name: config, configMap: {name: pmubroker}}
        - {name: socket, hostPath: {path: /run/pmubroker, type: DirectoryOrCreate}}
        - {name: history, hostPath: {path: /var/lib/pmubroker, type: DirectoryOrCreate}}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        # Neither directory has the socket of a runtime's API.
        - {name: containerd, hostPath: {path: /run/containerd/io.containerd.runtime.v2.task, type: DirectoryOrCreate}}
        - {name: crio, hostPath: {path: /run/containers/storage/overlay-containers, type: DirectoryOrCreate}}
