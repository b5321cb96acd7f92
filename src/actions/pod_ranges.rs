//! Giving the nodes of a new cluster their share of the pod subnets before any controller runs.
//!
//! A node that has its CNI configuration registers as Ready. So CoreDNS starts beside the network
//! add-on instead of after it, and no kubelet spends its time polling a runtime that is not ready.

use std::collections::BTreeMap;

use futures::FutureExt;
use ipnet::IpNet;

use super::{Context, Task, addons, nodes};
use crate::error::Result;
use crate::pipeline::Selector::FirstControlPlane;

pub const POD_RANGES: &str = "pod-ranges";
/// The label on the pods of the default network add-on, in official images and in ours.
pub(super) const ADDON_LABEL: &str = "k8s-app=kindnet";

/// By container name. Empty where the controller manager has to do it.
pub(super) type Ranges = BTreeMap<String, Vec<IpNet>>;

pub fn tasks() -> Vec<Task> {
    let task = Task::on(FirstControlPlane, POD_RANGES, "Dividing the pod subnet", |cx, n| {
        assign(cx, n).boxed()
    });
    vec![task.after_own(&[nodes::CONTAINER])]
}

async fn assign(cx: &Context, first: &str) -> Result<()> {
    let effective = cx.effective(first)?;
    let applies = effective.default_ranges
        && !cx.spec.networking.disable_default_cni
        && nodes::read_from_image(cx.node(first)?, addons::CNI).await?.contains("k8s-app: kindnet");
    let names: Vec<_> = cx.node_names().collect();
    let ranges = applies.then(|| divide(&effective.pod_subnets, &names)).flatten();
    cx.pod_ranges.fill(ranges.unwrap_or_default());
    Ok(())
}

/// `None` unless there is enough for all.
fn divide(subnets: &[IpNet], names: &[&str]) -> Option<Ranges> {
    let mut ranges = Ranges::new();
    for subnet in subnets {
        let mut parts =
            subnet.trunc().subnets(if subnet.addr().is_ipv4() { 24 } else { 64 }).ok()?;
        for name in names {
            ranges.entry((*name).to_owned()).or_default().push(parts.next()?);
        }
    }
    Some(ranges)
}

impl Context {
    pub(super) fn pod_ranges_of(&self, name: &str) -> Option<&[IpNet]> {
        Some(self.pod_ranges.get().ok()?.get(name)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nets(text: &str) -> Vec<IpNet> {
        text.split(',').map(|net| net.parse().unwrap()).collect()
    }

    #[test]
    fn every_node_gets_a_range_of_each_family_or_none_does() {
        let ranges = divide(&nets("fd00:10:244::/56,10.244.0.0/23"), &["a", "b"]).unwrap();
        assert_eq!(ranges["b"], nets("fd00:10:244:1::/64,10.244.1.0/24"));
        assert_eq!(divide(&nets("10.244.0.0/23"), &["a", "b", "c"]), None);
        assert_eq!(divide(&nets("10.244.0.0/25"), &["a"]), None);
    }
}
