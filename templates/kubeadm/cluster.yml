kubernetesVersion: {{ "v{}"|format(facts.version)|json }}
clusterName: {{ spec.name|json }}
controlPlaneEndpoint: {{ self.endpoint()|json }}
networking:
  podSubnet: {{ self::commas(spec.networking.pod_subnets.as_slice())|json }}
  serviceSubnet: {{ self::commas(spec.networking.service_subnets.as_slice())|json }}
apiServer:
  certSANs: {{ self::subject_names(spec, facts)|json }}
  extraArgs:
    runtime-config: {{ self::pairs(spec.runtime_config)|json }}
    {%- if !gates.is_empty() %}
    feature-gates: {{ self::pairs(gates)|json }}
    {%- endif %}
    {%- if let Some(secs) = spec.extras.failover_secs %}
    default-not-ready-toleration-seconds: "{{ secs }}"
    default-unreachable-toleration-seconds: "{{ secs }}"
    {%- endif %}
controllerManager:
  extraArgs:
    {%- if !gates.is_empty() %}
    feature-gates: {{ self::pairs(gates)|json }}
    {%- endif %}
    enable-hostpath-provisioner: "true"
    {%- if self.is_ipv6() %}
    bind-address: "::"
    {%- endif %}
    # At the default limit, starting the controllers takes several seconds.
    kube-api-qps: "300"
    kube-api-burst: "600"
    {%- if let Some(secs) = spec.extras.failover_secs %}
    node-monitor-grace-period: "{{ secs }}s"
    node-monitor-period: 1s
    # By default, a second failed node would wait ten seconds for its turn.
    node-eviction-rate: "10"
    {%- endif %}
    {%- if let Some((duration, renewal)) = self.lease() %}
    leader-elect-lease-duration: {{ duration }}
    leader-elect-renew-deadline: {{ renewal }}
    {%- endif %}
scheduler:
  extraArgs: {
    {%- if !gates.is_empty() %}feature-gates: {{ self::pairs(gates)|json }}, {% endif %}
    {%- if let Some((duration, renewal)) = self.lease() -%}
    leader-elect-lease-duration: {{ duration }}, leader-elect-renew-deadline: {{ renewal }},
    {%- endif %}
    {%- if self.is_ipv6() %}bind-address: "::1"{% endif -%}
  }
