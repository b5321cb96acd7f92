nodeRegistration:
  name: {{ node.name|json }}
  criSocket: {{ self::CRI_SOCKET|json }}
  kubeletExtraArgs:
    node-ip: {{ self::commas(facts.addresses.as_slice())|json }}
    provider-id: {{ "kind://docker/{}/{}"|format(spec.name, node.name)|json }}
    node-labels: {{ self::pairs(node.labels)|json }}
    {%- if spec.extras.cloud_provider.is_some() %}
    cloud-provider: external
    {%- endif %}
# Preflight would pull images and judge the host's kernel.
skipPhases: [preflight]
