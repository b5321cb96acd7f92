//! Whether workloads are available, and webhooks and API services answer.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use serde_json::Value;

use super::diagnosis::{Budget, NotReady, until_all_ready};
use super::ready;
use super::traffic::Traffic;
use crate::base::error::Result;
use crate::config::Role;
use crate::kube::{Api, escape};
use crate::plan::available::{self, Kind, Subject, text};
use crate::plan::usable::Starts;
use crate::provision::existing::Existing;
use crate::provision::kubeadm_node::KubeadmNode;
use crate::provision::probe::connects;

pub struct Workloads<'a> {
    pub api: &'a Api,
    running: Vec<&'a KubeadmNode>,
    has_ingress: bool,
    starts: Starts,
}

/// The cluster's pods and EndpointSlices. A list that no check needs is empty.
struct Backing {
    pods: Vec<Value>,
    slices: Vec<Value>,
}

impl<'a> Workloads<'a> {
    pub async fn of(existing: &'a Existing<'_>) -> Result<Self> {
        let running: Vec<_> = existing.running().collect();
        Ok(Self {
            api: existing.api().await?,
            starts: ready::starts(&running, &BTreeMap::new()).await?,
            running,
            has_ingress: existing.spec.extras.ingress.is_some(),
        })
    }

    /// Counts only the pods that have started since then, as if the nodes had.
    #[cfg(target_os = "linux")]
    pub fn since(mut self, time: jiff::Timestamp) -> Self {
        self.starts.values_mut().for_each(|started| started.node = time);
        self
    }

    /// Returns the workloads, webhooks and API services that work now.
    pub async fn available(&self) -> Result<Vec<Subject>> {
        let list = async |kind: Kind| {
            let mut objects = self.api.fetch_all(&kind.path(None)).await?;
            objects.retain(|object| available::stands_alone(kind, object));
            Result::<Vec<_>>::Ok(
                objects
                    .into_iter()
                    .map(|object| (Subject::new(kind, &object, ""), object))
                    .collect(),
            )
        };
        let lists = try_join_all(Kind::WORKLOADS.into_iter().chain(Kind::HOOKS).map(list)).await?;
        let mut found: Vec<_> = lists.into_iter().flatten().collect();
        found.retain(|(subject, object)| available::lack(subject.kind, object).is_none());
        let pending = self.check_backing(&found, &self.backing(true).await?).await?;
        let working = found.into_iter().zip(pending).filter(|(_, lack)| lack.is_none());
        Ok(working.map(|((subject, _), _)| subject).collect())
    }

    /// Waits until the subjects work. One that is deleted meanwhile, as by an operator, is not awaited.
    pub async fn await_all(
        &self,
        subjects: &[Subject],
        budget: Budget,
        report: impl Fn(String),
    ) -> Result<()> {
        if subjects.is_empty() && !self.has_ingress {
            return Ok(());
        }
        let traffic = Traffic::new(self.api, &self.running, self.has_ingress);
        until_all_ready(self.api, budget, report, async || self.look(subjects, &traffic).await)
            .await
    }

    /// The costlier checks are made only once every object's own status is fine.
    async fn look(&self, subjects: &[Subject], traffic: &Traffic<'_>) -> Result<Vec<NotReady>> {
        let found = self.read(subjects).await?;
        let own = |(subject, object): &(Subject, Value)| {
            let mut object = object.clone();
            // The items of a list have none.
            object["kind"] = serde_json::json!(subject.kind);
            let failure = available::failure(&object);
            let is_final = failure.is_some();
            let reason = failure.or_else(|| available::lack(subject.kind, &object))?;
            Some(NotReady { is_final, ..NotReady::new(subject, reason, object) })
        };
        let pending: Vec<_> = found.iter().filter_map(own).collect();
        if !pending.is_empty() {
            return Ok(pending);
        }
        let has_workloads = subjects.iter().any(|subject| Kind::WORKLOADS.contains(&subject.kind));
        let backing = self.backing(has_workloads).await?;
        let pending: Vec<_> =
            self.check_backing(&found, &backing).await?.into_iter().flatten().collect();
        if !pending.is_empty() {
            return Ok(pending);
        }
        let workloads = found.iter().filter(|(subject, _)| Kind::WORKLOADS.contains(&subject.kind));
        let mut pods: Vec<_> =
            workloads.flat_map(|(_, object)| available::pods_of(object, &backing.pods)).collect();
        pods.retain(|pod| available::serves(pod, &self.starts));
        traffic.look(&pods, &backing.slices).await
    }

