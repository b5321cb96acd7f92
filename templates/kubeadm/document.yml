{% match kind -%}
{% when Kind::Cluster %}{% include "kubeadm/cluster.yml" %}
{% when Kind::Init %}{% include "kubeadm/init.yml" %}
{% when Kind::Join %}{% include "kubeadm/join.yml" %}
{% when Kind::Kubelet %}{% include "kubeadm/kubelet.yml" %}
{% when Kind::Proxy %}{% include "kubeadm/proxy.yml" %}
{% endmatch %}
