//! The settings that the host acts on, as the patches left them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use serde_json::Value;

use super::documents::Documents;
use super::sole::{self, SoleFlag};
use super::templates::{API_PORT, CRI_SOCKET};
use super::values::strings;
use super::{args, seed};
use crate::base::error::{Result, WrapErr, bail, eyre};
use crate::config::{ApiProxy, ClusterSpec, KubeProxyMode, NodeSpec};

#[derive(Clone, Debug, PartialEq)]
pub struct Effective {
    /// The name of the Node object, which a patch can set apart from the container's.
    pub node_name: String,
    /// Phases of `kubeadm init` that the user turned off, directly or through another setting.
    pub skip_phases: Vec<String>,
    pub dns_domain: String,
    pub pod_subnets: Vec<IpNet>,
    /// Whether the controller manager divides the pod subnets among nodes in its default way.
    pub default_ranges: bool,
    pub service_subnets: Vec<IpNet>,
    /// The address of the DNS Service. The kubelet may point pods at a cache in front of it.
    pub dns_service: IpAddr,
    /// `host:port` of the API on the nodes' network.
    pub endpoint: String,
    /// The endpoint for kubelets and for add-ons in a node's own network, which may have a proxy.
    pub node_endpoint: String,
    /// The port of this node's API server; on a worker, the first control plane's.
    pub api_port: u16,
    /// kube-proxy's mode, which is also `None` when its phase is skipped.
    pub proxy_mode: KubeProxyMode,
    pub external_cloud_provider: bool,
    pub cri_socket: String,
    pub certificates_dir: String,
    /// The directory of patches for static pods, which every upgrade has to be given again.
    pub patches_dir: Option<String>,
    /// The flags that a control plane gets while it is the only one.
    pub sole_flags: Vec<SoleFlag>,
    /// The settings that determine the built-in objects, if all are known.
    pub seed_settings: Option<String>,
    /// The node's taints, in the API's form.
    pub taints: Vec<Value>,
}

impl Effective {
    /// kubeadm takes the API server's own port for an endpoint that names none.
    pub fn endpoint_port(&self) -> u16 {
        let port = self.endpoint.rsplit_once(':').and_then(|(_, port)| port.parse().ok());
        port.unwrap_or(self.api_port)
    }

    pub fn skips(&self, phase: &str) -> bool {
        let parent = phase.split('/').next().unwrap_or(phase);
        self.skip_phases.iter().any(|skipped| skipped == phase || skipped == parent)
    }

    pub(super) fn read(documents: &Documents, spec: &ClusterSpec, node: &NodeSpec) -> Result<Self> {
        let Documents { cluster, init, .. } = documents;
        let networking = &cluster["networking"];
        let registration = &init["nodeRegistration"];
        let flags = &registration["kubeletExtraArgs"];
        let skipped = strings(&init["skipPhases"]).filter(|phase| *phase != "preflight");
        let skip_phases: Vec<_> = skipped.map(str::to_owned).collect();

        let services = text(&networking["serviceSubnet"], "10.96.0.0/12");
        let service_subnets: Vec<IpNet> = parse("serviceSubnet", services.split(','))?;
        let port = &init["localAPIEndpoint"]["bindPort"];
        let api_port = match serde_json::from_value(port.clone()) {
            Ok(None | Some(0)) => API_PORT,
            Ok(Some(port)) => port,
            Err(_) => bail!("a patch sets `bindPort` of {} to {port}, which is no port", node.name),
        };
        Ok(Self {
            node_name: node_name(init),
            dns_domain: text(&networking["dnsDomain"], "cluster.local"),
            pod_subnets: parse("podSubnet", args::items(&networking["podSubnet"]))?,
            default_ranges: has_default_ranges(cluster, init),
            dns_service: dns_address(&service_subnets)?,
            service_subnets,
            endpoint: endpoint(documents, api_port),
            node_endpoint: match spec.networking.api_proxy {
                ApiProxy::Shared => endpoint(documents, api_port),
                ApiProxy::PerNode => format!("127.0.0.1:{API_PORT}"),
            },
            api_port,
            proxy_mode: proxy_mode(documents, &skip_phases)?,
            skip_phases,
            external_cloud_provider: flags["cloud-provider"] == "external",
            cri_socket: text(&registration["criSocket"], CRI_SOCKET),
            certificates_dir: text(&cluster["certificatesDir"], "/etc/kubernetes/pki"),
            patches_dir: init["patches"]["directory"].as_str().map(str::to_owned),
            sole_flags: sole::flags(documents, spec),
            seed_settings: seed::settings(documents, spec),
            taints: args::values(&registration["taints"]).to_vec(),
        })
    }
}

