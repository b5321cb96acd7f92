//! Applying manifests.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io::Read;

use futures::{StreamExt, stream};
use serde_json::{Value, json};

use crate::base::error::{Hint, Result, WrapErr, all_ok, bail, ensure, eyre};
use crate::base::{deadline, yaml};
use crate::health::diagnosis::Budget;
use crate::health::workloads::Workloads;
use crate::kube::{Api, retry_for};
use crate::plan::available::{self, Kind, Subject, namespace_of};
use crate::plan::setup::{self, Created, ObjectId, Stage};

/// The size limit of one file, one URL or one program's output.
pub(super) const MAX_BYTES: usize = 32 << 20;
const AT_ONCE: usize = 16;

pub(super) fn text(source: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MAX_BYTES, "it is over the limit of {} MiB", MAX_BYTES >> 20);
    String::from_utf8(bytes).map_err(|_| eyre!("it is not UTF-8").hint("save it as UTF-8"))
}

/// Returns the objects in YAML or JSON, with lists taken apart.
pub(super) fn parse(text: &str) -> Result<Vec<Value>> {
    let mut objects = Vec::new();
    for (document, number) in yaml::manifests(text)?.into_iter().zip(1..) {
        let found = unpack(document).wrap_err_with(|| format!("document {number}"))?;
        for object in &found {
            for field in ["/apiVersion", "/kind", "/metadata/name"] {
                let is_there = object
                    .pointer(field)
                    .and_then(Value::as_str)
                    .is_some_and(|text| !text.is_empty());
                ensure!(is_there, "document {number} has no `{}`", field[1..].replace('/', "."));
            }
        }
        objects.extend(found);
    }
    Ok(objects)
}

/// Returns a list's items, or any other document as it is. Only objects have names.
fn unpack(mut document: Value) -> Result<Vec<Value>> {
    let kind = available::text(&document["kind"]);
    if kind != "List" && (!kind.ends_with("List") || document["metadata"]["name"].is_string()) {
        return Ok(vec![document]);
    }
    // The API never sees a list, so nobody else would find these faults.
    let mut fields = document.as_object().into_iter().flat_map(|fields| fields.keys());
    let known = ["apiVersion", "kind", "metadata", "items"];
    if let Some(field) = fields.find(|field| !known.contains(&field.as_str())) {
        bail!("a list has no field `{field}`; its objects go under `items`");
    }
    match document.get_mut("items").map(Value::take) {
        Some(Value::Array(items)) => Ok(items),
        Some(Value::Null) => Ok(Vec::new()),
        _ => bail!("`items` has to be a list; begin each object in it with `- `"),
    }
}

/// Returns once the workloads among the objects are available, and their hooks answer. Those that are
/// new are added to `created`, also if it fails.
pub(super) async fn apply(
    workloads: &Workloads<'_>,
    objects: &[Value],
    created: &RefCell<Vec<Created>>,
    budget: Budget,
    report: impl Fn(String),
) -> Result<()> {
    let subjects = Subject::all_in(objects, "default");
    let among = |kinds: &[Kind]| -> Vec<_> {
        subjects.iter().filter(|subject| kinds.contains(&subject.kind)).cloned().collect()
    };
    for (stage, due) in setup::stages(objects) {
        if stage == Stage::OwnTypes {
            workloads.await_all(&among(&[Kind::CustomResourceDefinition]), budget, &report).await?;
            let hooks = among(&Kind::HOOKS);
            workloads.await_all(&hooks, budget, &report).await?;
        }
        send(workloads.api, &due, created, budget).await?;
    }
    workloads.await_all(&subjects, budget, report).await
}

/// An object, and its place in the API.
struct Located<'a> {
    id: ObjectId,
    path: String,
    object: &'a Value,
    /// Whether this is the last version of the object in the step. Only that one is applied.
    is_last: bool,
}

/// Uses `namespace` for an object that names none.
async fn locate<'a>(api: &Api, objects: &[&'a Value], namespace: &str) -> Result<Vec<Located<'a>>> {
    let mut seen = BTreeSet::new();
    let mut all = Vec::new();
    for &object in objects.iter().rev() {
        let mut id = ObjectId::of(object, namespace);
        let found = api
            .type_of(object)
            .await
            .wrap_err_with(|| format!("cannot apply the {} {}", id.kind, id.name))?;
        id.namespace.take_if(|_| !found.is_namespaced());
        let path = found.path(namespace_of(object, namespace), &id.name);
        all.push(Located { is_last: seen.insert(id.clone()), id, path, object });
    }
    all.reverse();
    Ok(all)
}

