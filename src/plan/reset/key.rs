//! The keys under which API servers store objects.

use std::fmt;

pub const REGISTRY: &str = "/registry/";

/// The resources whose keys do not have their names in the API.
const RENAMED: [(&str, &str); 5] = [
    ("minions", "nodes"),
    ("services/specs", "services"),
    ("services/endpoints", "endpoints"),
    ("controllers", "replicationcontrollers"),
    ("ingress", "ingresses"),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Key<'a> {
    /// The group of a custom resource, a CRD or an APIService. Keys of other objects have none.
    pub group: &'a str,
    /// The resource's plural name in the API.
    pub resource: &'a str,
    /// The object's name, after its namespace and a slash if it has one.
    pub path: &'a str,
}

impl<'a> Key<'a> {
    pub fn parse(key: &'a str) -> Self {
        let rest = key.strip_prefix(REGISTRY).unwrap_or(key);
        for (stored, resource) in RENAMED {
            if let Some(path) = rest.strip_prefix(stored).and_then(|rest| rest.strip_prefix('/')) {
                return Self { group: "", resource, path };
            }
        }
        let (first, path) = rest.split_once('/').unwrap_or((rest, ""));
        match path.split_once('/').filter(|_| first.contains('.')) {
            Some((resource, path)) => Self { group: first, resource, path },
            None => Self { group: "", resource: first, path },
        }
    }

    /// Returns the key of a built-in resource's object.
    pub fn of(resource: &str, path: &str) -> String {
        let stored = RENAMED.iter().find(|(_, name)| *name == resource).map_or(resource, |it| it.0);
        format!("{REGISTRY}{stored}/{path}")
    }

    /// Returns the resource, unless a custom resource has only the name of a built-in one.
    pub fn built_in(&self) -> &'a str {
        match self.group {
            "" | "apiextensions.k8s.io" | "apiregistration.k8s.io" => self.resource,
            _ => "",
        }
    }

    pub fn namespace(&self) -> &'a str {
        self.path.split_once('/').unwrap_or_default().0
    }

    pub fn name(&self) -> &'a str {
        self.path.split_once('/').map_or(self.path, |(_, name)| name)
    }
}

impl fmt::Display for Key<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { group, resource, path } = self;
        match self.built_in() {
            "" => write!(f, "{resource}.{group} {path}"),
            _ => write!(f, "{resource} {path}"),
        }
    }
}
