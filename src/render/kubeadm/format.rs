//! Writes the documents as one version of kubeadm reads them.

use semver::Version;
use serde_json::{Map, Value, json};

use super::args;
use super::documents::Documents;
use super::kind::{Kind, api_version};
use super::values::set_default;
use super::versions::has_v1beta4;
use crate::base::error::Result;
use crate::base::yaml;

pub fn write(mut documents: Documents, version: &Version) -> Result<String> {
    if has_v1beta4(version) {
        to_v1beta4(&mut documents);
    } else {
        to_v1beta3(&mut documents);
    }
    let Documents { cluster, init, join, kubelet, proxy } = documents;
    let bodies = [Some(cluster), Some(init), Some(join), Some(kubelet), proxy];
    let mut texts = Vec::new();
    for (kind, body) in Kind::ALL.into_iter().zip(bodies) {
        let Some(Value::Object(body)) = body else { continue };
        let mut document = Map::new();
        document.insert("apiVersion".to_owned(), api_version(kind, version).into());
        document.insert("kind".to_owned(), kind.name().into());
        document.extend(body);
        remove_nulls(&mut document);
        texts.push(yaml::to_string(&document)?);
    }
    Ok(texts.join("---\n"))
}

fn to_v1beta4(Documents { cluster, init, join, .. }: &mut Documents) {
    if take(cluster, "/featureGates/PublicKeysECDSA") == true {
        set_default(&mut cluster["encryptionAlgorithm"], "ECDSA-P256");
    }
    if let timeout @ Value::String(_) = take(join, "/discovery/timeout") {
        set_default(&mut join["timeouts"]["discovery"], timeout);
    }
    if let timeout @ Value::String(_) = take(cluster, "/apiServer/timeoutForControlPlane") {
        for document in [&mut *init, &mut *join] {
            let field = &mut document["timeouts"]["controlPlaneComponentHealthCheck"];
            set_default(field, timeout.clone());
        }
    }
    for document in [cluster, init, join] {
        for place in args::PLACES {
            document.pointer_mut(place).into_iter().for_each(args::to_list);
        }
    }
}

fn to_v1beta3(Documents { cluster, init, join, .. }: &mut Documents) {
    if take(cluster, "/encryptionAlgorithm") == "ECDSA-P256" {
        set_default(&mut cluster["featureGates"]["PublicKeysECDSA"], true);
    }
    // These two are already among the skipped phases.
    take(cluster, "/dns/disabled");
    take(cluster, "/proxy");
    let timeout = take(init, "/timeouts")["controlPlaneComponentHealthCheck"].take();
    set_default(&mut cluster["apiServer"]["timeoutForControlPlane"], timeout);
    let timeout = take(join, "/timeouts")["discovery"].take();
    set_default(&mut join["discovery"]["timeout"], timeout);
    for document in [cluster, init, join] {
        for place in args::PLACES {
            let flags = document.pointer_mut(place).and_then(Value::as_object_mut);
            for flag in flags.into_iter().flat_map(Map::values_mut) {
                *flag = json!(args::values(flag).last());
            }
        }
    }
}

fn take(document: &mut Value, pointer: &str) -> Value {
    document.pointer_mut(pointer).map(Value::take).unwrap_or_default()
}

fn remove_nulls(fields: &mut Map<String, Value>) {
    fields.retain(|_, value| !value.is_null());
    fields.values_mut().filter_map(Value::as_object_mut).for_each(remove_nulls);
}
