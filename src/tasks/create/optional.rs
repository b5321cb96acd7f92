//! The add-ons that only some configs ask for.

use super::cluster::INSTALLING;
use super::nodes;
use super::sequence::{Base, Sequence};
use crate::addons::{ingress, optional, registry};
use crate::provision::new_nodes::{NewNodes, NodeTask};

/// Without `installs`, the cluster has their objects and images already.
pub fn add_optional_addons(sequence: &mut Sequence<'_>, installs: bool) {
    let Base { groundwork, lock, boot, workers, etcd, api, addons, ready, .. } = sequence.base;
    let Sequence { spec, work, wait, .. } = sequence;
    let extras = &spec.extras;
    if let Some(task) = nodes::load_api_proxy(spec) {
        work.add(task.after([boot, workers]));
    }
    if extras.local_registry.is_some() {
        let start = async |new: &NewNodes<'_>, _: &str| {
            registry::start(new.env, &new.spec.extras, &new.site.get()?.host).await
        };
        // The node image comes first, as that may build what the registry's needs.
        work.add(registry::task().after([groundwork.network, lock]).run(start));
    }
    let has_ingress = extras.ingress.is_some();
    let image = (installs && has_ingress).then(|| work.add(ingress_image().after(etcd)));
    let wants_any = installs && (has_ingress || extras.metrics);
    let objects = wants_any.then(|| work.add(optional_addons().after(addons).after(image)));
    if has_ingress {
        work.add(ingress_ports().after(api).after(objects));
    }
    if installs && has_ingress {
        wait.add(ingress_ready().after(ready));
    }
}

fn ingress_image<'a>() -> NodeTask<'a> {
    ingress::load_task().run(async |new: &NewNodes<'_>, _| {
        ingress::load_image(new.env, new.spec, &new.control_planes()?).await
    })
}

fn optional_addons<'a>() -> NodeTask<'a> {
    NodeTask::new("optional-addons", "Installing optional add-ons")
        .part_of(INSTALLING)
        .run(async |new, _| optional::install_all(new.spec, new.first()?, new.env.events()).await)
}

fn ingress_ports<'a>() -> NodeTask<'a> {
    let task = NodeTask::new("ingress-ports", "Opening ports for Ingresses").part_of(INSTALLING);
    task.within(3600).run(async |new, _| {
        ingress::publish(new.env, new.spec, Some(new.first()?.api().await?)).await
    })
}

fn ingress_ready<'a>() -> NodeTask<'a> {
    ingress::wait_task().run(async |new: &NewNodes<'_>, _| {
        ingress::await_serving(new.env, new.spec, &new.control_planes()?).await
    })
}
