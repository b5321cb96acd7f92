//! Making a cluster match a config.

use super::planner::Planner;
use super::step::{Change, Step, Volumes};
use super::{recover, resize};
use crate::base::error::{Hint, Result, eyre};
use crate::config::diff::{self, Diff, Update};
use crate::config::{ClusterSpec, NodeSpec, edits};
use crate::render;
use crate::state::{Group, ObservedNode};

pub struct Wanted {
    pub spec: ClusterSpec,
    /// Leaves all other nodes as they are.
    pub workers_only: bool,
    /// Whether the nodes that it lacks may be removed.
    pub prune: bool,
    pub volumes: Volumes,
    /// The containers of its registries that do not run.
    pub stopped_registries: Vec<String>,
}

impl Wanted {
    /// Refuses a plan that destroys data, unless the user has asked for that.
    pub fn permits(&self, steps: &[Step]) -> Result<()> {
        let doomed: Vec<_> = steps.iter().flat_map(Step::destroys_data_of).cloned().collect();
        if self.prune || doomed.is_empty() {
            return Ok(());
        }
        Err(eyre!("the config lacks {}", doomed.join(", ")).hint("--prune removes such nodes"))
    }
}

pub fn plan(p: &mut Planner<'_>, wanted: &Wanted) -> Result<()> {
    let Wanted { spec: config, workers_only, volumes, stopped_registries, .. } = wanted;
    render::check::check(config)?;
    if p.now.nodes.is_empty() || p.now.never_served() {
        if *workers_only {
            return Err(eyre!("cluster {:?} has no control plane for workers to join", p.now.name)
                .hint("leave out --workers-only to create it"));
        }
        p.on(p.now.names(|node| !node.is_missing()), Step::RemoveRemains);
        p.push(Step::CreateCluster(config.clone().into()));
        return Ok(());
    }

    let is_ours = |node: &ObservedNode| !workers_only || node.group == Group::Worker;
    // A worker can be removed as it is; other nodes may be needed for the quorum.
    let mut surplus = diff::diff(&p.now.spec()?, config, *workers_only)
        .map(|diff| diff.remove)
        .unwrap_or_default();
    surplus.retain(|name| p.now.node(name).is_some_and(|node| node.group == Group::Worker));
    recover::prepare(p, |node| is_ours(node) && !surplus.contains(&node.name), &[])?;
    resize::forget(p, *volumes, is_ours)?;

    let Diff { api_port, shared, update, add, remove } =
        diff::diff(&p.now.spec()?, config, *workers_only)?;
    resize::check_volumes(p, &remove, *volumes);
    if !stopped_registries.is_empty()
        || (!shared.is_empty() && config.extras.local_registry.is_some())
    {
        p.push(Step::StartRegistries {
            extras: config.extras.clone().into(),
            stopped: stopped_registries.clone(),
        });
    }
    let front = p.now.spec()?.endpoint_host();
    let restarts = |node: &ObservedNode| {
        update.iter().any(|update| update.needs_new_container && update.node.name == node.name)
            || (api_port.is_some() && node.name == front)
    };
    p.on(p.now.names(|node| node.group.is_server() && restarts(node)), Step::CheckDurable);
    if let Some(port) = api_port {
        let old = p.now.spec()?;
        let mut spec = p.now.spec()?;
        spec.networking.api_server_port = port;
        let field = "networking.apiServerPort";
        let change = Change {
            title: format!("{field} (restarts its container)"),
            edits: edits::of_field(field, &old, &spec),
        };
        p.push(Step::Replace { spec: spec.clone().into(), name: front });
        p.settle();
        p.push(Step::Commit { spec: spec.into(), changes: vec![change] });
    }
    for update in update {
        update_node(p, update)?;
    }
    if !shared.is_empty() {
        reconfigure(p, config, &shared)?;
    }
    if !workers_only && p.now.stored()?.provenance != config.provenance {
        let spec = ClusterSpec { provenance: config.provenance.clone(), ..p.now.spec()? };
        p.push(Step::Commit { spec: spec.into(), changes: Vec::new() });
    }
    let mut spec = p.now.spec()?;
    if *workers_only {
        spec.stay_schedulable();
    }
    resize::add(p, spec, &add)?;
    resize::remove(p, &remove, *volumes)?;
    p.settle();
    Ok(())
}

fn update_node(
    p: &mut Planner<'_>,
    Update { node, fields, needs_new_container }: Update,
) -> Result<()> {
    let current = p.now.spec()?;
    let old = current.get(&node.name)?;
    let with = |node: &NodeSpec| {
        let mut spec = current.clone();
        spec.nodes
            .iter_mut()
            .filter(|old| old.name == node.name)
            .for_each(|old| old.clone_from(node));
        Box::new(spec)
    };
    // The labels are stored only once they are set.
    if needs_new_container {
        let NodeSpec { mounts, ports, resources, devices, .. } = node.clone();
        let spec = with(&NodeSpec { mounts, ports, resources, devices, ..old.clone() });
        p.push(Step::Replace { spec, name: node.name.clone() });
        p.settle();
    }
    let note = if needs_new_container { " (restarts the node)" } else { "" };
    let title = format!("{}: {}{note}", node.name, fields.join(", "));
    p.push(Step::Commit {
        spec: with(&node),
        changes: vec![Change { title, edits: edits::of_node(old, &node) }],
    });
    Ok(())
}

/// Takes over the top-level fields that can change in place.
fn reconfigure(p: &mut Planner<'_>, config: &ClusterSpec, fields: &[&str]) -> Result<()> {
    let old = p.now.spec()?;
    let ClusterSpec { extras, service_addresses, networking, .. } = config.clone();
    let mut spec = ClusterSpec { extras, service_addresses, ..old.clone() };
    spec.networking.api_proxy = networking.api_proxy;
    spec.networking.load_balancer = networking.load_balancer;
    let change = |field: &&str| Change {
        title: (*field).to_owned(),
        edits: edits::of_field(field, &old, &spec),
    };
    let changes = fields.iter().map(change).collect();
    p.push(Step::Reconfigure { spec: spec.into(), changes });
    p.settle();
    Ok(())
}
