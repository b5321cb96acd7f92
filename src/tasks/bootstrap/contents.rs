//! The tasks of the create sequence that only some origins have.

use futures::TryFutureExt;
use tokio_util::sync::CancellationToken;

use super::new_nodes::NewNodes;
use super::objects::SavedObjects;
use super::origin::{Origin, Original};
use crate::base::error::{Hint, Result, eyre};
use crate::image::load;
use crate::image::load::inventory::{self, Scope};
use crate::pipeline::Handoff;
use crate::provision::control_plane::load_until;
use crate::provision::env::unplanned;
use crate::provision::ids::TaskId::{self, Preload, ReadObjects, Reissue, Verify, WriteObjects};
use crate::render::components::API_SERVER;

pub(super) async fn work(
    id: TaskId,
    origin: Origin<'_>,
    new: &NewNodes<'_>,
    saved: &Handoff<SavedObjects>,
) -> Result<()> {
    let (env, closed) = (new.env, || eyre!("the snapshot is not open; this is a bug in kindrs"));
    match (id, origin) {
        (ReadObjects, Origin::Clone(Original { spec, snapshot })) => {
            let source = new.source.lock().await;
            let source = source.as_ref().ok_or_else(closed)?;
            let database = source.database(spec).await?.ok_or_else(|| {
                eyre!("the snapshot {:?} has no database of etcd", snapshot.manifest.name)
                    .hint("a cluster whose etcd is external or mounted cannot be cloned")
            })?;
            let first = new.first()?;
            let files = new.saved.get(first.name())?;
            let roots = source.roots(files, &first.effective.certificates_dir).await?;
            saved.put(SavedObjects { database, roots });
            Ok(())
        }
        (WriteObjects, Origin::Clone(_)) => {
            let (first, written) = (new.first()?, CancellationToken::new());
            // An API server reads this key among its options, before it turns to etcd.
            let key = format!("{}/sa.key", first.effective.certificates_dir);
            let load =
                load_until(first, API_SERVER, ("service-account-signing-key-file", &key), &written);
            let write = saved.get()?.write(new).map_ok(|()| written.cancel());
            tokio::try_join!(load, write).map(drop)
        }
        (Reissue, Origin::Clone(_)) => saved.get()?.reissue_encrypted(new).await,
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
