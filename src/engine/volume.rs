//! Named volumes.

use std::collections::{BTreeMap, HashMap};

use bollard::{models, query_parameters as query};

use super::Engine;
use super::container::short;
use super::request::{call, found, refusal, url_safe};
use crate::base::error::Result;

#[derive(Clone, Debug, PartialEq)]
pub struct Volume {
    pub name: String,
    pub labels: BTreeMap<String, String>,
}

impl From<models::Volume> for Volume {
    fn from(volume: models::Volume) -> Self {
        Self { name: volume.name, labels: volume.labels.into_iter().collect() }
    }
}

impl Engine {
    /// Creates a volume. If the name is taken, returns the volume that has it.
    pub async fn create_volume(&self, volume: &Volume) -> Result<Volume> {
        let request = models::VolumeCreateRequest {
            name: Some(volume.name.clone()),
            labels: Some(volume.labels.clone().into_iter().collect()),
            ..Default::default()
        };
        let what = format!("create volume {}", volume.name);
        call(&what, self.docker.create_volume(request)).await.map(Volume::from)
    }

    /// Returns the volumes that carry a label, sorted by name.
    pub async fn list_volumes(&self, label: &str) -> Result<Vec<Volume>> {
        let filters = Some(HashMap::from([("label".to_owned(), vec![label.to_owned()])]));
        let request = self.docker.list_volumes(Some(query::ListVolumesOptions { filters }));
        let listed = call("list volumes", request).await?.volumes.into_iter().flatten();
        let mut volumes: Vec<_> = listed.map(Volume::from).collect();
        volumes.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(volumes)
    }

    /// Removes a volume, unless it is absent or another container still uses it.
    pub async fn remove_volume(&self, name: &str) -> Result<()> {
        let request =
            self.docker.remove_volume(url_safe(name)?, None::<query::RemoveVolumeOptions>);
        match found(call(&format!("remove volume {}", short(name)), request).await) {
            Err(error) if refusal(&error).is_some_and(|refusal| refusal.status == 409) => Ok(()),
            other => other.map(drop),
        }
    }
}
