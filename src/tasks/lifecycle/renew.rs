//! Renewing every certificate below the CAs. It needs no API, so it also revives an expired cluster.

use super::settle;
use crate::base::error::Result;
use crate::base::script::script;
use crate::config::Role;
use crate::node::Files;
use crate::pipeline::{PerNode, Task};
use crate::provision::credentials::{self, Authorities, ETCD_CERTIFICATES};
use crate::provision::existing::Existing;
use crate::provision::ids::TaskId::{KubeletCerts, Reload, ServerCerts};
use crate::provision::{Env, configs};
use crate::render::paths::CONFIG;

/// `names` are all nodes, which have to run.
pub async fn renew(env: &Env, names: &[String]) -> Result<()> {
    let existing = Existing::read(env, names).await?;
    let spec = &existing.spec;
    let authorities =
        Authorities::read(existing.machine(existing.cluster.control_plane()?.name())?).await?;
    let tasks = [
        Task::on(&existing.targets_with(&[Role::ControlPlane, Role::Etcd]), ServerCerts),
        Task::on(names, KubeletCerts),
        Task::on(names, Reload).after_own(&[ServerCerts, KubeletCerts]),
    ];
    let restarted = PerNode::new(names);
    let work = async |id, name: &str| {
        let machine = existing.machine(name)?;
        let node = &machine.node;
        match id {
            ServerCerts if machine.spec.role == Role::Etcd => {
                for certificate in ETCD_CERTIFICATES {
                    machine.kubeadm(CONFIG, &["certs", "renew", certificate]).await?;
                }
                Ok(())
            }
            ServerCerts => {
                machine.kubeadm(CONFIG, &["certs", "renew", "all"]).await?;
                node.write(&credentials::with_etcd_client(
                    spec,
                    machine,
                    &authorities,
                    Files::new(),
                )?)
                .await
            }
            KubeletCerts => {
                let addresses = configs::addresses(spec, node).await?;
                node.write(&credentials::for_kubelet(machine, &authorities.cluster, &addresses)?)
                    .await
            }
            // etcd and the API server pick up new files by themselves, so the API stays up throughout.
            _ => {
                let now =
                    node.command(script!("restart-kubelet")).args(["controllers"]).run().await?;
                restarted.put(name, now.trim().parse()?)
            }
        }
    };
    env.run(tasks, work).await?;
    let times = names.iter().map(|name| Ok((name.as_str(), *restarted.get(name)?)));
    settle::await_usable_since(&existing, times.collect::<Result<_>>()?).await
}