async fn send(
    api: &Api,
    objects: &[&Value],
    created: &RefCell<Vec<Created>>,
    budget: Budget,
) -> Result<()> {
    let send = async |Located { id, path, object, is_last }: &Located<'_>| {
        let request = async || match is_last {
            true => api.apply_or_create(path, object).await,
            // It still has to be valid.
            false => api.try_apply(path, object).await.map(|_| None),
        };
        let uid = retry_for(budget.left().min(deadline::secs(60)), request).await;
        let uid = uid.wrap_err_with(|| format!("cannot apply the {id}"))?;
        created.borrow_mut().extend(uid.map(|uid| Created {
            id: id.clone(),
            path: path.clone(),
            uid,
        }));
        Ok(())
    };
    let (last, earlier): (Vec<_>, Vec<_>) =
        locate(api, objects, "default").await?.into_iter().partition(|one| one.is_last);
    for batch in earlier.chunks(8 * AT_ONCE).chain(last.chunks(8 * AT_ONCE)) {
        all_ok(stream::iter(batch).map(&send).buffered(AT_ONCE).collect::<Vec<_>>().await)?;
    }
    Ok(())
}

/// Returns whether applying these objects would change any. `namespace` is for an object that names
/// none.
pub(super) async fn any_differs(api: &Api, objects: &[&Value], namespace: &str) -> Result<bool> {
    let content = |mut object: Value| {
        let changing = json!({"resourceVersion": null, "generation": null, "managedFields": null});
        json_patch::merge(&mut object, &json!({"metadata": changing, "status": null}));
        object
    };
    // If an object cannot be applied, its step has to run and say why.
    let Ok(all) = locate(api, objects, namespace).await else { return Ok(true) };
    for Located { path, object, .. } in all.iter().filter(|one| one.is_last) {
        let (live, wanted) = tokio::join!(api.fetch(path), api.try_apply(path, object));
        if live?.zip(wanted.ok()).is_none_or(|(live, wanted)| content(live) != content(wanted)) {
            return Ok(true);
        }
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::error::message;

    const MAP: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata:\n  text: |\n    one\n    two\n";

    #[test]
    fn a_manifest_as_people_save_it_gives_the_same_objects() {
        let clean = parse(MAP).unwrap();
        assert_eq!(clean[0]["data"]["text"], "one\ntwo\n");
        for text in [
            format!("\u{feff}{MAP}"),
            MAP.replace('\n', "\r\n"),
            format!("---\n# nothing\n---\n{MAP}---\n"),
            serde_json::to_string_pretty(&clean[0]).unwrap().replace("  ", "\t"),
            serde_json::json!({"kind": "List", "items": clean}).to_string(),
        ] {
            assert_eq!(parse(&text).unwrap(), clean, "{text:?}");
        }
        assert_eq!(parse(&format!("{MAP}---\n").repeat(3000)).unwrap().len(), 3000);
    }

    #[test]
    fn no_object_is_lost_to_a_malformed_list_or_a_missing_separator() {
        let item = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}";
        for (text, words) in [
            (format!("kind: List\nitems: {item}"), "has to be a list"),
            ("kind: ConfigMapList\nitems: a".into(), "has to be a list"),
            (format!("kind: List\nitems:\nobjects: [{item}]"), "no field `objects`"),
            (MAP.repeat(2), "second `kind` and `metadata`, near line 10"),
            (
                "kind: List\nitems:\n- kind: A\n  metadata: {}\n  kind: B\n  metadata: {}".into(),
                "second",
            ),
        ] {
            let refusal = message(&parse(&text).unwrap_err());
            assert!(refusal.contains(words), "{text}: {refusal}");
        }
        let own = "{apiVersion: a.io/v1, kind: AllowList, metadata: {name: a}, items: []}";
        assert_eq!(parse(own).unwrap()[0]["kind"], "AllowList");
        assert_eq!(parse(&format!("{MAP}  kind: kind\n  metadata: metadata\n")).unwrap().len(), 1);
    }

    #[test]
    fn what_is_no_manifest_is_refused_with_its_cause() {
        let refusal =
            |bytes: &[u8]| message(&text(bytes).and_then(|text| parse(&text)).unwrap_err());
        assert_eq!(
            refusal(format!("{MAP}---\nreplicas: 2").as_bytes()),
            "document 2 has no `apiVersion`"
        );
        assert_eq!(refusal(b"<html>"), "document 1 has no `apiVersion`");
        assert_eq!(refusal(b"\xff\xfea\0"), "it is not UTF-8");
        assert_eq!(refusal(&vec![b' '; MAX_BYTES + 1]), "it is over the limit of 32 MiB");
    }
}
