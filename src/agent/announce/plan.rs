//! Which addresses each Service gets, and which node answers for them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

pub const ANNOUNCER: &str = "kindrs.io/announcer";

/// The addresses that a cluster has reserved.
#[derive(PartialEq)]
pub struct Block {
    /// This address is never given out, so asking for it reaches every neighbour and gets no answer.
    pub spare: IpAddr,
    pub pool: Vec<IpAddr>,
}

/// A Service of type LoadBalancer that no other controller serves.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Balanced {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    created: Option<Timestamp>,
    /// Whether only a node with one of its pods may take its traffic.
    is_local: bool,
    families: Vec<String>,
    wish: Option<String>,
    pub announcer: Option<String>,
    pub held: Vec<IpAddr>,
}

/// What differs between a Service and what it should be.
#[derive(Debug, PartialEq)]
pub enum Change {
    Announcer(String),
    Addresses(Vec<IpAddr>),
    /// No address of this family is free, or not the one that it asks for.
    NoAddress(String),
}

/// By namespace and Service, the nodes of its ready pods.
pub type Serving = BTreeMap<(String, String), BTreeSet<String>>;

impl Balanced {
    pub fn view(service: Service) -> Option<Self> {
        let spec = service.spec.as_ref()?;
        if spec.type_.as_deref() != Some("LoadBalancer") || spec.load_balancer_class.is_some() {
            return None;
        }
        let ingress = service
            .status
            .iter()
            .flat_map(|status| &status.load_balancer)
            .flat_map(|it| &it.ingress)
            .flatten();
        Some(Self {
            namespace: service.namespace()?,
            name: service.name_any(),
            uid: service.uid()?,
            created: service.creation_timestamp().map(|time| time.0),
            is_local: spec.external_traffic_policy.as_deref() == Some("Local"),
            families: spec.ip_families.clone().unwrap_or_default(),
            wish: spec.load_balancer_ip.clone().filter(|wish| !wish.is_empty()),
            announcer: service.annotations().get(ANNOUNCER).cloned(),
            held: ingress.filter_map(|entry| entry.ip.as_ref()?.parse().ok()).collect(),
        })
    }

    /// Prefers the address that the Service has. A wish of this family rules out all others.
    fn choose(
        &self,
        family: &str,
        pool: &[IpAddr],
        owners: &BTreeMap<IpAddr, &str>,
    ) -> Option<IpAddr> {
        let wants_v6 = family == "IPv6";
        let candidates = match self.wish.as_ref().filter(|wish| wish.contains(':') == wants_v6) {
            Some(wish) => vec![wish.parse().ok()?],
            None => [&self.held[..], pool].concat(),
        };
        let is_free = |address: &IpAddr| owners.get(address).is_none_or(|owner| *owner == self.uid);
        candidates.into_iter().find(|address| {
            address.is_ipv6() == wants_v6 && pool.contains(address) && is_free(address)
        })
    }

    /// Returns another node if the present one cannot take the traffic.
    fn better_announcer<'a>(&self, ready: &'a [String], serving: &Serving) -> Option<&'a String> {
        let with_pods =
            serving.get(&(self.namespace.clone(), self.name.clone())).filter(|_| self.is_local);
        let mut able: Vec<_> =
            ready.iter().filter(|node| with_pods.is_some_and(|all| all.contains(*node))).collect();
        if able.is_empty() {
            able.extend(ready);
        }
        let stays = self.announcer.as_ref().is_some_and(|present| able.contains(&present));
        able.first().copied().filter(|_| !stays)
    }
}

/// Of two Services that want one address, the older gets it, unless the other has it.
pub fn changes<'a>(
    services: &'a [Balanced],
    pool: &[IpAddr],
    ready: &[String],
    serving: &Serving,
) -> Vec<(&'a Balanced, Change)> {
    let mut services: Vec<_> = services.iter().collect();
    services.sort_by_key(|service| service.created);
    let mut owners = BTreeMap::new();
    for service in &services {
        for &address in &service.held {
            owners.entry(address).or_insert(service.uid.as_str());
        }
    }
    let mut changes = Vec::new();
    for service in services {
        let mut addresses = Vec::new();
        for family in &service.families {
            match service.choose(family, pool, &owners) {
                Some(address) => {
                    owners.insert(address, &service.uid);
                    addresses.push(address);
                }
                None => changes.push((service, Change::NoAddress(family.clone()))),
            }
        }
        let announcer = service.better_announcer(ready, serving);
        changes.extend(announcer.map(|node| (service, Change::Announcer(node.clone()))));
        if addresses != service.held {
            changes.push((service, Change::Addresses(addresses)));
        }
    }
    changes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn addresses(text: &str) -> Vec<IpAddr> {
        text.split_whitespace().map(|word| word.parse().unwrap()).collect()
    }

    fn service(name: &str, age: i64) -> Balanced {
        Balanced {
            name: name.into(),
            uid: name.into(),
            created: Timestamp::from_second(100 - age).ok(),
            families: vec!["IPv4".into()],
            announcer: Some("a".into()),
            ..Balanced::default()
        }
    }

    fn plan(services: &[Balanced], serving: &Serving) -> Vec<String> {
        let pool = addresses("10.0.0.1 10.0.0.2 fd00::1");
        let found = changes(services, &pool, &["a".into(), "b".into()], serving);
        found.iter().map(|(service, change)| format!("{} {change:?}", service.name)).collect()
    }

    #[test]
    fn an_address_stays_with_its_holder_and_free_ones_go_to_the_oldest() {
        let services = [
            service("young", 1),
            Balanced { held: addresses("10.0.0.1"), ..service("holder", 2) },
            Balanced { families: vec!["IPv6".into(), "IPv4".into()], ..service("old", 3) },
            Balanced {
                wish: Some("10.0.0.1".into()),
                held: addresses("10.9.9.9"),
                ..service("envious", 4)
            },
            Balanced { wish: Some("nonsense".into()), ..service("confused", 5) },
        ];
        let expected = [
            "confused NoAddress(\"IPv4\")",
            "envious NoAddress(\"IPv4\")",
            "envious Addresses([])",
            "old Addresses([fd00::1, 10.0.0.2])",
            "young NoAddress(\"IPv4\")",
        ];
        assert_eq!(plan(&services, &Serving::new()), expected);
    }

    #[test]
    fn an_address_moves_to_a_ready_node_and_for_a_local_service_to_one_with_a_pod() {
        let web = Balanced { held: addresses("10.0.0.1"), ..service("web", 1) };
        let on =
            |node: &str| Serving::from([((String::new(), "web".into()), [node.into()].into())]);
        assert_eq!(plan(std::slice::from_ref(&web), &on("b")), [""; 0]);
        let local = [Balanced { is_local: true, ..web.clone() }];
        assert_eq!(plan(&local, &on("b")), ["web Announcer(\"b\")"]);
        assert_eq!(plan(&local, &on("down")), [""; 0]);
        let lost = [Balanced { announcer: Some("down".into()), ..web }];
        assert_eq!(plan(&lost, &on("b")), ["web Announcer(\"a\")"]);
    }
}
