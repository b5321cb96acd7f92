# As many fields as fit in one cluster. fields.rs checks the effect of each.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
name: e2e-fields
featureGates:
  MutatingAdmissionPolicy: true
runtimeConfig:
  admissionregistration.k8s.io/v1beta1: true
networking:
  ipFamily: dual
  apiServerAddress: 127.0.0.2
  apiServerPort: 16443
  podSubnet: 10.120.0.0/16,fd00:120::/56
  serviceSubnet: 10.121.0.0/24,fd00:121::/112
  kubeProxyMode: nftables
  dnsSearch: [corp.test]
kubeadmConfigPatches:
  # Arguments as a map, the way kubeadm's v1beta3 has them.
  - |
    kind: ClusterConfiguration
    apiServer:
      extraArgs:
        service-node-port-range: 8000-8100
    # With this one, the controller manager cannot be loaded ahead of its time.
    controllerManager:
      extraArgs:
        authorization-kubeconfig: /etc/kubernetes/controller-manager.conf
kubeadmConfigPatchesJSON6902:
  - group: kubelet.config.k8s.io
    version: v1beta1
    kind: KubeletConfiguration
    patch: |
      - {op: add, path: /maxPods, value: 77}
containerdConfigPatches:
  - |
    [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.merged]
    runtime_type = "io.containerd.runc.v2"
    options = { SystemdCgroup = true }
containerdConfigPatchesJSON6902:
  - |
    [{"op": "copy",
      "from": "/plugins/io.containerd.grpc.v1.cri/containerd/runtimes/runc",
      "path": "/plugins/io.containerd.grpc.v1.cri/containerd/runtimes/copied"}]
nodes:
  - role: control-plane
    kubeadmConfigPatchesJSON6902:
      - group: kubeadm.k8s.io
        version: v1beta3
        kind: InitConfiguration
        patch: |
          - op: add
            path: /nodeRegistration/taints
            value: [{key: example.com/patched, effect: PreferNoSchedule}]
  - role: worker
    labels:
      tier: 1
      example.com/colour: blue
    kubeadmConfigPatches:
      # Arguments as a list, the way v1beta4 has them.
      - |
        apiVersion: kubeadm.k8s.io/v1beta4
        kind: JoinConfiguration
        nodeRegistration:
          kubeletExtraArgs:
            - {name: max-pods, value: "55"}
    extraMounts:
      - {hostPath: ./writable, containerPath: /mnt/writable, selinuxRelabel: true}
      - {hostPath: ./fixed, containerPath: /mnt/fixed, readOnly: true}
      - {hostPath: ./shared, containerPath: /mnt/private}
      - {hostPath: ./shared, containerPath: /mnt/follows, propagation: HostToContainer}
      - {hostPath: ./shared, containerPath: /mnt/both, propagation: Bidirectional}
    extraPortMappings:
      - {containerPort: 8080, hostPort: 18080}
      - {containerPort: 8053, hostPort: 18053, listenAddress: 127.0.0.3, protocol: udp}
      - {containerPort: 9000, listenAddress: 127.0.0.1}
