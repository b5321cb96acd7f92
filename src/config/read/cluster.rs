//! The top level of a config.

use std::path::Path;

use super::overrides::Overrides;
use super::reader::{Field, Fields, Reader, Section};
use super::source::NO_LINE;
use super::{
    content, directory, engines, files, ingress, mounts, networking, node, patch, ports,
    registries, scheduling, setup, written_setup,
};
use crate::base::duration;
use crate::base::yaml::tree::Node;
use crate::config::spec::format::{API_VERSION, OWN_API_VERSION};
use crate::config::spec::setup::Setup;
use crate::config::spec::{
    ClusterName, ClusterSpec, Directory, Extras, KubernetesVersion, Provenance, Role, Timer,
    Timers, WrittenSetup, add_devices, check_host_names, names, suggest,
};

const CLUSTER: Section = Section {
    place: "at the top level",
    fields: &[
        "kind",
        "apiVersion",
        "name",
        "nodes",
        "networking",
        "featureGates",
        "runtimeConfig",
        "kubeadmConfigPatches",
        "kubeadmConfigPatchesJSON6902",
        "containerdConfigPatches",
        "containerdConfigPatchesJSON6902",
    ],
    extras: &[
        "kubernetesVersion",
        "engines",
        "files",
        "cloudProvider",
        "registries",
        "trustedCAs",
        "registry",
        "ingress",
        "metrics",
        "failoverAfter",
        "sleepAfter",
        "deepSleepAfter",
        "ttl",
        "perDirectory",
        "setup",
        "setupCache",
        "setupDirectory",
    ],
};

/// The sections in which a misplaced field may belong.
pub const SECTIONS: &[Section] = &[
    CLUSTER,
    networking::NETWORKING,
    node::NODE,
    engines::ENGINE,
    mounts::MOUNT,
    ports::PORT,
    patch::JSON_PATCH,
    scheduling::TAINT,
    scheduling::RESOURCES,
    files::FILE,
    files::SELECTOR,
    files::CLOUD,
    registries::REGISTRY,
    registries::LOCAL,
    ingress::INGRESS,
    content::SOURCE,
    setup::STEP,
    setup::CHART,
    setup::WAIT,
    setup::RUN,
];

/// Reads the top level. The result is valid only if the reader noted no fault.
pub fn read(
    reader: &mut Reader,
    root: &Node,
    overrides: &Overrides,
    place: &Path,
) -> Option<(ClusterSpec, Setup, Timers)> {
    // Listing the fields of some other program's file would bury the cause.
    if let Some(kind) = root.get("kind").filter(|kind| !kind.is_null())
        && let Some(text) = kind.text()
        && suggest::closest(text, ["Cluster"]).is_none()
    {
        reader.fault(kind.line, format!("`kind` must be `Cluster`, not {text:?}"));
        return None;
    }
    let version = root.get("apiVersion");
    reader.kind_format =
        version.filter(|node| node.text() == Some(API_VERSION)).map(|node| node.line);
    let is_own = version.and_then(Node::text).is_some_and(|text| text.starts_with("kindrs"));
    let fields = reader.section(Field { name: "--config", node: root }, &CLUSTER)?;
    for (name, expected) in
        [("kind", "Cluster"), ("apiVersion", if is_own { OWN_API_VERSION } else { API_VERSION })]
    {
        match reader.text(fields.get(name)) {
            Some(text) if text == expected => {}
            found => {
                let line = fields.get(name).map_or(root.line, |field| field.line());
                let found = found.map_or("is missing".into(), |text| format!("cannot be {text:?}"));
                reader.fault(line, format!("`{name}` {found}; write `{name}: {expected}`"));
            }
        }
    }

    let per_directory = fields.get("perDirectory");
    let per_directory = per_directory.filter(|field| reader.boolean(Some(*field)) == Some(true));
    let own = per_directory.and_then(|field| reader.check(field.line(), directory::resolve(place)));
    let (name, name_line, own) = name(reader, &fields, overrides, own);
    let version_image = version_image(reader, &fields, overrides);
    let image = overrides.image.as_deref().filter(|image| !image.is_empty());
    let image = image.or(overrides.version.and(version_image.as_deref()));
    reader.check(NO_LINE, image.map_or(Ok(()), names::check_image));
    let engines = engines::read_all(reader, fields.get("engines"));
    let mut networking = networking::read(reader, fields.get("networking"), !engines.is_empty());
    networking.load_balancer |= overrides.load_balancer;
    let mut nodes = node::read_all(
        reader,
        fields.get("nodes"),
        &name,
        &networking,
        image,
        &engines,
        &overrides.nodes,
    );
    for node in nodes.iter_mut().filter(|node| node.image.is_none()) {
        node.image.clone_from(&version_image);
    }
    for node in nodes.iter_mut().filter(|node| node.role != Role::Etcd) {
        add_devices(&mut node.devices, overrides.devices.iter().cloned());
    }
    let trusted = reader.list(fields.get("trustedCAs"));
    let mut spec = ClusterSpec {
        extras: Extras {
            files: files::read_all(reader, fields.get("files"), &nodes),
            cloud_provider: files::read_cloud_provider(reader, fields.get("cloudProvider")),
            registries: registries::read_all(reader, fields.get("registries")),
            local_registry: registries::read_local(reader, fields.get("registry"))
                .or_else(|| overrides.registry.then(Default::default)),
            ingress: ingress::read(reader, fields.get("ingress"), overrides.ingress),
            metrics: reader.boolean(fields.get("metrics")).unwrap_or(false) || overrides.metrics,
            failover_secs: failover_secs(reader, fields.get("failoverAfter")),
            trusted_cas: trusted
                .into_iter()
                .filter_map(|ca| content::read_pem(reader, Some(ca)))
                .collect(),
        },
        nodes,
        name,
        networking,
        feature_gates: reader.map(fields.get("featureGates"), Reader::boolean, |gate, _| {
            names::check_flag_word(gate)
        }),
        runtime_config: reader.map(fields.get("runtimeConfig"), Reader::text, |key, value| {
            names::check_flag_word(key)?;
            if value.is_empty() { Ok(()) } else { names::check_flag_word(value) }
        }),
        kubeadm_patches: patch::read_kubeadm(reader, &fields),
        containerd_patches: patch::read_containerd(reader, &fields),
        keeps_load_balancer: false,
        original_control_plane: None,
        service_addresses: Vec::new(),
        engines,
        provenance: None,
    };
    overrides.turn_off(&mut spec);
    engines::check(reader, fields.get("engines"), &spec);
    reader.check(name_line, check_host_names(&spec));
    let directory = written_setup::directory(reader, &fields, place);
    let written = written_setup::read(&fields, &directory);
    let setup = match fields.get("setup") {
        Some(field) if written.as_ref().is_some_and(WrittenSetup::refers_to_stored) => {
            if !overrides.may_use_stored {
                let text = "a step that says `stored` is for `apply` to the cluster that has it; write that step out";
                reader.fault(field.line(), text);
            }
            Setup::default()
        }
        _ => setup::read(reader, &fields, &directory),
    };
    let flags = overrides.record(&spec);
    if per_directory.is_some() {
        spec.free_ports(&flags.ports, overrides.ingress.is_some());
    }
    spec.provenance = Some(Provenance { flags, setup: written, directory: own });
    Some((spec, setup, timers(reader, &fields)))
}

