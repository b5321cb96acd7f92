# The fields of the documents that kubeadm reads. "*" stands for any key.
# kubeadm's own kinds are the union of v1beta3 and v1beta4, with arguments as a map.
kinds:
  ClusterConfiguration:
    etcd:
      local:
        imageRepository: text
        imageTag: text
        dataDir: text
        extraArgs: &args {"*": any}
        extraEnvs: &envs [{name: text, value: text, valueFrom: any}]
        serverCertSANs: [text]
        peerCertSANs: [text]
      external: {endpoints: [text], httpEndpoints: [text], caFile: text, certFile: text, keyFile: text}
    networking: {serviceSubnet: text, podSubnet: text, dnsDomain: text}
    kubernetesVersion: text
    controlPlaneEndpoint: text
    controllerManager: &component
      extraArgs: *args
      extraEnvs: *envs
      extraVolumes: [{name: text, hostPath: text, mountPath: text, readOnly: bool, pathType: text}]
    scheduler: *component
    apiServer: {<<: *component, certSANs: [text], timeoutForControlPlane: text}
    dns: {imageRepository: text, imageTag: text, disabled: bool}
    proxy: {disabled: bool}
    certificatesDir: text
    imageRepository: text
    featureGates: {"*": bool}
    clusterName: text
    encryptionAlgorithm: text
    certificateValidityPeriod: text
    caCertificateValidityPeriod: text
  InitConfiguration:
    <<: &node
      nodeRegistration:
        name: text
        criSocket: text
        taints: [{key: text, value: text, effect: text, timeAdded: any}]
        kubeletExtraArgs: *args
        ignorePreflightErrors: [text]
        imagePullPolicy: text
        imagePullSerial: bool
      dryRun: bool
      skipPhases: [text]
      patches: {directory: text}
      timeouts:
        controlPlaneComponentHealthCheck: text
        kubeletHealthCheck: text
        kubernetesAPICall: text
        etcdAPICall: text
        tlsBootstrap: text
        discovery: text
        upgradeManifests: text
    bootstrapTokens:
      - {token: text, description: text, ttl: text, expires: text, usages: [text], groups: [text]}
    localAPIEndpoint: &endpoint {advertiseAddress: text, bindPort: number}
    certificateKey: text
  JoinConfiguration:
    <<: *node
    caCertPath: text
    discovery:
      bootstrapToken:
        {token: text, apiServerEndpoint: text, caCertHashes: [text], unsafeSkipCAVerification: bool}
      file: {kubeConfigPath: text}
      tlsBootstrapToken: text
      timeout: text
    controlPlane: {localAPIEndpoint: *endpoint, certificateKey: text}
  KubeletConfiguration:
    {address: text, allowedUnsafeSysctls: [text], authentication: {x509: {clientCAFile: text},
    webhook: {enabled: bool, cacheTTL: text}, anonymous: {enabled: bool}},
    authorization: {mode: text, webhook: {cacheAuthorizedTTL: text, cacheUnauthorizedTTL: text}},
    cgroupDriver: text, cgroupRoot: text, cgroupsPerQOS: bool, clusterDNS: [text],
    clusterDomain: text, configMapAndSecretChangeDetectionStrategy: text,
    containerLogMaxFiles: number, containerLogMaxSize: text, containerLogMaxWorkers: number,
    containerLogMonitorInterval: text, containerRuntimeEndpoint: text, contentType: text,
    cpuCFSQuota: bool, cpuCFSQuotaPeriod: text, cpuManagerPolicy: text,
    cpuManagerPolicyOptions: {"*": text}, cpuManagerReconcilePeriod: text,
    crashLoopBackOff: {maxContainerRestartPeriod: text}, enableContentionProfiling: bool,
    enableControllerAttachDetach: bool, enableDebugFlagsHandler: bool,
    enableDebuggingHandlers: bool, enableProfilingHandler: bool, enableServer: bool,
    enableSystemLogHandler: bool, enableSystemLogQuery: bool, enforceNodeAllocatable: [text],
    eventBurst: number, eventRecordQPS: number, evictionHard: {"*": text},
    evictionMaxPodGracePeriod: number, evictionMinimumReclaim: {"*": text},
    evictionPressureTransitionPeriod: text, evictionSoft: {"*": text},
    evictionSoftGracePeriod: {"*": text}, failCgroupV1: bool, failSwapOn: bool,
    featureGates: {"*": bool}, fileCheckFrequency: text, hairpinMode: text,
    healthzBindAddress: text, healthzPort: number, httpCheckFrequency: text,
    imageGCHighThresholdPercent: number, imageGCLowThresholdPercent: number,
    imageMaximumGCAge: text, imageMinimumGCAge: text, imagePullCredentialsVerificationPolicy: text,
    imageServiceEndpoint: text, iptablesDropBit: number, iptablesMasqueradeBit: number,
    kernelMemcgNotification: bool, kubeAPIBurst: number, kubeAPIQPS: number, kubeletCgroups: text,
    kubeReserved: {"*": text}, kubeReservedCgroup: text, localStorageCapacityIsolation: bool,
    logging: {format: text, flushFrequency: any, verbosity: number, vmodule: [{filePattern: text,
    verbosity: number}], options: {text: {splitStream: bool, infoBufferSize: any},
    json: {splitStream: bool, infoBufferSize: any}}}, makeIPTablesUtilChains: bool,
    maxOpenFiles: number, maxParallelImagePulls: number, maxPods: number, memoryManagerPolicy: text,
    memorySwap: {swapBehavior: text}, memoryThrottlingFactor: number,
    mergeDefaultEvictionSettings: bool, nodeLeaseDurationSeconds: number,
    nodeStatusMaxImages: number, nodeStatusReportFrequency: text, nodeStatusUpdateFrequency: text,
    oomScoreAdj: number, podCIDR: text, podLogsDir: text, podPidsLimit: number, podsPerCore: number,
    port: number, preloadedImagesVerificationAllowlist: [text], protectKernelDefaults: bool,
    providerID: text, qosReserved: {"*": text}, readOnlyPort: number, registerNode: bool,
    registerWithTaints: [{key: text, value: text, effect: text, timeAdded: any}],
    registryBurst: number, registryPullQPS: number, reservedMemory: [{numaNode: number,
    limits: {"*": any}}], reservedSystemCPUs: text, resolvConf: text, rotateCertificates: bool,
    runOnce: bool, runtimeRequestTimeout: text, seccompDefault: bool, serializeImagePulls: bool,
    serverTLSBootstrap: bool, showHiddenMetricsForVersion: text, shutdownGracePeriod: text,
    shutdownGracePeriodByPodPriority: [{priority: number, shutdownGracePeriodSeconds: number}],
    shutdownGracePeriodCriticalPods: text, singleProcessOOMKill: bool, staticPodPath: text,
    staticPodURL: text, staticPodURLHeader: {"*": [text]}, streamingConnectionIdleTimeout: text,
    syncFrequency: text, systemCgroups: text, systemReserved: {"*": text},
    systemReservedCgroup: text, tlsCertFile: text, tlsCipherSuites: [text], tlsMinVersion: text,
    tlsPrivateKeyFile: text, topologyManagerPolicy: text, topologyManagerPolicyOptions: {"*": text},
    topologyManagerScope: text, tracing: {endpoint: text, samplingRatePerMillion: number},
    userNamespaces: {idsPerPod: number}, volumePluginDir: text, volumeStatsAggPeriod: text}
  KubeProxyConfiguration:
    {bindAddress: text, bindAddressHardFail: bool, clientConnection: {kubeconfig: text,
    acceptContentTypes: text, contentType: text, qps: number, burst: number}, clusterCIDR: text,
    configSyncPeriod: text, conntrack: {maxPerCore: number, min: number,
    tcpEstablishedTimeout: text, tcpCloseWaitTimeout: text, tcpBeLiberal: bool, udpTimeout: text,
    udpStreamTimeout: text}, detectLocal: {bridgeInterface: text, interfaceNamePrefix: text},
    detectLocalMode: text, enableProfiling: bool, featureGates: {"*": bool},
    healthzBindAddress: text, hostnameOverride: text, iptables: {masqueradeBit: number,
    masqueradeAll: bool, localhostNodePorts: bool, syncPeriod: text, minSyncPeriod: text},
    ipvs: {syncPeriod: text, minSyncPeriod: text, scheduler: text, excludeCIDRs: [text],
    strictARP: bool, tcpTimeout: text, tcpFinTimeout: text, udpTimeout: text},
    logging: {format: text, flushFrequency: any, verbosity: number, vmodule: [{filePattern: text,
    verbosity: number}], options: {text: {splitStream: bool, infoBufferSize: any},
    json: {splitStream: bool, infoBufferSize: any}}}, metricsBindAddress: text, mode: text,
    nftables: {masqueradeBit: number, masqueradeAll: bool, syncPeriod: text, minSyncPeriod: text},
    nodePortAddresses: [text], oomScoreAdj: number, portRange: text,
    showHiddenMetricsForVersion: text, windowsRunAsService: bool, winkernel: {networkName: text,
    sourceVip: text, enableDSR: bool, rootHnsEndpointName: text, forwardHealthCheckVip: bool}}

