//! What a cluster has and a copy of it would lack, since every container starts anew there.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::Value;

use crate::plan::available::{
    Kind, Subject, condition, container_statuses, has_ended, items, text,
};
use crate::plan::volumes::STORAGE_NAMESPACE;

/// For so many seconds, a container's writes are taken for its own start, even if it is ready at once.
const START: f64 = 0.5;

/// The pods of a cluster and their files, between two steps. Times are seconds on the nodes' clock.
#[derive(Default)]
pub struct PodActivity {
    pub time: f64,
    pub pods: Vec<Value>,
    pub writes: Vec<Write>,
}

/// A running container's latest change to a file that no volume on disk holds.
#[derive(Debug, PartialEq)]
pub struct Write {
    container: String,
    started: f64,
    time: f64,
    path: String,
}

/// What a step does, besides what the API's pods show.
#[derive(Clone, Copy, PartialEq)]
pub enum Writer {
    Nobody,
    /// It starts Jobs, which may be gone by its end.
    Jobs,
    Command,
}

impl PodActivity {
    /// Adds what the script `list-writes` has printed on a node.
    pub fn add(&mut self, listing: &str) -> Option<()> {
        let mut lines = listing.lines();
        self.time = self.time.max(lines.next()?.parse().ok()?);
        for line in lines {
            let [container, started, time, path] = line.splitn(4, ' ').collect::<Vec<_>>()[..]
            else {
                return None;
            };
            self.writes.push(Write {
                container: container.into(),
                started: started.parse().ok()?,
                time: time.parse().ok()?,
                path: path.into(),
            });
        }
        Some(())
    }

    pub fn uids(&self) -> BTreeSet<String> {
        self.pods.iter().map(|pod| uid(pod).to_owned()).collect()
    }

    /// Returns the pods that run once, except the volume provisioner's helpers.
    fn one_off_pods(&self) -> impl Iterator<Item = &Value> {
        self.pods.iter().filter(|pod| {
            let owners = items(&pod["metadata"]["ownerReferences"]);
            (pod["spec"]["restartPolicy"] == "Never"
                || owners.iter().any(|one| one["kind"] == "Job"))
                && pod["metadata"]["namespace"] != STORAGE_NAMESPACE
        })
    }

    /// Returns why a copy that is made now would have a pod that has failed, or that starts its
    /// work again.
    pub fn unfinished_pod(&self) -> Option<String> {
        let goes_on =
            |pod: &&Value| !has_ended(pod) && pod["metadata"]["deletionTimestamp"].is_null();
        let pod = title(self.one_off_pods().find(goes_on)?);
        Some(format!("the {pod} runs only once and has not ended, and a copy cannot resume it"))
    }

    /// Returns why a copy would lack something that the step since `before` has written. What a
    /// container writes of itself, it writes again in a copy. The pods with the `ignored` UIDs are
    /// the cluster's own.
    pub fn lost_write(
        &self,
        before: &Self,
        writer: Writer,
        ignored: &BTreeSet<String>,
    ) -> Option<String> {
        let old = before.uids();
        let had_jobs = before.one_off_pods().any(|pod| !has_ended(pod))
            || self.one_off_pods().any(|pod| !old.contains(uid(pod)));
        if writer == Writer::Nobody && !had_jobs {
            return None;
        }
        self.writes.iter().find_map(|Write { container, started, time, path }| {
            let has_it = |pod: &&Value| {
container_statuses(pod).any(|status| text(&status["containerID"]).ends_with(container))
            };
            let pod = self.pods.iter().find(has_it).filter(|pod| !ignored.contains(uid(pod)))?;
            // What a Job keeps for itself ends with it.
            if self.one_off_pods().any(|one| uid(one) == uid(pod)) {
                return None;
            }
            // A command can enter a container at once. Other pods reach it when it is ready.
            let open = match writer {
                Writer::Command => *started,
                Writer::Nobody | Writer::Jobs => ready_since(pod)?.max(started + START),
            };
            (*time > open.max(before.time)).then(|| {
                let pod = title(pod);
                format!("{path} has changed in the {pod}, and a copy has only what is in volumes on disk")
            })
        })
    }
}

fn uid(pod: &Value) -> &str {
    text(&pod["metadata"]["uid"])
}

fn title(pod: &Value) -> Subject {
    Subject::new(Kind::Pod, pod, "default")
}

fn ready_since(pod: &Value) -> Option<f64> {
    let ready = condition(pod, "Ready").filter(|entry| entry["status"] == "True")?;
    let time: Timestamp = text(&ready["lastTransitionTime"]).parse().ok()?;
    Some(time.as_duration().as_secs_f64())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(name: &str, policy: &str, phase: &str) -> Value {
        json!({
            "metadata": {"name": name, "uid": name},
            "spec": {"restartPolicy": policy},
            "status": {
                "phase": phase,
                "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": "1970-01-01T00:00:20Z"}],
                "containerStatuses": [{"containerID": format!("containerd://{name}")}],
            },
        })
    }

    #[test]
    fn a_write_is_lost_if_a_command_or_a_job_can_have_made_it() {
        for (began, writer, has_job, time, is_lost) in [
            (5.0, Writer::Nobody, false, 25, false),
            (5.0, Writer::Nobody, true, 25, true),
            (5.0, Writer::Jobs, false, 25, true),
            (5.0, Writer::Jobs, false, 15, false),
            (5.0, Writer::Command, false, 15, true),
            (22.0, Writer::Command, false, 21, false),
        ] {
            let before = PodActivity { time: began, ..PodActivity::default() };
            let mut after = PodActivity {
                pods: vec![pod("db", "Always", "Running")],
                ..PodActivity::default()
            };
            after.pods.extend(has_job.then(|| pod("job", "Never", "Succeeded")));
            after.add(&format!("30.5\ndb 10.1 {time} /tmp/my rows\n")).unwrap();
            let why = after.lost_write(&before, writer, &BTreeSet::new());
            assert_eq!(why.is_some(), is_lost, "{began} {has_job} {time}");
            assert!(why.is_none_or(|why| {
                why.starts_with("/tmp/my rows has changed in the Pod default/db")
            }));
            assert_eq!(after.lost_write(&before, writer, &after.uids()), None);
        }
    }

    #[test]
    fn a_pod_that_runs_once_has_to_have_ended() {
        let blocks = |(policy, phase)| {
            PodActivity { pods: vec![pod("a", policy, phase)], ..PodActivity::default() }
                .unfinished_pod()
                .is_some()
        };
        let pods = [
            ("Never", "Running"),
            ("Never", "Pending"),
            ("Never", "Succeeded"),
            ("Always", "Running"),
        ];
        assert_eq!(pods.map(blocks), [true, true, false, false]);
    }
}
