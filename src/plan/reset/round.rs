//! One round of a reset. Controllers may write meanwhile, so rounds repeat until one finds nothing.

use std::collections::{BTreeMap, BTreeSet};

use super::key::Key;
use super::object::Object;
use super::pods;
use super::record::Record;
use super::verdict::{self, Verdict, WORKLOADS};
use super::volumes::{self, Survey, Volumes};
use crate::etcd::Write;

/// The resources that a round reads whether or not they have changed.
const ALWAYS_READ: [&str; 3] = ["pods", "leases", "persistentvolumes"];

/// An object as the baseline has it, and as the cluster does.
#[derive(Clone, Debug, Default)]
pub struct Pair {
    pub saved: Option<Vec<u8>>,
    pub live: Option<Vec<u8>>,
    /// The revision of the live object, or zero.
    pub revision: u64,
    /// Whether either has changed since the cluster was last as at the baseline.
    pub is_suspect: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Objects {
    /// The objects that a round has read.
    pub pairs: BTreeMap<String, Pair>,
    /// The keys of all objects of the baseline.
    pub saved: BTreeSet<String>,
}

/// What the user has asked for, and what earlier rounds have done.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub restarts_workloads: bool,
    /// Whether faults have just ended, after which pods need time and no restart.
    pub is_recovering: bool,
    /// The pods that have got a new UID in the baseline, and are not in the cluster yet.
    pub renewed: BTreeSet<String>,
    /// The pods that this reset has made anew.
    pub restarted: BTreeSet<String>,
    pub restored: Volumes,
    /// The keys that are no longer put back.
    pub tolerated: BTreeSet<String>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    /// The pods that have to get new UIDs in the baseline, before anything else is done.
    pub renew: BTreeSet<String>,
    pub writes: Vec<Write>,
    /// The UIDs of the pods whose processes have to end.
    pub kill: BTreeSet<String>,
    /// Those of them whose ports on a node are free only once the kubelet has cleaned up.
    pub with_ports: BTreeSet<String>,
    pub restore: Volumes,
    pub remove: Volumes,
    /// Whether the baseline's workloads need time afterwards.
    pub disturbs_workloads: bool,
}

/// The order of writes, which leaves controllers little reason to write in between.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Without their namespace, new objects cannot come back. A new webhook would block controllers.
    Scopes,
    Objects,
    OldPods,
    NewPods,
    /// Watches of a type end with it, so they get its objects' deletions first.
    OldTypes,
}

impl Stage {
    pub fn of(write: &Write) -> Self {
        match (Key::parse(&write.key).built_in(), &write.value) {
            ("customresourcedefinitions" | "apiservices", None) => Self::OldTypes,
            ("customresourcedefinitions" | "namespaces", _) => Self::Scopes,
            ("mutatingwebhookconfigurations" | "validatingwebhookconfigurations", _) => {
                Self::Scopes
            }
            ("pods", None) => Self::OldPods,
            ("pods", Some(_)) => Self::NewPods,
            _ => Self::Objects,
        }
    }
}

/// Chooses the objects to read, given the revision of each key. One that is not in the baseline and has
/// not changed since `clean` was judged then.
pub fn suspects(
    live: &BTreeMap<String, u64>,
    saved: &BTreeMap<String, u64>,
    clean: u64,
) -> Objects {
    let pair = |key: &String| {
        let revision = live.get(key).copied().unwrap_or(0);
        let is_suspect =
            revision > clean || saved.get(key).is_some_and(|own| *own > clean || revision == 0);
        let is_read = is_suspect || ALWAYS_READ.contains(&Key::parse(key).built_in());
        let is_read = is_read && !verdict::is_left_alone(key, |key| saved.contains_key(key));
        is_read.then(|| (key.clone(), Pair { revision, is_suspect, ..Pair::default() }))
    };
    let pairs =
        live.keys().chain(saved.keys().filter(|key| !live.contains_key(*key))).filter_map(pair);
    Objects { pairs: pairs.collect(), saved: saved.keys().cloned().collect() }
}