# The Kubernetes minor version that brought a field, where that is later than 1.29.
# v1beta4 fields that have an equal in v1beta3 are translated, and so are not listed.
added:
  ClusterConfiguration/etcd/local/extraEnvs: 31
  ClusterConfiguration/apiServer/extraEnvs: 31
  ClusterConfiguration/controllerManager/extraEnvs: 31
  ClusterConfiguration/scheduler/extraEnvs: 31
  ClusterConfiguration/certificateValidityPeriod: 31
  ClusterConfiguration/caCertificateValidityPeriod: 31
  ClusterConfiguration/etcd/external/httpEndpoints: 35
  InitConfiguration/dryRun: 31
  InitConfiguration/nodeRegistration/imagePullSerial: 31
  InitConfiguration/timeouts/kubeletHealthCheck: 31
  InitConfiguration/timeouts/kubernetesAPICall: 31
  InitConfiguration/timeouts/etcdAPICall: 31
  InitConfiguration/timeouts/tlsBootstrap: 31
  InitConfiguration/timeouts/upgradeManifests: 31
  JoinConfiguration/dryRun: 31
  JoinConfiguration/nodeRegistration/imagePullSerial: 31
  JoinConfiguration/timeouts/kubeletHealthCheck: 31
  JoinConfiguration/timeouts/kubernetesAPICall: 31
  JoinConfiguration/timeouts/etcdAPICall: 31
  JoinConfiguration/timeouts/tlsBootstrap: 31
  JoinConfiguration/timeouts/upgradeManifests: 31
  KubeProxyConfiguration/logging/options/text: 30
  KubeProxyConfiguration/windowsRunAsService: 31
  KubeletConfiguration/containerLogMaxWorkers: 30
  KubeletConfiguration/containerLogMonitorInterval: 30
  KubeletConfiguration/crashLoopBackOff: 32
  KubeletConfiguration/failCgroupV1: 31
  KubeletConfiguration/imagePullCredentialsVerificationPolicy: 33
  KubeletConfiguration/logging/options/text: 30
  KubeletConfiguration/mergeDefaultEvictionSettings: 33
  KubeletConfiguration/podLogsDir: 30
  KubeletConfiguration/preloadedImagesVerificationAllowlist: 33
  KubeletConfiguration/singleProcessOOMKill: 32
  KubeletConfiguration/userNamespaces: 33
