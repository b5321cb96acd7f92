//! Seeds. Each is a label on an empty volume: made in one step, and read without a container.

use std::io::BufReader;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use sha2::{Digest, Sha256};

use super::Kind;
use crate::base::error::{Result, message};
use crate::base::verbose;
use crate::engine::{Container, Engine, Volume};
use crate::render::seed::Seed;
use crate::state::labels;

/// The version of a seed's content and encoding.
const FORMAT: u32 = 1;

/// The cache's place for the seed of one image and one set of settings.
pub struct SeedSlot {
    key: String,
    image: String,
}

impl SeedSlot {
    pub fn new(control_plane: &Container, settings: &str) -> Self {
        let key = format!(
            "{FORMAT}/{}/{}",
            control_plane.image_id,
            hex::encode(Sha256::digest(settings))
        );
        Self { key, image: control_plane.image.clone() }
    }

    /// A damaged one is a miss, and is removed.
    pub async fn load(&self, engine: &Engine) -> Result<Option<Seed>> {
        for volume in engine.list_volumes(&format!("{}={}", labels::SEED, self.key)).await? {
            match decode(volume.labels.get(labels::SEED_OBJECTS).map_or("", String::as_str)) {
                Ok(seed) => return Ok(Some(seed)),
                Err(error) => {
                    tracing::debug!(target: verbose::STEPS, "{} is damaged: {}", volume.name, message(&error));
                    engine.remove_volume(&volume.name).await?;
                }
            }
        }
        Ok(None)
    }

    /// Does nothing if another command was quicker.
    pub async fn store(&self, engine: &Engine, seed: &Seed) -> Result<()> {
        if self.load(engine).await?.is_some() {
            return Ok(());
        }
        let labels = [
            (labels::SEED.into(), self.key.clone()),
            (labels::SEED_OBJECTS.into(), encode(seed)?),
            (labels::PREPARED_NAME.into(), self.image.clone()),
        ];
        engine
            .create_volume(&Volume { name: super::volume_name("seed"), labels: labels.into() })
            .await?;
        super::trim(engine, Kind::Seed).await
    }
}

/// gzip brings a checksum.
fn encode(seed: &Seed) -> Result<String> {
    let mut gzip = GzEncoder::new(Vec::new(), flate2::Compression::default());
    std::io::Write::write_all(&mut gzip, &serde_json::to_vec(seed)?)?;
    Ok(BASE64_STANDARD.encode(gzip.finish()?))
}

fn decode(text: &str) -> Result<Seed> {
    let gzip = BASE64_STANDARD.decode(text)?;
    Ok(serde_json::from_reader(BufReader::new(GzDecoder::new(&gzip[..])))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_damage_gives_another_seed() {
        let seed: Seed =
            serde_json::from_str(r#"{"roles": [{"name": "a"}, {"name": "b"}]}"#).unwrap();
        let text = encode(&seed).unwrap();
        assert_eq!(decode(&text).unwrap(), seed);
        for at in 0..text.len() {
            assert!(decode(&text[..at]).is_err(), "cut at {at}");
            let changed = format!("{}x{}", &text[..at], &text[at + 1..]);
            assert!(decode(&changed).ok().is_none_or(|read| read == seed), "changed at {at}");
        }
    }
}