/// The `surveys` must be older than the `objects`, so that a pod which only they have is gone for sure.
pub fn plan(record: &Record, objects: &Objects, surveys: &[Survey], progress: &Progress) -> Plan {
    let mut verdicts = judge(objects, progress);
    let restore = volumes::by_node(surveys, |survey| {
        let changed = survey.baselines.get(&record.id).into_iter().flatten();
        let is_done = |path: &&String| {
            progress.restored.get(&survey.node).is_some_and(|done| done.contains(*path))
        };
        changed.filter(|path| !is_done(path)).cloned().collect()
    });
    for key in stale_pods(objects, &verdicts, &restore, progress) {
        verdicts.insert(key, Verdict::Restart);
    }
    release_leases(objects, &mut verdicts);
    let mut plan = Plan { restore, ..Plan::default() };
    let mut touched = Vec::new();
    let mut staying = BTreeSet::new();
    for (key, pair) in &objects.pairs {
        let verdict = verdicts.remove(key).unwrap_or(Verdict::Keep);
        let live = pair.live.as_deref().and_then(Object::parse);
        match (Key::parse(key).built_in(), live, &verdict) {
            ("pods", Some(pod), Verdict::Keep | Verdict::Put(_)) => {
                staying.insert(pod.uid());
                let may_lag = pair.is_suspect
                    && pair.saved.is_some()
                    && !pods::is_ready(pod)
                    && !pods::has_ended(pod);
                plan.disturbs_workloads |= may_lag;
            }
            ("pods", Some(pod), _) => {
                plan.kill.insert(pod.uid().to_owned());
                plan.with_ports.extend(pods::has_host_ports(pod).then(|| pod.uid().to_owned()));
            }
            ("persistentvolumes", Some(volume), Verdict::Put(_) | Verdict::Delete) => {
                touched.extend(volumes::path_of(volume).map(String::from));
            }
            _ => {}
        }
        plan.add(key, pair, verdict, progress);
    }
    let running = surveys.iter().flat_map(|survey| &survey.pods);
    plan.kill.extend(running.filter(|uid| !staying.contains(uid.as_str())).cloned());
    plan.remove = volumes::to_remove(record, surveys, &touched);
    plan
}

/// Returns the verdicts on the objects that have to change.
fn judge<'a>(objects: &'a Objects, progress: &Progress) -> BTreeMap<&'a String, Verdict> {
    let one = |(name, pair): (&'a String, &Pair)| {
        let key = Key::parse(name);
        let verdict = match (&pair.saved, &pair.live) {
            _ if !pair.is_suspect || progress.tolerated.contains(name) => Verdict::Keep,
            (Some(saved), Some(live)) => verdict::of_changed(key, saved, live),
            (Some(_), None) if key.built_in() == "pods" => Verdict::Restart,
            (Some(saved), None) => Verdict::Put(saved.clone()),
            (None, live) => verdict::of_new(key, live.as_deref().unwrap_or_default(), |key| {
                objects.saved.contains(key)
            }),
        };
        (verdict != Verdict::Keep).then_some((name, verdict))
    };
    objects.pairs.iter().filter_map(one).collect()
}

/// Returns the pods of the baseline that have failed since, or that may have seen what is now undone.
fn stale_pods<'a>(
    objects: &'a Objects,
    verdicts: &BTreeMap<&String, Verdict>,
    restore: &Volumes,
    progress: &Progress,
) -> Vec<&'a String> {
    let is_stale = |key: Key<'_>, saved: Object<'_>, live: Object<'_>| {
        let any_changed = |keys: Vec<String>| keys.iter().any(|key| verdicts.contains_key(key));
        let has_failed = pods::is_ready(saved) && !pods::is_ready(live) && !progress.is_recovering;
        let has_restarted = pods::restarts(saved) != pods::restarts(live);
        has_failed
            || pods::has_ended(live)
            || (progress.restarts_workloads && !pods::is_addon(key))
            || any_changed(pods::mounted(key.namespace(), saved))
            || (has_restarted && any_changed(pods::in_environment(key.namespace(), saved)))
    };
    let stale = objects.pairs.iter().filter_map(|(name, pair)| {
        let key = Some(Key::parse(name)).filter(|key| key.built_in() == "pods")?;
        let saved = Object::parse(pair.saved.as_deref()?).filter(|pod| !pods::has_ended(*pod))?;
        is_stale(key, saved, Object::parse(pair.live.as_deref()?)?).then_some(name)
    });
    let saved = objects.pairs.iter().filter_map(|(key, pair)| Some((key, pair.saved.as_ref()?)));
    let users = volumes::users(saved, restore).into_iter().map(|(key, _)| key);
    stale.filter(|key| !progress.restarted.contains(*key)).chain(users).collect()
}

