discovery:
  bootstrapToken:
    apiServerEndpoint: {{ self.endpoint()|json }}
    token: {{ facts.token|json }}
    caCertHashes: [{{ facts.ca_hash|json }}]
{%- if node.role == Role::ControlPlane %}
controlPlane:
  localAPIEndpoint:
    advertiseAddress: {{ address|json }}
    bindPort: {{ self::API_PORT }}
{%- endif %}
{% include "kubeadm/registration.yml" %}
