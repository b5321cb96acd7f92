//! Saving an entry of the setup cache, which must not open the cluster that it is saved from.
//!
//! The nodes' credentials and etcd's files stay out. The objects go in under keys that no cluster has,
//! from which a clone moves them to its own as it does for any snapshot.

use futures::future::try_join_all;

use crate::base::error::{Hint, Report, Result, eyre};
use crate::base::yaml;
use crate::etcd::{Database, Directories, Local};
use crate::pki::{self, Reissuer, Roots};
use crate::provision::Env;
use crate::provision::existing::Existing;
use crate::provision::kubeadm_node::KubeadmNode;
use crate::render::clone::{KUBELET_KEYS, certificate_files, rekeyed, rekeyed_secret};
use crate::render::paths::CONFIG;
use crate::render::stored::is_encrypted;
use crate::snapshot::{Draft, LeftOut};
use crate::state::Cluster;

/// How much of the end of a login's certificate tells it from all others.
const SIGNATURE_CHARS: usize = 160;

pub(super) struct Keyless<'a> {
    existing: Existing<'a>,
    certificates: String,
    /// etcd's directories, by node.
    etcd: Vec<(String, Directories)>,
    roots: Roots,
    /// Texts by which a copy of one of the cluster's credentials is known.
    traces: Vec<String>,
}

impl<'a> Keyless<'a> {
    pub async fn read(env: &'a Env) -> Result<Self> {
        let existing = Existing::read(env, &[]).await?;
        let first = existing.control_plane().await?;
        let certificates = first.effective.certificates_dir.clone();
        let (roots, logins) = tokio::try_join!(own_roots(first), logins(first))?;
        let member = async |machine: &KubeadmNode| {
            let local = Local::of(&machine.node).await?;
            let directories = local.map(|local| Directories::of(Some(&local.pod)));
            Result::<_>::Ok(directories.map(|own| (machine.name().to_owned(), own)))
        };
        let etcd = try_join_all(existing.running().map(member)).await?;
        let traces = [roots.traces(), logins].concat();
        Ok(Self {
            existing,
            certificates,
            etcd: etcd.into_iter().flatten().collect(),
            roots,
            traces,
        })
    }

    /// Copies the nodes, which must be paused, without their keys. Returns etcd's database.
    pub async fn copy(&self, draft: &Draft, cluster: &Cluster) -> Result<Database> {
        let etcd = self.etcd.iter().flat_map(|(_, own)| [own.data.as_str(), own.log.as_str()]);
        let keys = certificate_files(&self.certificates);
        let left_out = LeftOut {
            credentials_in: Some(&self.certificates),
            in_var: etcd.chain(keys.iter().map(String::as_str)).chain([KUBELET_KEYS]).collect(),
        };
        let read = async |(name, directories): &(String, Directories)| {
            draft.database(cluster.get(name)?, directories).await
        };
        let (databases, ()) = tokio::try_join!(
            try_join_all(self.etcd.iter().map(read)),
            draft.copy(cluster, &left_out)
        )?;
        Database::furthest(databases.into_iter().flatten())
            .ok_or_else(|| eyre!("the cluster's etcd is external or mounted"))
    }

    /// Adds the objects, and refuses what still holds a credential.
    pub async fn finish(&self, draft: &Draft, cluster: &Cluster, objects: &Database) -> Result<()> {
        let add = async {
            let roots = tokio::task::spawn_blocking(Roots::generate).await??;
            let reissuer = Reissuer::new(&self.roots, &roots)?;
            self.check_encrypted(objects, &reissuer).await?;
            let file = objects.rewrite(objects.revision(), |key, value| {
                let value = rekeyed(&reissuer, key, value);
                let text = String::from_utf8_lossy(value.as_deref().unwrap_or_default());
                match self.traces.iter().any(|trace| text.contains(trace)) {
                    true => Err(holds_credential(key)),
                    false => Ok(value),
                }
            })?;
            draft.put_objects(file, &roots).await
        };
        let (found, ()) = tokio::try_join!(draft.find(cluster, &self.traces), add)?;
        found.map_or(Ok(()), |place| Err(holds_credential(&place)))
    }

    /// Only the API can read Secrets that are encrypted at rest, and nothing here can change them.
    async fn check_encrypted(&self, objects: &Database, reissuer: &Reissuer) -> Result<()> {
        let mut secrets = objects.entries_below("/registry/secrets/");
        if !secrets.any(|entry| entry.is_ok_and(|(_, value)| is_encrypted(&value))) {
            return Ok(());
        }
        let secrets = self.existing.api().await?.fetch_all("/api/v1/secrets").await?;
        match secrets.iter().find(|secret| rekeyed_secret(reissuer, secret).is_some()) {
            Some(secret) => Err(holds_credential(&format!(
                "the encrypted Secret {}",
                secret["metadata"]["name"]
            ))),
            None => Ok(()),
        }
    }
}

fn holds_credential(place: &str) -> Report {
    eyre!("{place} holds a key or a token of this cluster, which the cache must not have").hint(
        "keep it in a Secret that pods mount as a volume, or make it in a step that is not cached",
    )
}

/// Returns the cluster's root keys, except mounted ones, which every cluster of this config has.
async fn own_roots(KubeadmNode { node, spec, effective, .. }: &KubeadmNode) -> Result<Roots> {
    let read = async |file: String| {
        let path = format!("{}/{file}", effective.certificates_dir);
        let text = if spec.is_mounted(&path) { None } else { node.read_text(&path).await? };
        Result::<_>::Ok(text.map(|text| (file, text)))
    };
    let files = try_join_all(Roots::files().map(read)).await?;
    Ok(files.into_iter().flatten().collect())
}

/// Returns traces of the admin's kubeconfig and of the bootstrap token, which steps may have copied.
async fn logins(KubeadmNode { node, .. }: &KubeadmNode) -> Result<Vec<String>> {
    let (admin, config) = tokio::try_join!(
        node.read_from_image("/etc/kubernetes/admin.conf"),
        node.read_from_image(CONFIG)
    )?;
    let certificate = pki::encoded(&pki::embedded(&admin)?.1.cert);
    let signature = &certificate[certificate.len().saturating_sub(SIGNATURE_CHARS)..];
    let documents = yaml::documents(&config)?;
    let tokens = documents.iter().filter_map(|own| own.pointer("/discovery/bootstrapToken/token"));
    Ok(tokens.filter_map(|token| token.as_str()).chain([signature]).map(str::to_owned).collect())
}
