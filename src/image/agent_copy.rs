//! Putting the agent into a container.

use bytes::Bytes;
use futures::{StreamExt, stream};
use tokio_util::io::ReaderStream;

use super::Agent;
use crate::base::error::Result;
use crate::base::script::script;
use crate::node::{Files, Node};
use crate::render::paths::AGENT;

const BLOCK: u64 = 512;

impl Agent {
    /// Returns the path of the program that runs the agent in a container.
    pub fn program() -> String {
        format!("{AGENT}/run")
    }

    /// Returns what tells this build from others. A whole copy has it in the file `stamp`.
    pub fn stamp(&self) -> Result<String> {
        let sizes = self.files.iter().map(|(_, source)| Ok(std::fs::metadata(source)?.len()));
        Ok(format!("{} {}", env!("CARGO_PKG_VERSION"), sizes.sum::<Result<u64>>()?))
    }

    /// Gives a running node this build, unless it has it. Other commands may be doing the same.
    pub async fn update_in(&self, node: &Node) -> Result<()> {
        if node.read_text(&format!("{AGENT}/stamp")).await? == Some(self.stamp()?) {
            return Ok(());
        }
        let new = format!("{AGENT}.{:08x}", rand::random::<u32>());
        self.copy_as(&new, node, Files::new()).await?;
        node.command(script!("adopt-agent")).args([&new, AGENT]).run().await.map(drop)
    }

    /// Copies the agent, and `more` with it.
    pub async fn copy_to(&self, node: &Node, more: Files) -> Result<()> {
        self.copy_as(AGENT, node, more).await
    }

    async fn copy_as(&self, home: &str, node: &Node, more: Files) -> Result<()> {
        let once = |bytes: Vec<u8>| stream::iter([Ok(Bytes::from(bytes))]).boxed();
        let mut parts = Vec::new();
        for (name, source) in &self.files {
            let file = tokio::fs::File::open(source).await?;
            let size = file.metadata().await?.len();
            let mut header = tar::Header::new_gnu();
            header.set_path(format!("{}/{name}", &home[1..]))?;
            header.set_size(size);
            header.set_mode(0o755);
            header.set_uid(0);
            header.set_gid(0);
            header.set_cksum();
            parts.extend([
                once(header.as_bytes().into()),
                ReaderStream::with_capacity(file, 1 << 20).boxed(),
                once(vec![0; (size.next_multiple_of(BLOCK) - size) as usize]),
            ]);
        }
        let rest =
            more.file(format!("{home}/run"), 0o755, include_str!("../../templates/node/agent"));
        parts.push(once(rest.file(format!("{home}/stamp"), 0o644, self.stamp()?).to_tar()?));
        node.engine().upload(node.id(), "/", stream::iter(parts).flatten()).await
    }
}