fn timers(reader: &mut Reader, fields: &Fields) -> Timers {
    let mut timers = Timers::default();
    for timer in Timer::ALL {
        let name = timer.field();
        let Some(field) = fields.get(name) else { continue };
        let is_off = field.node.boolean() == Some(false);
        let text = if is_off { Some("false".to_owned()) } else { reader.text(Some(field)) };
        let Some(text) = text else { continue };
        let delay = text.parse().map_err(|why| format!("`{name}` cannot be {text:?}: {why}"));
        if let Some(delay) = reader.check(field.line(), delay) {
            timers.set(timer, delay, false);
        }
    }
    timers
}

/// Below five seconds, a busy host would make healthy nodes fail.
fn failover_secs(reader: &mut Reader, field: Option<Field>) -> Option<u64> {
    let text = reader.text(field)?;
    let time = duration::parse(&text).ok().filter(|time| time.subsec_nanos() == 0);
    let secs = time.map(|time| time.as_secs()).filter(|secs| (5..=3600).contains(secs));
    let complaint =
        format!("`failoverAfter` takes whole seconds from 5s to 1h, such as 10s, not {text:?}");
    reader.check(field?.line(), secs.ok_or(complaint))
}

/// Returns the image for the Kubernetes version that was asked for, if one was.
fn version_image(reader: &mut Reader, fields: &Fields, overrides: &Overrides) -> Option<String> {
    let written = fields.get("kubernetesVersion").and_then(|field| {
        let parsed = reader.text(Some(field))?.parse::<KubernetesVersion>();
        Some((reader.check(field.line(), parsed)?, field.line()))
    });
    let (version, line) = overrides.version.map(|version| (version, NO_LINE)).or(written)?;
    if let Some(warning) = version.warning() {
        reader.warn(line, warning);
    }
    Some(version.image())
}

/// Returns the cluster's name, the line that gave it, and the directory if it is that one's cluster.
fn name(
    reader: &mut Reader,
    fields: &Fields,
    overrides: &Overrides,
    own: Option<Directory>,
) -> (ClusterName, usize, Option<Directory>) {
    let field = fields.get("name");
    let mut written = reader.text(field);
    if let Some(own) = &own {
        written = Some(directory::cluster_name(own, written.as_deref()));
    }
    let given = overrides.name.clone().filter(|name| !name.is_empty());
    let own = own.filter(|_| given.is_none() || given == written);
    let line = field.filter(|_| given.is_none()).map_or(NO_LINE, |field| field.line());
    let Some(text) = given.or(written) else { return (ClusterName::default(), NO_LINE, None) };
    let name = ClusterName::new(&text).map_err(|error| error.to_string());
    (reader.check(line, name).unwrap_or_default(), line, own)
}
