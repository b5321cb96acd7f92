//! Getting the very same image onto the other engines of a cluster.

use super::find::{ensure_node, pull};
use super::{Progress, Report, is_ours};
use crate::base::deadline;
use crate::base::error::{Result, WrapErr, eyre};
use crate::config::ClusterSpec;
use crate::engine::{Engine, Image};

/// Finds a node image like [`ensure_node`], but on any engine of the cluster. Returns that engine
/// too.
pub async fn find_node(
    own: &Engine,
    spec: &ClusterSpec,
    name: Option<&str>,
    progress: &Progress,
) -> Result<(Engine, String)> {
    let mut source = own.clone();
    if let Some(name) = name.filter(|_| spec.spans_engines())
        && own.inspect_image(name).await?.is_none()
    {
        for other in &spec.engines {
            let other = own.peer(other).await?;
            if other.inspect_image(name).await?.is_some() {
                source = other;
                break;
            }
        }
    }
    let image = ensure_node(&source, name, &spec.extras, progress).await?;
    Ok((source, image))
}

/// Returns the reference by which `to` has the image that `from` calls `name`.
pub async fn share(from: &Engine, name: &str, to: &Engine, progress: &Progress) -> Result<String> {
    if from.is(to) {
        return Ok(name.to_owned());
    }
    let machine = to.remote_host().unwrap_or(&to.facts().host_name);
    let image = from.inspect_image(name).await?;
    let image = image.ok_or_else(|| eyre!("the engine has no image {name}"))?;
    let has = async |name: &str| {
        Result::<_>::Ok(to.inspect_image(name).await?.is_some_and(|other| is_same(&image, &other)))
    };
    let is_id = name.starts_with("sha256:");
    let send = async {
        if has(name).await? {
            return Ok(name.to_owned());
        }
        let mut id = image.id.clone();
        if !has(&id).await? {
            let is_pulled = image.has_digest && !is_id && !is_ours(&image.labels);
            // The name may stand for another image by now.
            if is_pulled
                && pull(to, name, deadline::secs(15), progress).await.is_ok()
                && has(name).await?
            {
                return Ok(name.to_owned());
            }
            progress(Report::Status(format!("sending {name} to {machine}")));
            let loaded = to.load(from.save(&[id]).await?).await?.pop();
            id = loaded.ok_or_else(|| eyre!("the engine did not say what it has loaded"))?;
        }
        // Only a pull gives an image its digest.
        if is_id || name.contains('@') {
            return Ok(id);
        }
        to.tag_image(&id, name).await.map(|()| name.to_owned())
    };
    Box::pin(send).await.wrap_err_with(|| format!("cannot get the image {name} to {machine}"))
}

/// Compares images by content, as Docker's two image stores give one image different IDs.
fn is_same(a: &Image, b: &Image) -> bool {
    (&a.layers, &a.labels, &a.entrypoint, &a.cmd) == (&b.layers, &b.labels, &b.entrypoint, &b.cmd)
}
