//! What goes into a step, and how many steps a cache can stand for.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::config::setup::{Action, Wait};
use crate::plan::available::{namespace_of, text, title};

/// All that goes into a step.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inputs {
    /// The digest of the inputs, or `None` if they are missing and an earlier command may make them.
    pub digest: Option<String>,
    /// Why the digest does not cover them all.
    pub unknown: Option<&'static str>,
    /// The objects in the step's manifests.
    pub objects: BTreeSet<ObjectId>,
    /// The names of the Pods among them that never restart.
    pub one_off_pods: Vec<String>,
}

/// Names an object in any of its API versions.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ObjectId {
    pub group: String,
    pub kind: String,
    /// The namespace, or `None` once the type is known to be cluster-scoped.
    pub namespace: Option<String>,
    pub name: String,
}

impl ObjectId {
    /// Uses `namespace` for an object that names none.
    pub fn of(object: &Value, namespace: &str) -> Self {
        let group = text(&object["apiVersion"]).rsplit_once('/').map_or("", |(group, _)| group);
        Self {
            group: group.to_owned(),
            kind: text(&object["kind"]).to_owned(),
            namespace: Some(namespace_of(object, namespace).to_owned()),
            name: text(&object["metadata"]["name"]).to_owned(),
        }
    }

    pub fn without_namespace(&self) -> Self {
        Self { namespace: None, ..self.clone() }
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&title(&self.kind, self.namespace.as_deref(), &self.name))
    }
}

/// Returns the index of the first step that a cache cannot stand for, and why.
pub fn first_uncached<'a>(
    actions: impl IntoIterator<Item = &'a Action>,
    inputs: &[Inputs],
) -> Option<(usize, String)> {
    let actions = Vec::from_iter(actions);
    // A cache holds the cluster, and not what a command has left on this machine.
    let is_needed = inputs.iter().any(|inputs| inputs.digest.is_none());
    let why = |index: usize| {
        let Inputs { unknown, one_off_pods, .. } = &inputs[index];
        if let Some(why) = unknown {
            return Some((*why).to_owned());
        }
        if is_needed && matches!(actions[index], Action::Run(_)) {
            return Some("it may make what a later step lacks".to_owned());
        }
        let may_end = |pod: &String| {
            actions[index..].iter().any(|action| match action {
                Action::Wait(Wait { objects, .. }) => objects.iter().any(|one| one.name == *pod),
                _ => false,
            })
        };
        let pod = one_off_pods.iter().find(|pod| !may_end(pod))?;
        Some(format!("the Pod {pod} has `restartPolicy: Never`, so it would be dead in a copy"))
    };
    (0..inputs.len()).find_map(|index| Some((index, why(index)?)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::setup::{Condition, NamedObject, Program, Run};

    fn known() -> Inputs {
        Inputs { digest: Some("a".into()), ..Inputs::default() }
    }

    #[test]
    fn a_cache_stands_for_no_unknown_input_and_no_command_whose_output_is_missing() {
        let run = Run {
            program: Program::InPath("make".into()),
            args: Vec::new(),
            inputs: Some(Vec::new()),
            env: Vec::new(),
        };
        let actions = [Action::Images(Vec::new()), Action::Run(run), Action::Manifests(Vec::new())];
        let first =
            |last| first_uncached(&actions, &[known(), known(), last]).map(|(index, _)| index);
        assert_eq!(
            [known(), Inputs { unknown: Some(""), ..known() }, Inputs::default()].map(first),
            [None, Some(2), Some(1)]
        );
    }

    #[test]
    fn a_pod_that_never_restarts_is_cached_only_if_a_step_waits_for_it() {
        let first = |awaited: &str| {
            let objects = vec![NamedObject { resource: "pod".into(), name: awaited.into() }];
            let wait = Wait { objects, namespace: String::new(), until: Condition::Gone };
            let inputs = [Inputs { one_off_pods: vec!["once".into()], ..known() }, known()];
            first_uncached(&[Action::Manifests(Vec::new()), Action::Wait(wait)], &inputs)
        };
        assert_eq!(first("once"), None);
        assert_eq!(first("other").map(|(index, _)| index), Some(0));
    }
}
