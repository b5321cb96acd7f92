//! A node's logs, laid out as kind lays them out.

use std::io::{Read, Seek};
use std::path::Path;

use futures::FutureExt;
use serde_json::Value;
use tokio::fs;
use tokio_util::io::StreamReader;

use super::files::{all, create_dir, save, write};
use crate::base::deadline;
use crate::base::error::{Result, WrapErr, eyre};
use crate::base::script::script;
use crate::engine::{Container, ContainerSpec, State};
use crate::node::{Command, Node};
use crate::state::labels;

const JOURNALS: [(&str, &[&str]); 3] = [
    ("journal.log", &[]),
    ("kubelet.log", &["--unit=kubelet.service"]),
    ("containerd.log", &["--unit=containerd.service"]),
];

pub(super) async fn export_node(node: &Node, dir: &Path) -> Result<()> {
    let dir = &dir.join(node.name());
    create_dir(dir).await?;
    let engine = node.engine();
    let id = node.id();
    let container = engine.inspect(id).await?;
    let running = container.state == State::Running;
    let inspect = async {
        let mut details = engine.inspect_json(id).await?;
        hide_proxy_logins(&mut details);
        Ok(serde_json::to_string_pretty(&[details])? + "\n")
    };
    let version = async {
        node.read("/kind/version").await?.ok_or_else(|| eyre!("the node has no /kind/version"))
    };
    let mut jobs = vec![
        save(dir, "inspect.json", inspect).boxed(),
        save(dir, "serial.log", engine.logs(id)).boxed(),
        save(dir, "kubernetes-version.txt", version).boxed(),
        async move {
            let copied = copy_var_log(node, running, dir).await;
            copied.wrap_err_with(|| format!("cannot collect /var/log of {}", node.name()))
        }
        .boxed(),
    ];
    if running {
        jobs.push(save_journals(node, dir).boxed());
        jobs.push(save_output(node.command(script!("list-images")), dir, "images.log").boxed());
    } else {
        let state = container.state;
        jobs.push(save_stored_journals(node, &container, dir).boxed());
        let why = async move { Ok(format!("A node that is {state} cannot list its images.\n")) };
        jobs.push(save(dir, "images.log", why).boxed());
    }
    all(jobs).await
}

async fn save_journals(node: &Node, dir: &Path) -> Result<()> {
    let one = |(file, args): (&'static str, &[&str])| {
        save_output(node.command(script!("read-journal")).args(args), dir, file)
    };
    all(JOURNALS.map(one).into()).await
}

/// A node that is stopped or frozen runs no command, so another container reads its journal.
async fn save_stored_journals(node: &Node, container: &Container, dir: &Path) -> Result<()> {
    let engine = node.engine();
    let cluster = container.labels.get(labels::CLUSTER).cloned().unwrap_or_default();
    let spec = ContainerSpec {
        name: format!("{}_journal-{:08x}", node.name(), rand::random::<u32>()),
        image: container.image_id.clone(),
        labels: [(labels::HELPER.to_owned(), cluster)].into(),
        entrypoint: Some(vec!["cat".into()]),
        mounts_from: Some(container.id.clone()),
        ..ContainerSpec::default()
    };
    // Errors name the node, and not its helper.
    let read = async |helper: &Node| {
        save_journals(&Node::new(engine.clone(), helper.id().to_owned(), node.name()), dir).await
    };
    Node::with_helper(engine, &spec, read).await
}

async fn save_output(command: Command, dir: &Path, file: &str) -> Result<()> {
    let mut spool = fs::File::from_std(tempfile::tempfile_in(dir)?);
    let received = command.deadline(deadline::secs(600)).stream_to(&mut spool).await;
    let mut spool = spool.into_std().await;
    let path = dir.join(file);
    spool.rewind()?;
    let save =
        move || write(spool, &path).wrap_err_with(|| format!("cannot write {}", path.display()));
    received.and(tokio::task::spawn_blocking(save).await?)
}

async fn copy_var_log(node: &Node, running: bool, dir: &Path) -> Result<()> {
    let mut spool = fs::File::from_std(tempfile::tempfile_in(dir)?);
    let received = async {
        if running {
            let pack = node.command(script!("pack-logs")).deadline(deadline::secs(600));
            pack.stream_to(&mut spool).await?;
        } else if let Some(tar) = node.engine().download(node.id(), "/var/log").await? {
            tokio::io::copy(&mut StreamReader::new(tar), &mut spool).await?;
        }
        Ok(())
    };
    let received = received.await;
    // What did arrive is worth having.
    let mut spool = spool.into_std().await;
    let dir = dir.to_owned();
    spool.rewind()?;
    let unpacked = tokio::task::spawn_blocking(move || unpack(spool, &dir)).await?;
    received.and(unpacked)
}

/// Takes only regular files with plain names under `log/`, so nothing can land outside `dir`.
fn unpack(tar: impl Read, dir: &Path) -> Result<()> {
    for entry in tar::Archive::new(tar).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        let Ok(name) = path.strip_prefix("log") else { continue };
        let (Some(parent), true) = (name.parent(), entry.header().entry_type().is_file()) else {
            continue;
        };
        // Secrets could not be hidden in the binary journal, which is saved as text.
        if name.iter().all(|part| part != "..") && !name.starts_with("journal") {
            std::fs::create_dir_all(dir.join(parent))?;
            write(&mut entry, &dir.join(name))?;
        }
    }
    Ok(())
}

/// Redacts proxy passwords, as log bundles end up in bug reports and CI artifacts.
fn hide_proxy_logins(details: &mut Value) {
    let env = details.pointer_mut("/Config/Env").and_then(Value::as_array_mut);
    for variable in env.into_iter().flatten() {
        if let Some((name, url)) = variable.as_str().and_then(|text| text.split_once('='))
            && name.to_lowercase().ends_with("_proxy")
            && let Some((login, host)) = url.rsplit_once('@')
        {
            let scheme = login.find("://").map_or("", |at| &login[..at + 3]);
            *variable = format!("{name}={scheme}redacted@{host}").into();
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tar::{EntryType, Header};

    use super::*;

    #[test]
    fn proxy_logins_are_hidden() {
        let env = ["HTTP_PROXY=http://u:p@ss@h:1", "https_proxy=u:p@h", "NO_PROXY=h", "A=b@c"];
        let mut details = json!({"Config": {"Env": env}});
        hide_proxy_logins(&mut details);
        let hidden = ["HTTP_PROXY=http://redacted@h:1", "https_proxy=redacted@h", env[2], env[3]];
        assert_eq!(details["Config"]["Env"], json!(hidden));
    }

    #[test]
    fn an_archive_cannot_write_outside_its_directory() {
        let outer = tempfile::tempdir().unwrap();
        let dir = outer.path().join("node");
        let mut tar = tar::Builder::new(Vec::new());
        let absolute = outer.path().join("absolute");
        for (name, kind) in [
            ("log/link", EntryType::Symlink),
            ("log/link/through", EntryType::Regular),
            ("log/../above", EntryType::Regular),
            (absolute.to_str().unwrap(), EntryType::Regular),
            ("log/pods/a.log", EntryType::Regular),
        ] {
            let mut header = Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_entry_type(kind);
            header.set_link_name("..").unwrap();
            header.set_size(0);
            header.set_cksum();
            tar.append(&header, std::io::empty()).unwrap();
        }
        unpack(tar.into_inner().unwrap().as_slice(), &dir).unwrap();
        assert!(dir.join("pods/a.log").is_file());
        assert_eq!(std::fs::read_dir(outer.path()).unwrap().count(), 1);
    }
}
