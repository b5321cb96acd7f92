//! The section `engines`, for a cluster across several machines.

use super::reader::{Field, Fields, Reader, Section};
use super::source::NO_LINE;
use crate::config::spec::{
    ClusterSpec, EngineAddress, EngineSpec, IpFamily, check_engine_choice, names,
};

pub const ENGINE: Section =
    Section { place: "in an engine", fields: &[], extras: &["name", "context", "host"] };

const MAX_ENGINES: usize = 50;

pub fn read_all(reader: &mut Reader, field: Option<Field>) -> Vec<EngineSpec> {
    let items = reader.list(field);
    let mut engines = Vec::<EngineSpec>::new();
    if let Some(excess) = items.get(MAX_ENGINES) {
        let count = items.len();
        reader.fault(excess.line(), format!("{count} engines are over the limit of {MAX_ENGINES}"));
    }
    for item in items.into_iter().take(MAX_ENGINES) {
        let Some(fields) = reader.section(item, &ENGINE) else { continue };
        let name = reader.require(&fields, "name", item.line());
        let name = reader.text(name);
        let address = read_address(reader, &fields, item.line());
        let Some(name) = name else { continue };
        reader.check(item.line(), names::check_engine_name(&name));
        if engines.iter().any(|other| other.name == name) {
            reader.fault(item.line(), format!("two engines have the name {name:?}"));
        }
        // With a faulty address, nodes can still name it.
        let address = address.unwrap_or(EngineAddress::Host(String::new()));
        engines.push(EngineSpec { name, address, id: String::new(), memory_bytes: 0 });
    }
    engines
}

fn read_address(reader: &mut Reader, fields: &Fields, line: usize) -> Option<EngineAddress> {
    let address = match ["context", "host"].map(|name| reader.text(fields.get(name))) {
        [Some(context), None] => Ok(EngineAddress::Context(context)),
        [None, Some(host)] => check_host(&host).map(|()| EngineAddress::Host(host)),
        _ => Err("an engine takes either a `context` or a `host`".to_owned()),
    };
    reader.check(line, address)
}

/// Checks an engine's address. The error never repeats the text, which may hold a password.
fn check_host(host: &str) -> Result<(), String> {
    let (scheme, rest) = host.split_once("://").unwrap_or(("tcp", host));
    let login = rest.rsplit_once('@').map(|(login, _)| login);
    let complaint = match (scheme, login) {
        ("ssh", Some(user)) if user.contains(':') => "cannot hold a password; use an ssh key",
        ("tcp", Some(_)) => "cannot hold a login; keep TLS keys in a Docker `context`",
        ("unix" | "npipe" | "tcp" | "ssh", _) if !rest.is_empty() => return Ok(()),
        _ => "takes an address as DOCKER_HOST does, such as ssh://me@server or tcp://server:2376",
    };
    Err(format!("`host` {complaint}"))
}

/// Reads a node's `engine`.
pub fn read_choice(
    reader: &mut Reader,
    field: Option<Field>,
    engines: &[EngineSpec],
) -> Option<String> {
    let name = reader.text(field)?;
    reader.check(field?.line(), check_engine_choice(&name, engines).map(|()| name))
}

/// Reports settings that do not suit the number of engines.
pub fn check(reader: &mut Reader, field: Option<Field>, spec: &ClusterSpec) {
    let networking = &spec.networking;
    let line = field.map_or(NO_LINE, |field| field.line());
    if spec.engines.is_empty() {
        if networking.encrypt_overlay {
            reader.fault(line, "`encryptOverlay` goes with `engines`");
        }
        return;
    }
    for (is_wanted, what, instead) in [
        (networking.load_balancer, "`loadBalancer`", "use `ingress` or `kindrs create port`"),
        (spec.extras.local_registry.is_some(), "`registry`", "use `kindrs load` or `registries`"),
        (networking.ip_family != IpFamily::Ipv4, "IPv6", "use `ipFamily: ipv4`"),
    ] {
        if is_wanted {
            reader.fault(line, format!("{what} does not work across `engines`; {instead}"));
        }
    }
}
