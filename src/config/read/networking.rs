//! The `networking` section.

use std::net::{Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::reader::{Field, Reader, Section};
use crate::config::spec::{ApiProxy, HostPort, IpFamily, KubeProxyMode, Networking, names};

pub const NETWORKING: Section = Section {
    place: "under `networking`",
    fields: &[
        "ipFamily",
        "apiServerAddress",
        "apiServerPort",
        "podSubnet",
        "serviceSubnet",
        "disableDefaultCNI",
        "kubeProxyMode",
        "dnsSearch",
    ],
    extras: &["apiProxy", "loadBalancer", "encryptOverlay"],
};

const FAMILIES: &[(&str, IpFamily)] =
    &[("ipv4", IpFamily::Ipv4), ("ipv6", IpFamily::Ipv6), ("dual", IpFamily::Dual)];

const PROXY_MODES: &[(&str, KubeProxyMode)] = &[
    ("iptables", KubeProxyMode::Iptables),
    ("ipvs", KubeProxyMode::Ipvs),
    ("nftables", KubeProxyMode::Nftables),
    ("none", KubeProxyMode::None),
];

const API_PROXIES: &[(&str, ApiProxy)] =
    &[("shared", ApiProxy::Shared), ("per-node", ApiProxy::PerNode)];

const POD_SUBNETS: (Ipv4Net, Ipv6Net) = (
    Ipv4Net::new_assert(Ipv4Addr::new(10, 244, 0, 0), 16),
    Ipv6Net::new_assert(Ipv6Addr::new(0xfd00, 0x10, 0x244, 0, 0, 0, 0, 0), 56),
);

const SERVICE_SUBNETS: (Ipv4Net, Ipv6Net) = (
    Ipv4Net::new_assert(Ipv4Addr::new(10, 96, 0, 0), 16),
    Ipv6Net::new_assert(Ipv6Addr::new(0xfd00, 0x10, 0x96, 0, 0, 0, 0, 0), 112),
);

pub fn read(reader: &mut Reader, field: Option<Field>, spans_engines: bool) -> Networking {
    let fields = field.and_then(|field| reader.section(field, &NETWORKING)).unwrap_or_default();
    let faults_before = reader.faults.len();
    let ip_family = reader.choice(fields.get("ipFamily"), FAMILIES).unwrap_or(IpFamily::Ipv4);
    // A misspelt family is no reason to blame the subnets too.
    let known_family = (reader.faults.len() == faults_before).then_some(ip_family);
    let mut subnets = |name, (v4, v6): (Ipv4Net, Ipv6Net)| {
        read_subnets(reader, fields.get(name), known_family).unwrap_or_else(|| match ip_family {
            IpFamily::Ipv4 => vec![v4.into()],
            IpFamily::Ipv6 => vec![v6.into()],
            IpFamily::Dual => vec![v4.into(), v6.into()],
        })
    };
    // A load balancer would be lost with its engine.
    let usual_proxy = if spans_engines { ApiProxy::PerNode } else { ApiProxy::Shared };
    Networking {
        ip_family,
        pod_subnets: subnets("podSubnet", POD_SUBNETS),
        service_subnets: subnets("serviceSubnet", SERVICE_SUBNETS),
        api_server_address: reader
            .address(fields.get("apiServerAddress"))
            .unwrap_or(ip_family.loopback()),
        api_server_port: reader.host_port(fields.get("apiServerPort")).unwrap_or(HostPort::Free),
        disable_default_cni: reader.boolean(fields.get("disableDefaultCNI")).unwrap_or(false),
        kube_proxy_mode: (reader.choice(fields.get("kubeProxyMode"), PROXY_MODES))
            .unwrap_or(KubeProxyMode::Iptables),
        api_proxy: reader.choice(fields.get("apiProxy"), API_PROXIES).unwrap_or(usual_proxy),
        encrypt_overlay: reader.boolean(fields.get("encryptOverlay")).unwrap_or(spans_engines),
        load_balancer: reader.boolean(fields.get("loadBalancer")).unwrap_or(false),
        dns_search: fields.get("dnsSearch").map(|field| read_search_domains(reader, field)),
    }
}

fn read_subnets(
    reader: &mut Reader,
    field: Option<Field>,
    family: Option<IpFamily>,
) -> Option<Vec<IpNet>> {
    let text = reader.text(field)?;
    let field = field?;
    let subnets = parse_subnets(&text, family);
    reader.check(field.line(), subnets.map_err(|rule| format!("`{}` {rule}", field.name)))
}

fn parse_subnets(text: &str, family: Option<IpFamily>) -> Result<Vec<IpNet>, String> {
    let subnets: Result<Vec<IpNet>, _> = text.split(',').map(str::parse).collect();
    let subnets = subnets.map_err(|_| {
        format!("takes CIDRs such as 10.244.0.0/16, joined by a comma and no space, not {text:?}")
    })?;
    let rule = match (family, subnets.as_slice()) {
        (None, _)
        | (Some(IpFamily::Ipv4), [IpNet::V4(_)])
        | (Some(IpFamily::Ipv6), [IpNet::V6(_)])
        | (
            Some(IpFamily::Dual),
            [_] | [IpNet::V4(_), IpNet::V6(_)] | [IpNet::V6(_), IpNet::V4(_)],
        ) => {
            return Ok(subnets);
        }
        (Some(IpFamily::Ipv4), _) => "takes one IPv4 CIDR unless `ipFamily` is ipv6 or dual",
        (Some(IpFamily::Ipv6), _) => "takes one IPv6 CIDR when `ipFamily` is ipv6",
        (Some(IpFamily::Dual), _) => "takes at most one CIDR of each family",
    };
    Err(rule.to_owned())
}

fn read_search_domains(reader: &mut Reader, field: Field) -> Vec<String> {
    let items = reader.list(Some(field));
    let read = |item: Field| {
        let domain = reader.text(Some(item))?;
        reader.check(item.line(), names::check_search_domain(&domain).map(|()| domain))
    };
    items.into_iter().filter_map(read).collect()
}
