//! The tasks of the create sequence that only some origins have.

use futures::TryFutureExt;
use tokio_util::sync::CancellationToken;

use super::control_plane::load_until;
use super::new_nodes::NewNodes;
use super::origin::{Origin, Original};
use crate::config::ClusterSpec;
use crate::error::{Result, eyre};
use crate::etcd::Database;
use crate::image::load;
use crate::image::load::inventory::{self, Scope};
use crate::render::clone::Renaming;
use crate::render::components::API_SERVER;
use crate::tasks::common::handoff::Handoff;
use crate::tasks::common::probe::{self, Suspects};
use crate::tasks::env::unplanned;
use crate::tasks::ids::TaskId::{self, Preload, ReadObjects, Verify, WriteObjects};

pub(super) async fn work(
    id: TaskId,
    origin: Origin<'_>,
    new: &NewNodes<'_>,
    saved: &Handoff<Database>,
) -> Result<()> {
    let (env, closed) = (new.env, || eyre!("the snapshot is not open; this is a bug in kindrs"));
    match (id, origin) {
        (ReadObjects, Origin::Clone(Original { spec, .. })) => {
            let source = new.source.lock().await;
            source.as_ref().ok_or_else(closed)?.database(spec).await.map(|found| saved.put(found))
        }
        (WriteObjects, Origin::Clone(original)) => {
            let (first, written) = (new.first()?, CancellationToken::new());
            // An API server reads this key among its options, before it turns to etcd.
            let key = format!("{}/sa.key", first.effective.certificates_dir);
            let load =
                load_until(first, API_SERVER, ("service-account-signing-key-file", &key), &written);
            let write =
                write_objects(saved.get()?, original.spec, new).map_ok(|()| written.cancel());
            tokio::try_join!(load, write).map(drop)
        }
        (Verify, Origin::Clone(_)) => {
            let source = new.source.lock().await.take().ok_or_else(closed)?;
            let verified = source.verify().await;
            source.close(verified).await
        }
        (Preload, Origin::Setup { images, loaded }) => {
            let nodes: Vec<_> = new.all()?.iter().map(|machine| machine.node.clone()).collect();
            let progress = env.quiet_progress(id);
            let load = load::docker_images(&env.engine, &nodes, images, &progress)
                .and_then(async |names| inventory::mark(&nodes, &names, Scope::Cluster).await);
            // After a failure, the setup's own step tries again, and reports it.
            if load.await.is_ok() {
                loaded.get_or_init(|| ());
            }
            Ok(())
        }
        _ => unplanned(id),
    }
}

async fn write_objects(
    database: &Database,
    original: &ClusterSpec,
    new: &NewNodes<'_>,
) -> Result<()> {
    let (node, renaming) = (&new.etcd_member()?.node, Renaming::new(original, new.spec));
    let renamed =
        |entry: Result<_>| entry.and_then(|(key, value)| renaming.apply(key, value)).transpose();
    let write = async {
        let gateway = probe::etcd_gateway(node).await?;
        gateway.put(database.entries().filter_map(renamed)).await
    };
    probe::unless_crashing(&[node], Suspects::Units, write).await
}
