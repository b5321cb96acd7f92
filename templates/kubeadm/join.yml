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
{%- if let Some(limit) = self.stretched(240) %}
# Also sets how long the static pods' startup probes hold out.
timeouts:
  controlPlaneComponentHealthCheck: {{ limit }}
{%- endif %}
{% include "kubeadm/registration.yml" %}
