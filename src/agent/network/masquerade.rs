//! Pods take their node's address when they talk to anything but pods.

use ipnet::IpNet;

use crate::agent::backoff::Backoff;
use crate::agent::nft::{self, Family};

/// Installs the masquerade rules, and retries until that works.
pub async fn install(pod_subnets: &[IpNet]) {
    let chains = chains(pod_subnets);
    let mut backoff = Backoff::default();
    while let Err(error) = nft::replace_table("kindnet-masquerade", &chains).await {
        backoff.fail(error).await;
    }
}

fn chains(pod_subnets: &[IpNet]) -> String {
    // The first chain to translate a connection wins, and that should be kube-proxy's, at 100.
    let mut rules = vec!["type nat hook postrouting priority 110".to_owned()];
    rules.extend(pod_subnets.iter().map(|subnet| {
        let ip = Family::of(subnet.addr()).keyword();
        let subnet = subnet.trunc();
        format!("oifname != \"lo\" {ip} saddr {subnet} {ip} daddr != {subnet} masquerade")
    }));
    nft::chain("postrouting", &rules)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn traffic_between_pods_keeps_its_source() {
        let subnets = ["10.244.0.1/16".parse().unwrap(), "fd00:10:244::/56".parse().unwrap()];
        insta::assert_snapshot!(chains(&subnets), @r#"
        chain postrouting {
          type nat hook postrouting priority 110
          oifname != "lo" ip saddr 10.244.0.0/16 ip daddr != 10.244.0.0/16 masquerade
          oifname != "lo" ip6 saddr fd00:10:244::/56 ip6 daddr != fd00:10:244::/56 masquerade
        }
        "#);
    }
}
