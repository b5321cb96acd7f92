//! What a clone changes in the create sequence.

use super::nodes::{Cloning, Original};
use super::objects::SavedObjects;
use crate::base::error::{Hint, Report, Result, eyre};
use crate::provision::new_nodes::{NewNodes, NodeTask};
use crate::provision::probe::CrashScope;
use crate::render::clone::SavedFiles;
use crate::tasks::create::Sequence;

const COPYING: &str = "Copying the saved objects";

impl Cloning<'_> {
    pub fn extend<'a>(&'a self, sequence: &mut Sequence<'a>) {
        sequence.extensions.push(self);
        // The logs by which a pod's crash is known may be the original's.
        sequence.crash_scope = CrashScope::Units;
        let Sequence { work, base, .. } = sequence;
        for done in [base.pod_ranges, base.mark, base.upload_config, base.manifests, base.addons] {
            work.skip(done);
        }
        let task = NodeTask::new("read-objects", "Reading the saved objects").part_of(COPYING);
        let read = work.add(
            task.within(900)
                .after(base.containers)
                .run(async |new, _| self.read_objects(new).await),
        );
        let task = NodeTask::new("write-objects", "Writing the saved objects").part_of(COPYING);
        let write =
            work.add(task.waits().within(900).after([base.etcd, read]).before(base.stored).run(
                async |new, _| {
                    self.objects.get()?.write(new, self.names.get()?, self.first_files(new)?).await
                },
            ));
        // The API server's start leaves a core free for this.
        let task = NodeTask::new("verify", "Checking the snapshot").hidden().waits();
        work.add(task.within(3600).after(write).run(async |_, _| self.verify().await));
        let task = NodeTask::new("reissue", "Checking the Secrets' tokens").hidden().waits();
        work.add(task.within(900).after(base.api).run(async |new, _| {
            self.objects.get()?.reissue_encrypted(new, self.first_files(new)?).await
        }));
    }

    async fn read_objects(&self, new: &NewNodes<'_>) -> Result<()> {
        let Original { spec, snapshot } = self.original;
        let source = self.source.lock().await;
        let source = source.as_ref().ok_or_else(closed)?;
        let database = source.database(spec).await?.ok_or_else(|| {
            eyre!("the snapshot {:?} has no database of etcd", snapshot.manifest.name)
                .hint("a cluster whose etcd is external or mounted cannot be cloned")
        })?;
        let first = new.first()?;
        let roots = source.roots(self.first_files(new)?, &first.effective.certificates_dir).await?;
        self.objects.put(SavedObjects { database, roots });
        Ok(())
    }

    fn first_files(&self, new: &NewNodes<'_>) -> Result<&SavedFiles> {
        self.saved.get(new.first_name()?)
    }

    async fn verify(&self) -> Result<()> {
        let source = self.source.lock().await.take().ok_or_else(closed)?;
        let verified = source.verify().await;
        source.close(verified).await
    }
}

fn closed() -> Report {
    eyre!("the snapshot is not open; this is a bug in kindrs")
}
