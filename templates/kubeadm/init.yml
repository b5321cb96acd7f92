bootstrapTokens:
  - token: {{ facts.token|json }}
localAPIEndpoint:
  advertiseAddress: {{ address|json }}
  bindPort: {{ self::API_PORT }}
{% include "kubeadm/registration.yml" %}
