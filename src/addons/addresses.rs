//! The addresses that a cluster may give to Services of type LoadBalancer.
//!
//! They come from the third quarter of the nodes' network. The engine fills that from the bottom,
//! and recipes for MetalLB take the top.

use ipnet::IpNet;
use sha2::{Digest, Sha256};

use crate::base::error::{Hint, Result, eyre};
use crate::config::ClusterSpec;
use crate::engine::Engine;
use crate::render::managed::offset;
use crate::state::{Cluster, Lock, Member};

/// Gives the spec a block of each of the network's subnets that no other cluster has, or keeps the
/// one it has.
pub async fn reserve(engine: &Engine, network: &str, spec: &mut ClusterSpec) -> Result<()> {
    let had = std::mem::take(&mut spec.service_addresses);
    if !spec.networking.load_balancer {
        return Ok(());
    }
    let name = spec.name.as_str();
    let mut taken = Vec::new();
    for other in Cluster::all(engine).await?.iter().filter(|other| other.name != name) {
        taken.extend(blocks_of(engine, other).await?);
    }
    let mut network = engine.ensure_network(network).await?;
    network.subnets.sort();
    for subnet in network.subnets {
        let block = choose(subnet, name, &had, &taken).ok_or_else(|| {
            eyre!("{subnet} of the network {:?} has no addresses left for Services", network.name)
                .hint("delete a cluster that has `loadBalancer`, or use a larger network")
        })?;
        spec.service_addresses.push(block);
    }
    Ok(())
}

async fn blocks_of(engine: &Engine, cluster: &Cluster) -> Result<Vec<IpNet>> {
    let name = &cluster.name;
    if !cluster.is_ours() || cluster.nodes().all(Member::never_started) {
        return Ok(Vec::new());
    }
    match cluster.stored().await {
        Ok(spec) => Ok(spec.service_addresses),
        // It is being deleted, or has been.
        Err(_)
            if Lock::is_held(engine, name).await?
                || Cluster::find(engine, name).await?.is_none() =>
        {
            Ok(Vec::new())
        }
        Err(error) => Err(error
            .wrap_err(format!("cannot tell which addresses cluster {name:?} gives to Services"))),
    }
}

/// Picks a free block. The search begins at a place that depends on the name, so that clusters made
/// at once differ.
fn choose(subnet: IpNet, name: &str, had: &[IpNet], taken: &[IpNet]) -> Option<IpNet> {
    let bits = (subnet.max_prefix_len() - subnet.prefix_len()).min(16);
    let block_bits = bits.checked_sub(4).filter(|bits| *bits >= 2)?.min(6);
    let count = 1 << (bits - 2 - block_bits);
    let first = u16::from(Sha256::digest(name)[0]);
    let block = |n: u16| {
        let start = (1 << (bits - 1)) + (((first + n) % count) << block_bits);
        IpNet::new(offset(subnet.network(), start), subnet.max_prefix_len() - block_bits).ok()
    };
    let kept = had.iter().copied().filter(|block| subnet.contains(block));
    kept.chain((0..count).filter_map(block)).find(|block| !taken.contains(block))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn net(text: &str) -> IpNet {
        text.parse().unwrap()
    }

    #[test]
    fn blocks_fill_the_third_quarter_and_are_never_shared() {
        for (subnet, quarter, count) in [
            ("172.18.0.0/16", "172.18.128.0/18", 256),
            ("10.89.0.0/24", "10.89.0.128/26", 4),
            ("fc00:1::/64", "fc00:1::8000/114", 256),
        ] {
            let mut taken = Vec::new();
            while let Some(block) = choose(net(subnet), "kind", &[], &taken) {
                assert!(net(quarter).contains(&block), "{block}");
                taken.push(block);
            }
            assert_eq!(taken.len(), count);
        }
        assert_eq!(choose(net("10.0.0.0/28"), "kind", &[], &[]), None);
    }

    #[test]
    fn a_block_is_kept_while_it_fits_and_is_free() {
        let subnet = net("172.18.0.0/16");
        let had = [net("172.18.130.0/26")];
        assert_eq!(choose(subnet, "kind", &had, &[]), Some(had[0]));
        assert_ne!(choose(subnet, "kind", &had, &had), Some(had[0]));
        assert_ne!(choose(net("172.19.0.0/16"), "kind", &had, &[]), Some(had[0]));
    }
}
