//! Putting images into nodes, sending each node only what it lacks.

mod archive;
mod blobs;
mod catalog;
mod follow;
pub mod inventory;
mod links;
mod name;
mod overlay2;
mod payload;
mod pulls;
mod split;
mod storage;
mod store;
#[cfg(test)]
mod tests;
mod upper;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use futures::future::{join_all, try_join_all};

use self::archive::Archive;
use self::catalog::Packed;
pub use self::follow::follow;
use self::inventory::{Inventory, Scope};
use self::links::Links;
pub use self::name::normalize;
pub use self::pulls::are_served;
use self::store::Store;
use super::Progress;
use super::Report::{Notice, Status};
use crate::base::error::{Hint, Report, Result, WrapErr, all_ok, combine, eyre, message};
use crate::base::{deadline, verbose};
use crate::engine::{Engine, Image};
use crate::node::Node;

/// An image in the engine, and the names that nodes should know it by.
struct Wanted {
    image: Image,
    names: BTreeSet<String>,
}

#[derive(Clone, Copy)]
pub enum Images<'a> {
    Engine(&'a [String]),
    Archives(&'a [PathBuf]),
}

/// Loads images and marks them as loaded. Returns the names that the nodes know them by.
pub async fn into_nodes(
    engine: &Engine,
    nodes: &[Node],
    images: Images<'_>,
    scope: Scope,
    progress: &Progress,
) -> Result<BTreeSet<String>> {
    // A node that cannot say fails in the load, which goes on with the others.
    let before = join_all(nodes.iter().map(Inventory::read)).await;
    let send = async {
        match images {
            Images::Engine(references) => docker_images(engine, nodes, references, progress).await,
            Images::Archives(paths) => archives(nodes, paths, |_, _| true, progress).await,
        }
    };
    let (names, served) = tokio::join!(Box::pin(send), Box::pin(pulls::serve(nodes)));
    let names = names?;
    inventory::mark(nodes, &names, scope).await?;
    served?;
    let free =
        async |(node, before): (_, Result<_>)| inventory::free_replaced(node, &before?).await;
    all_ok(join_all(nodes.iter().zip(before).map(free)).await).map(|()| names)
}

/// Copies images from the engine, and returns their names in the nodes. A node that fails does not
/// stop the others.
async fn docker_images(
    engine: &Engine,
    nodes: &[Node],
    references: &[String],
    progress: &Progress,
) -> Result<BTreeSet<String>> {
    let wanted = look_up(engine, references).await?;
    let names = wanted.iter().flat_map(|wanted| wanted.names.clone()).collect();
    copy(engine, nodes, wanted, progress).await.map(|()| names)
}

/// Copies one image from the engine into nodes under another name.
pub async fn under_name(
    engine: &Engine,
    nodes: &[Node],
    reference: &str,
    name: &str,
    progress: &Progress,
) -> Result<()> {
    let mut wanted = look_up(engine, &[reference.to_owned()]).await?;
    wanted.iter_mut().for_each(|wanted| wanted.names = [name.to_owned()].into());
    copy(engine, nodes, wanted, progress).await
}

async fn copy(
    engine: &Engine,
    nodes: &[Node],
    wanted: Vec<Wanted>,
    progress: &Progress,
) -> Result<()> {
    let mut errors = Vec::new();
    let surveys = join_all(nodes.iter().map(|node| async {
        let store = Store::survey(node).await?;
        let lacking = reuse(&store, &wanted, progress).await?;
        Ok((store, lacking))
    }));
    let mut targets = successes(surveys.await, &mut errors);
    targets.retain(|(_, lacking)| !lacking.is_empty());
    if !targets.is_empty() {
        errors.extend(export_and_send(engine, &wanted, &targets, progress).await.err());
    }
    combine(errors)
}

/// Copies the images in Docker or OCI archives, which may be gzipped or be pipes. Returns their names.
async fn archives(
    nodes: &[Node],
    paths: &[PathBuf],
    wants: impl Fn(&Node, &str) -> bool,
    progress: &Progress,
) -> Result<BTreeSet<String>> {
    let Some(arch) = nodes.first().map(|node| &node.engine().facts().arch) else {
        return Ok(BTreeSet::new());
    };
    // Bad input shows before any node has changed.
    let mut opened = Vec::new();
    for path in paths {
        progress(Status(format!("reading {}", path.display())));
        let read = async {
            let archive = Archive::open(path.clone()).await?;
            Ok::<_, Report>((catalog::read(&archive, arch).await?, archive))
        };
        opened.push(read.await.wrap_err_with(|| format!("cannot load {}", path.display()))?);
    }
    let mut errors = Vec::new();
    for (images, archive) in &opened {
        let stores = successes(join_all(nodes.iter().map(Store::survey)).await, &mut errors);
        let due = |node| images.iter().filter(|image| wants(node, image.label())).collect();
        let jobs = stores.iter().map(|store| (store, due(&store.node)));
        errors.extend(send(archive, jobs.collect(), progress).await.err());
    }
    let images = opened.into_iter().flat_map(|(images, _)| images);
    combine(errors).map(|()| images.flat_map(|image| image.names).collect())
}

/// Copies images from a container that runs containerd, to each node those that it `wants` by name.
pub async fn from_node(
    source: &Node,
    nodes: &[Node],
    names: &[String],
    wants: impl Fn(&Node, &str) -> bool,
    progress: &Progress,
) -> Result<()> {
    let archive = tempfile::NamedTempFile::new()?;
    let mut file = tokio::fs::File::from_std(archive.reopen()?);
    let export = inventory::ctr(source, ["images", "export", "--local", "-"]).args(names);
    export.deadline(deadline::secs(900)).stream_to(&mut file).await?;
    archives(nodes, &[archive.path().to_owned()], wants, progress).await.map(drop)
}

async fn look_up(engine: &Engine, references: &[String]) -> Result<Vec<Wanted>> {
    let images = try_join_all(references.iter().map(|name| engine.inspect_image(name))).await?;
    let mut wanted = BTreeMap::new();
    for (reference, image) in references.iter().zip(images) {
        let image = image
            .ok_or_else(|| eyre!("image {reference:?} is not present locally"))
            .hint(format!("build it, or run `docker pull {reference}`"))?;
        let tags: Vec<String> = image.tags.iter().map(|tag| name::normalize(tag)).collect();
        let name = name::normalize(reference);
        let is_id = !tags.contains(&name) && !reference.contains('@');
        let entry =
            wanted.entry(image.id.clone()).or_insert(Wanted { image, names: BTreeSet::new() });
        entry.names.extend(if is_id { tags } else { vec![name] });
    }
    Ok(wanted.into_values().collect())
}

/// Names the images that the node already has, and returns the IDs of the others.
async fn reuse(store: &Store, wanted: &[Wanted], progress: &Progress) -> Result<BTreeSet<String>> {
    let mut lacking = BTreeSet::new();
    for Wanted { image, names } in wanted {
        let unpacked = store.unpacked(&image.layers) == image.layers.len();
        match store.record_of(&image.id).filter(|_| unpacked) {
            Some(record) => {
                store.tag(record, names).await?;
                let shown = names.first().unwrap_or(&image.id);
                progress(Notice(format!("{} already has {shown}", store.node.name())));
            }
            None => drop(lacking.insert(image.id.clone())),
        }
    }
    Ok(lacking)
}

async fn export_and_send(
    engine: &Engine,
    wanted: &[Wanted],
    targets: &[(Store, BTreeSet<String>)],
    progress: &Progress,
) -> Result<()> {
    let needed = |id: &String| targets.iter().any(|(_, lacking)| lacking.contains(id));
    let wanted: Vec<_> = wanted.iter().filter(|wanted| needed(&wanted.image.id)).collect();
    let upper = |Wanted { image, .. }: &&Wanted| {
        let stores = targets.iter().filter(|(_, lacking)| lacking.contains(&image.id));
        let known = stores.map(|(store, _)| store.unpacked(&image.layers)).min();
        (image.clone(), known.unwrap_or(0))
    };
    let uppers: Vec<_> = wanted.iter().map(upper).collect();
    let near = targets.iter().find(|(store, _)| store.node.engine().is(engine));
    if let Some((store, _)) =
        near.filter(|_| upper::is_worthwhile(&engine.facts().image_store, &uppers))
    {
        progress(Status("reading new layers from the engine".to_owned()));
        let sent = async {
            let archive = upper::export(&store.node, uppers).await?;
            send_exported(engine, &archive, &wanted, targets, progress).await
        };
        let Err(error) = sent.await else { return Ok(()) };
        tracing::debug!(target: verbose::STEPS, "cannot do without an export: {}", message(&error));
    }
    // By ID, because a tag may move meanwhile.
    let ids: Vec<String> = wanted.iter().map(|wanted| wanted.image.id.clone()).collect();
    progress(Status("exporting from the engine".to_owned()));
    let archive = Archive::receive(engine.save(&ids).await?).await?;
    send_exported(engine, &archive, &wanted, targets, progress).await
}

async fn send_exported(
    engine: &Engine,
    archive: &Archive,
    wanted: &[&Wanted],
    targets: &[(Store, BTreeSet<String>)],
    progress: &Progress,
) -> Result<()> {
    let exported = catalog::read(archive, &engine.facts().arch).await?;
    let mut images = BTreeMap::new();
    for Wanted { image: Image { id, .. }, names } in wanted {
        let found = exported.iter().find(|packed| [&packed.source, &packed.id].contains(&id));
        let mut packed = found.ok_or_else(|| eyre!("the engine did not export {id}"))?.clone();
        packed.names = names.clone();
        // The containerd store's ID is a repository digest. The next load recognises the image by it.
        if let Some(name) = names.first().filter(|_| packed.id != *id) {
            packed.names.insert(format!("{}@{id}", name::repository(name)));
        }
        images.insert(id, packed);
    }
    let jobs = targets
        .iter()
        .map(|(store, ids)| (store, ids.iter().filter_map(|id| images.get(id)).collect()));
    send(archive, jobs.collect(), progress).await
}

async fn send(
    archive: &Archive,
    jobs: Vec<(&Store, Vec<&Packed>)>,
    progress: &Progress,
) -> Result<()> {
    let missing = jobs.iter().flat_map(|(store, images)| store.missing_layers(images));
    let missing: Vec<_> = missing.collect();
    progress(Status("sending layers".to_owned()));
    payload::verify(archive, &missing).await?;
    let large = jobs.iter().flat_map(|(store, images)| store.split_missing(images).0);
    let links = std::iter::repeat_n(Links::new(&Vec::from_iter(large)), jobs.len());
    let results = join_all(jobs.iter().zip(links).map(|((store, images), links)| async move {
        let node = store.node.name();
        let sent = store.import(archive, images, links, progress).await;
        let sent = sent.wrap_err_with(|| format!("cannot load images into {node}"))?;
        let names: Vec<&str> = images.iter().map(|image| image.label()).collect();
        progress(Notice(format!(
            "{node} got {} ({})",
            names.join(", "),
            indicatif::HumanBytes(sent)
        )));
        Ok(())
    }));
    all_ok(results.await)
}

fn successes<T>(results: Vec<Result<T>>, errors: &mut Vec<Report>) -> Vec<T> {
    results
        .into_iter()
        .filter_map(|result| result.map_err(|error| errors.push(error)).ok())
        .collect()
}