pub(super) fn node_name(init: &Value) -> String {
    text(&init["nodeRegistration"]["name"], "").to_lowercase()
}

fn has_default_ranges(cluster: &Value, init: &Value) -> bool {
    let flags = cluster["controllerManager"]["extraArgs"].as_object().into_iter().flatten();
    let matters = |name: &str| name.contains("cidr") || name == "controllers";
    // What a directory of patches does to the static pods cannot be seen from here.
    init["patches"].is_null() && !flags.into_iter().any(|(name, _)| matters(name))
}

fn text(field: &Value, default: &str) -> String {
    field.as_str().filter(|text| !text.is_empty()).unwrap_or(default).to_owned()
}

fn parse<'a, T>(field: &str, items: impl Iterator<Item = &'a str>) -> Result<Vec<T>>
where
    T: std::str::FromStr<Err: std::error::Error + Send + Sync + 'static>,
{
    let parse = |item: &str| {
        item.trim().parse().wrap_err_with(|| format!("a patch sets `{field}` to {item:?}"))
    };
    items.map(parse).collect()
}

/// kubeadm gives the DNS Service the tenth address of the first service subnet.
fn dns_address(service_subnets: &[IpNet]) -> Result<IpAddr> {
    let tenth = |subnet: &IpNet| {
        let address: IpAddr = match subnet.network() {
            IpAddr::V4(base) => Ipv4Addr::from_bits(base.to_bits().checked_add(10)?).into(),
            IpAddr::V6(base) => Ipv6Addr::from_bits(base.to_bits().checked_add(10)?).into(),
        };
        subnet.contains(&address).then_some(address)
    };
    let address = service_subnets.first().and_then(tenth);
    address.ok_or_else(|| eyre!("`serviceSubnet` is too small; it needs at least 16 addresses"))
}

fn endpoint(documents: &Documents, api_port: u16) -> String {
    let own_address = text(&documents.init["localAPIEndpoint"]["advertiseAddress"], "");
    let endpoint = text(&documents.cluster["controlPlaneEndpoint"], &own_address);
    if endpoint.parse::<Ipv6Addr>().is_ok() {
        format!("[{endpoint}]:{api_port}")
    } else if endpoint.contains(':') {
        endpoint
    } else {
        format!("{endpoint}:{api_port}")
    }
}

fn proxy_mode(documents: &Documents, skip_phases: &[String]) -> Result<KubeProxyMode> {
    let skipped = skip_phases.iter().any(|phase| phase == "addon" || phase == "addon/kube-proxy");
    let Some(proxy) = documents.proxy.as_ref().filter(|_| !skipped) else {
        return Ok(KubeProxyMode::None);
    };
    Ok(match text(&proxy["mode"], "iptables").as_str() {
        "iptables" => KubeProxyMode::Iptables,
        "ipvs" => KubeProxyMode::Ipvs,
        "nftables" => KubeProxyMode::Nftables,
        other => bail!(
            "a patch sets kube-proxy's `mode` to {other:?}; use iptables, ipvs or nftables, or \
             turn it off with `networking.kubeProxyMode: none`"
        ),
    })
}