fn release_leases<'a>(objects: &'a Objects, verdicts: &mut BTreeMap<&'a String, Verdict>) {
    let ending = verdicts
        .iter()
        .filter(|(_, verdict)| matches!(verdict, Verdict::Restart | Verdict::Delete));
    let ending = ending.map(|(key, _)| Key::parse(key)).filter(|key| key.built_in() == "pods");
    let ending: BTreeSet<_> = ending.map(|key| key.name()).collect();
    for (key, pair) in
        objects.pairs.iter().filter(|(key, _)| Key::parse(key).built_in() == "leases")
    {
        let value = match verdicts.get(key) {
            Some(Verdict::Put(value)) => Some(value),
            Some(_) => None,
            None => pair.live.as_ref(),
        };
        if let Some(free) =
            value.and_then(|value| verdict::released(Object::parse(value)?, &ending))
        {
            verdicts.insert(key, Verdict::Put(free));
        }
    }
}

impl Plan {
    fn add(&mut self, key: &str, pair: &Pair, verdict: Verdict, progress: &Progress) {
        let write = |revision, value| Write { key: key.to_owned(), revision, value };
        match verdict {
            Verdict::Keep => {}
            Verdict::Delete => self.writes.push(write(pair.revision, None)),
            Verdict::Put(value) => {
                let resource = Key::parse(key).built_in();
                self.disturbs_workloads |=
                    WORKLOADS.contains(&resource) || ["pods", "services"].contains(&resource);
                self.writes.push(write(pair.revision, Some(value)));
            }
            Verdict::Restart => {
                self.disturbs_workloads = true;
                self.renew.extend((!progress.renewed.contains(key)).then(|| key.to_owned()));
                self.writes.extend(pair.live.is_some().then(|| write(pair.revision, None)));
                let pod = pair.saved.as_deref().and_then(Object::parse);
                self.writes.extend(pod.map(|pod| write(0, Some(pods::unstarted(pod)))));
            }
        }
    }

    /// Returns whether at most Events are left to delete. They keep coming, and nothing follows from them.
    pub fn is_trivial(&self) -> bool {
        self.writes.iter().all(|write| Key::parse(&write.key).built_in() == "events")
            && self.kill.is_empty()
            && !self.changes_volumes()
    }

    pub fn changes_volumes(&self) -> bool {
        !self.restore.is_empty() || !self.remove.is_empty()
    }

    /// Describes each change on a line.
    pub fn differences(&self) -> Vec<String> {
        let mut verbs = BTreeMap::new();
        for Write { key, revision, value } in &self.writes {
            let verb = match (value, revision) {
                (None, _) => "delete",
                (Some(_), 0) if verbs.contains_key(key) => "restart",
                (Some(_), 0) => "bring back",
                (Some(_), _) => "revert",
            };
            verbs.insert(key, verb);
        }
        // They are the API server's notes of what Services have.
        let is_shown =
            |key: &Key<'_>| !["events", "ranges", "ipaddresses"].contains(&key.built_in());
        let events = verbs.keys().filter(|key| Key::parse(key).built_in() == "events").count();
        let keys = verbs
            .iter()
            .map(|(key, verb)| (Key::parse(key), verb))
            .filter(|(key, _)| is_shown(key));
        let mut lines: Vec<_> = keys.map(|(key, verb)| format!("{verb} {key}")).collect();
        lines.sort();
        lines.extend(
            (events > 0).then(|| format!("delete {}", crate::base::count::count(events, "event"))),
        );
        for (verb, volumes) in [("revert", &self.restore), ("delete", &self.remove)] {
            for (node, paths) in volumes {
                lines
                    .extend(paths.iter().map(|path| format!("{verb} the volume {path} on {node}")));
            }
        }
        lines
    }
}
