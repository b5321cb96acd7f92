mode: {{ spec.networking.kube_proxy_mode|json }}
{%- if !gates.is_empty() %}
featureGates: {{ gates|json }}
{%- endif %}
iptables:
  minSyncPeriod: 1s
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