    /// Lists only what the checks need: both lists for workloads, and EndpointSlices for Traefik.
    async fn backing(&self, has_workloads: bool) -> Result<Backing> {
        let list = async |is_needed: bool, path: &str| {
            if is_needed { self.api.fetch_all(path).await } else { Ok(Vec::new()) }
        };
        let (pods, slices) = tokio::try_join!(
            list(has_workloads, "/api/v1/pods"),
            list(has_workloads || self.has_ingress, "/apis/discovery.k8s.io/v1/endpointslices"),
        )?;
        Ok(Backing { pods, slices })
    }

    /// Fetches the subjects. Workloads are listed by namespace; others by name, as CRDs are large.
    async fn read(&self, subjects: &[Subject]) -> Result<Vec<(Subject, Value)>> {
        let mut requests = BTreeMap::<_, Vec<_>>::new();
        for subject @ Subject { kind, namespace, name } in subjects {
            let path = match namespace {
                Some(namespace) => kind.path(Some(&escape(namespace).to_string())),
                None => {
                    format!("{}?fieldSelector=metadata.name%3D{}", kind.path(None), escape(name))
                }
            };
            requests.entry(path).or_default().push(subject);
        }
        let lists = try_join_all(requests.keys().map(|path| self.api.fetch_all(path))).await?;
        let wanted = requests.values().zip(lists).flat_map(|(subjects, objects)| {
            objects.into_iter().filter_map(|object| {
                let subject =
                    subjects.iter().find(|subject| object["metadata"]["name"] == subject.name)?;
                Some(((*subject).clone(), object))
            })
        });
        Ok(wanted.collect())
    }

    /// Returns, for each object, what is missing of the pods and Services behind it.
    async fn check_backing(
        &self,
        found: &[(Subject, Value)],
        Backing { pods, slices }: &Backing,
    ) -> Result<Vec<Option<NotReady>>> {
        let one = async |(subject, object): &(Subject, Value)| {
            if !Kind::WORKLOADS.contains(&subject.kind) {
                return self.check_hook_services(subject, object).await;
            }
            let reason = available::lack_behind(subject.kind, object, pods, slices, &self.starts);
            Ok(reason.map(|reason| NotReady::new(subject, reason, object.clone())))
        };
        try_join_all(found.iter().map(one)).await
    }

    /// Connects as each API server would. A Service that does not exist may be a later step's.
    async fn check_hook_services(
        &self,
        subject: &Subject,
        hook: &Value,
    ) -> Result<Option<NotReady>> {
        for (namespace, name, port) in available::called_services(hook) {
            let path =
                format!("/api/v1/namespaces/{}/services/{}", escape(namespace), escape(name));
            let Some(service) = self.api.fetch(&path).await? else { continue };
            let address = text(&service["spec"]["clusterIP"]);
            if address.parse::<std::net::IpAddr>().is_err() {
                continue;
            }
            let planes = self.running.iter().filter(|node| node.spec.role == Role::ControlPlane);
            let tries = planes.map(|plane| connects(&plane.node, address, port));
            if try_join_all(tries).await?.contains(&false) {
                let reason =
                    format!("its Service {namespace}/{name} does not answer on port {port}");
                return Ok(Some(NotReady::new(subject, reason, service)));
            }
        }
        Ok(None)
    }
}
