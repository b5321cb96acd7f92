//! The record of the steps that a cluster has had. As a ConfigMap, it outlasts any node and travels
//! with snapshots.

use std::io::{BufReader, Write};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use crate::base::deadline;
use crate::base::error::{Hint, Result, WrapErr, eyre};
use crate::kube::{Api, retry_for};
use crate::plan::available::text;
use crate::plan::setup::Record;
use crate::provision::Env;
use crate::provision::existing::Existing;
use crate::render::lines;

const NAME: &str = "kindrs-setup";
const FORMAT: &str = "1";

fn path() -> String {
    format!("/api/v1/namespaces/kube-system/configmaps/{NAME}")
}

pub async fn recorded(env: &Env) -> Result<Record> {
    let read = async { Existing::read(env, &[]).await?.api().await?.fetch(&path()).await };
    let found = read.await.wrap_err("cannot tell which steps of the setup have run")?;
    found.map_or(Ok(Record::default()), |map| decode(&map["data"]))
}

fn decode(data: &Value) -> Result<Record> {
    let format = &data["format"];
    if format != FORMAT {
        return Err(eyre!(
            "the ConfigMap {NAME} has format {format}, and this kindrs reads format {FORMAT}"
        )
        .hint("upgrade kindrs"));
    }
    let unpack = |packed: &str| {
        let bytes = BASE64_STANDARD.decode(packed)?;
        Result::<_>::Ok(serde_json::from_reader(BufReader::new(GzDecoder::new(&bytes[..])))?)
    };
    let details = data["details"].as_str().map(unpack).transpose();
    let details = details.wrap_err(format!("cannot read the ConfigMap {NAME}"));
    let details = details.hint("delete it from kube-system; every step then runs again")?;
    Ok(Record {
        steps: text(&data["steps"]).lines().map(String::from).collect(),
        details: details.unwrap_or_default(),
    })
}

/// The details are compressed, as a ConfigMap holds only 1 MiB.
fn encode(Record { steps, details }: &Record) -> Result<Value> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::default());
    packer.write_all(&serde_json::to_vec(details)?)?;
    let details = BASE64_STANDARD.encode(packer.finish()?);
    Ok(json!({"format": FORMAT, "steps": lines(steps), "details": details}))
}

pub(super) async fn store(api: &Api, record: &Record) -> Result<()> {
    let map = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"namespace": "kube-system", "name": NAME},
        "data": encode(record)?,
    });
    retry_for(deadline::secs(60), async || api.apply(&path(), &map).await)
        .await
        .wrap_err("cannot record the setup's progress")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Clusters with such a record exist, so the fixture never changes.
    #[test]
    fn a_record_without_details_opens_and_can_get_some() {
        let mut record = decode(&json!({"format": "1", "steps": "a\nb\n"})).unwrap();
        assert_eq!(record.steps, ["a", "b"]);
        record.details.pulled.insert(("a:1".into(), "sha256:a".into()));
        assert_eq!(decode(&encode(&record).unwrap()).unwrap(), record);
    }
}
