//! Having nodes answer a pull of a loaded image with that image. `agent/images.rs` does the answering.

use futures::future::{join_all, try_join_all};

use crate::base::error::{Result, all_ok};
use crate::base::script::script;
use crate::image::Agent;
use crate::node::Node;
use crate::render::paths::SERVES_LOADED;

/// Does nothing if this machine has no agent, and skips nodes that cannot use one.
pub(super) async fn serve(nodes: &[Node]) -> Result<()> {
    let Some(first) = nodes.first() else { return Ok(()) };
    let Ok(agent) = Agent::find(None, &first.engine().facts().arch).await else { return Ok(()) };
    let stamp = &agent.stamp()?;
    let one = async |node: &Node| {
        let switch = || node.command(script!("serve-loaded")).args([stamp]).run();
        if !switch().await?.is_empty() {
            agent.update_in(node).await?;
            switch().await?;
        }
        Ok(())
    };
    all_ok(join_all(nodes.iter().map(one)).await)
}

/// Returns whether pods with `imagePullPolicy: Always` get loaded images on all of these nodes.
pub async fn are_served(nodes: &[Node]) -> Result<bool> {
    let paths = [SERVES_LOADED, &Agent::program()];
    let reads = nodes.iter().flat_map(|node| paths.map(|path| node.read(path)));
    Ok(try_join_all(reads).await?.iter().all(Option::is_some))
}
