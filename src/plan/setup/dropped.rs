//! What earlier steps have put into a cluster, and its setup no longer has.

use std::collections::BTreeSet;

use super::inputs::{Inputs, ObjectId};
use super::ledger::{Created, Details, Release};
use crate::config::setup::{Action, Chart};

impl Release {
    pub fn of(Chart { namespace, name, .. }: &Chart) -> Self {
        Self { namespace: namespace.clone(), name: name.clone() }
    }
}

/// Returns the dropped objects in removal order, and the dropped releases. No object counts as
/// dropped while a step's inputs cannot be read.
pub fn dropped<'a>(
    details: &Details,
    actions: impl IntoIterator<Item = &'a Action>,
    inputs: &[Inputs],
) -> (Vec<Created>, Vec<Release>) {
    let release = |action: &Action| match action {
        Action::Chart(chart) => Some(Release::of(chart)),
        _ => None,
    };
    let wanted: BTreeSet<_> = actions.into_iter().filter_map(release).collect();
    let releases = details.releases.difference(&wanted).cloned().collect();
    if inputs.iter().any(|inputs| inputs.digest.is_none()) {
        return (Vec::new(), releases);
    }
    let ids = inputs.iter().flat_map(|inputs| &inputs.objects);
    let ids: BTreeSet<_> = ids.flat_map(|id| [id.clone(), id.without_namespace()]).collect();
    let namespaces = ids.iter().filter_map(|id| id.namespace.as_ref());
    let namespaces: BTreeSet<_> =
        namespaces.chain(wanted.iter().map(|one| &one.namespace)).collect();
    let groups: BTreeSet<_> = ids.iter().map(|id| id.group.as_str()).collect();
    // Removing a namespace or a type would take the wanted objects with it.
    let is_needed = |id: &ObjectId| match id.kind.as_str() {
        "Namespace" => namespaces.contains(&id.name),
        "CustomResourceDefinition" => {
            id.name.split_once('.').is_some_and(|(_, group)| groups.contains(group))
        }
        _ => false,
    };
    // The reverse of their creation, so that an operator outlives its objects.
    let newest_first = details.created.iter().rev();
    let objects = newest_first.filter(|one| !ids.contains(&one.id) && !is_needed(&one.id));
    (objects.cloned().collect(), releases)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_no_step_names_or_needs_is_dropped() {
        let id = |version: &str, kind: &str, namespace: &str, name: &str| {
            let metadata = json!({"namespace": namespace, "name": name});
            ObjectId::of(
                &json!({"apiVersion": version, "kind": kind, "metadata": metadata}),
                "default",
            )
        };
        let created = [
            id("v1", "Namespace", "", "used").without_namespace(),
            id("v1", "Namespace", "", "unused").without_namespace(),
            id("a.io/v1", "Role", "", "wide").without_namespace(),
            id("a.io/v1beta1", "Thing", "used", "kept"),
            id("a.io/v1", "Thing", "", "moved"),
        ];
        let created = created.map(|id| Created { id, path: String::new(), uid: String::new() });
        let details = Details { created: created.into(), ..Details::default() };
        let objects = [
            id("a.io/v1", "Role", "stray", "wide"),
            id("a.io/v1", "Thing", "used", "kept"),
            id("a.io/v1", "Thing", "used", "moved"),
        ];
        let known =
            Inputs { digest: Some("a".into()), objects: objects.into(), ..Inputs::default() };
        let titles = |inputs: &[Inputs]| {
            Vec::from_iter(dropped(&details, [], inputs).0.iter().map(|one| one.id.to_string()))
        };
        assert_eq!(
            titles(std::slice::from_ref(&known)),
            ["Thing default/moved", "Namespace unused"]
        );
        assert!(titles(&[known, Inputs::default()]).is_empty());
    }
}
