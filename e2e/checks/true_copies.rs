//! Reading a cluster's keys and tokens, and seeing that another cluster refuses them.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};

use crate::support::Cluster;

pub fn token_secret() -> Value {
    let metadata =
        json!({"name": "token", "annotations": {"kubernetes.io/service-account.name": "default"}});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": "kubernetes.io/service-account-token"})
}

impl Cluster {
    pub fn secret(&self, words: &str, key: &str) -> String {
        let encoded = self.get(&format!("secret {words}"), &format!(".data.{key}"));
        String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap()
    }

    pub fn pki(&self, file: &str) -> String {
        self.on_node("control-plane", &format!("cat /etc/kubernetes/pki/{file}")).ok()
    }

    /// Returns the token in the Secret `token`, and the bootstrap token that the kubeadm config names.
    pub fn tokens(&self) -> [String; 2] {
        let search = "grep -oEm1 '[a-z0-9]{6}[.][a-z0-9]{16}' /kind/kubeadm.conf";
        [self.secret("token", "token"), self.on_node("control-plane", search).ok()]
    }

    /// `login` holds flags of curl.
    fn accepts(&self, login: &str) -> bool {
        let ask =
            format!("curl -sk -o /dev/null -w '%{{http_code}}' {login} https://localhost:6443/api");
        let code = self.on_node("control-plane", &ask).ok();
        assert!(code == "200" || code == "401", "{code}");
        code == "200"
    }

    pub fn assert_shares_no_trust_with(&self, other: &Self) {
        for file in ["ca.key", "front-proxy-ca.key", "etcd/ca.key", "sa.key"] {
            assert_ne!(self.pki(file), other.pki(file), "{file}");
        }
        for (owner, stranger) in [(self, other), (other, self)] {
            let admin =
                "grep -o 'LS0t[A-Za-z0-9+/=]*' /etc/kubernetes/admin.conf | tail -n 2 | base64 -d";
            let pem = owner.on_node("control-plane", admin).ok();
            let tokens = owner.tokens().map(|token| format!("--oauth2-bearer {token}"));
            for (cluster, is_accepted) in [(owner, true), (stranger, false)] {
                cluster.on_node("control-plane", &format!("echo '{pem}' >/tmp/admin")).ok();
                for login in tokens.iter().map(String::as_str).chain(["--cert /tmp/admin"]) {
                    assert_eq!(
                        cluster.accepts(login),
                        is_accepted,
                        "{}: {login:.30}",
                        cluster.name
                    );
                }
            }
        }
    }

    pub fn cluster_name_in_kubeadm(&self) -> String {
        let config = self
            .get("configmap --namespace kube-system kubeadm-config", ".data.ClusterConfiguration");
        let name = config.lines().find_map(|line| line.strip_prefix("clusterName: "));
        name.unwrap().trim_matches('"').to_owned()
    }
}
