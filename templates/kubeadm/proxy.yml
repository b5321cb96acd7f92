mode: {{ spec.networking.kube_proxy_mode|json }}
{%- if !gates.is_empty() %}
featureGates: {{ gates|json }}
{%- endif %}
{%- if let Some(score) = facts.fixed_oom_score %}
# As for the kubelet.
oomScoreAdj: {{ score }}
{%- endif %}
# A sync is cheap in a small cluster, and at the default of a second a Service lags as much.
iptables:
  minSyncPeriod: 100ms
{%- if spec.networking.kube_proxy_mode == KubeProxyMode::Nftables %}
nftables:
  minSyncPeriod: 100ms
{%- endif %}
conntrack:
  # Zero leaves a sysctl alone. This one is shared with the host.
  maxPerCore: 0
  {%- if facts.rootless %}
  tcpEstablishedTimeout: 0s
  tcpCloseWaitTimeout: 0s
  {%- else if spec.networking.kube_proxy_mode == KubeProxyMode::Nftables %}
  # Kernels before 6.1 otherwise reset connections on packets outside the window.
  tcpBeLiberal: true
  {%- endif %}
