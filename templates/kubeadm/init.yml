bootstrapTokens:
  - token: {{ facts.token|json }}
localAPIEndpoint:
  advertiseAddress: {{ address|json }}
  bindPort: {{ self::API_PORT }}
{%- if let Some(limit) = self.stretched(240) %}
# Also sets how long the static pods' startup probes hold out.
timeouts:
  controlPlaneComponentHealthCheck: {{ limit }}
{%- endif %}
{% include "kubeadm/registration.yml" %}
