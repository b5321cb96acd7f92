//! Each step as the changes that its tasks make, in their order. Every change is checked.

use super::world::{Container, World, target, version};
use crate::config::{ClusterSpec, Role};
use crate::engine::State;
use crate::plan::{Removal, Step, UpgradeStep, quorum};
use crate::render::kubeadm::etcd_endpoints;
use crate::state::{Group, NodeFiles, Restore, RestoreStage, containers_of};

#[derive(Debug)]
pub enum Failure {
    Cut,
    Refused(#[expect(dead_code, reason = "a failed test shows it")] String),
}

type Done = Result<(), Failure>;

fn need(condition: bool, what: &str) -> Done {
    if condition { Ok(()) } else { Err(Failure::Refused(format!("it needs {what}"))) }
}

impl World {
    fn change(&mut self, change: impl FnOnce(&mut Self)) -> Done {
        self.fuel = self.fuel.checked_sub(1).ok_or(Failure::Cut)?;
        let before = self.clone();
        change(self);
        for (name, old) in
            before.containers.iter().filter(|(_, old)| old.has_data && !old.is_condemned)
        {
            assert!(
                self.containers.get(name).is_some_and(|new| new.has_data),
                "{name} has lost its data: {old:#?}"
            );
        }
        if before.containers.values().any(|container| container.has_data) {
            assert!(self.can_have_quorum(), "etcd has lost its quorum for good");
            assert!(
                self.members == before.members || self.has_quorum(),
                "a change of members has cost the quorum"
            );
        }
        Ok(())
    }

    fn edit(&mut self, name: &str, edit: impl FnOnce(&mut Container)) -> Done {
        self.change(|world| edit(world.containers.get_mut(name).unwrap()))
    }

    /// A restore may lose what the cluster holds, so it is not checked.
    fn swap(&mut self, world: Self) -> Done {
        let fuel = self.fuel.checked_sub(1).ok_or(Failure::Cut)?;
        *self = Self { run: self.run, fuel, may_remove: Vec::new(), ..world };
        Ok(())
    }

    pub fn perform(&mut self, step: &Step, snapshot: Option<&Self>) -> Done {
        match step {
            Step::RemoveRemains(_) => self.change(|world| {
                *world = Self { run: world.run, fuel: world.fuel, ..Self::default() };
            }),
            Step::CreateCluster(spec) => self.create(spec),
            Step::FinishCreation => self.create(&self.stored.clone().unwrap()),
            Step::MarkFinished(names) => names.iter().try_for_each(|name| self.mark(name)),
            Step::Restore => self.restore(snapshot.unwrap()),
            Step::CommitRestore => {
                self.change(|world| {
                    world.restore.as_mut().unwrap().0.stage = RestoreStage::Usable
                })?;
                self.containers.clone().keys().try_for_each(|name| self.mark(name))?;
                self.change(|world| world.restore = None)
            }
            Step::UndoRestore { .. } => {
                let mut previous = *self.restore.clone().unwrap().1;
                previous.stop_all();
                self.swap(previous)
            }
            Step::Start(names) => names.iter().try_for_each(|name| self.start(name)),
            Step::Stop(names) => {
                names.iter().try_for_each(|name| self.edit(name, |one| one.state = State::Exited))
            }
            Step::AwaitApi { .. } => need(self.has_api(), "the API"),
            Step::AwaitUsable(names) => {
                let works = |name: &String| {
                    let serves =
                        self.containers[name].group != Group::ControlPlane || self.serves(name);
                    self.runs(name) && self.registered.contains_key(name) && serves
                };
                need(self.has_api() && names.iter().all(works), "usable nodes")
            }
            Step::Replace { spec, name } => self.replace(spec, name, |_| {}),
            Step::KeepReplacement(name) => self.edit(name, |one| one.replacement = None),
            Step::UndoReplacement(name) => {
                self.edit(name, |one| (one.replacement, one.state) = (None, State::Exited))
            }
            Step::Commit { spec, .. } | Step::Reconfigure { spec, .. } => self.store(spec),
            Step::CreateBalancer(name) => self.add_container(name, Group::LoadBalancer, None),
            Step::RemoveBalancer(name) => self.change(|world| drop(world.containers.remove(name))),
            Step::PointAtBalancer => self.through_api(|world| world.bypasses_balancer = false),
            Step::PointApiServer { spec, name } => {
                need(self.has_api() && self.runs(name), "the API")?;
                self.edit(name, |one| one.files.etcd_servers = etcd_endpoints(spec))
            }
            Step::Join { spec, names } => {
                self.store(spec)?;
                names.iter().try_for_each(|name| self.join(spec, name))
            }
            Step::FinishJoin(name) => self.finish_join(&self.stored.clone().unwrap(), name),
            Step::SetSchedulable { name, schedulable } => self.through_api(|world| {
                world.stored.iter_mut().for_each(|spec| spec.set_schedulable(name, *schedulable));
            }),
            Step::Drain { names, .. } => self.through_api(|world| {
                world
                    .registered
                    .iter_mut()
                    .for_each(|(name, cordoned)| *cordoned |= names.contains(name));
            }),
            Step::Uncordon => self.through_api(|world| {
                world.registered.values_mut().for_each(|cordoned| *cordoned = false)
            }),
            Step::CheckQuorum(names) => {
                need(quorum::check_removal(&self.observe(), names).is_ok(), "a majority")
            }
            Step::CheckVolumes(_) => need(self.has_api(), "the API"),
            Step::Remove { names, why } => {
                names.iter().try_for_each(|name| self.remove(name, *why))
            }
            Step::Reinstate(name) => {
                self.edit(name, |one| one.has_kubelet = true)?;
                self.edit(name, |one| (one.leaving, one.is_condemned) = (false, false))
            }
            Step::Forget { name, .. } => self.drop_node(name),
            Step::Upgrade(step) => self.upgrade(step),
            Step::Warn(_) | Step::CheckDurable(_) | Step::StartRegistries { .. } => Ok(()),
            Step::Observe => unreachable!("it ends a round"),
        }
    }

    fn through_api(&mut self, change: impl FnOnce(&mut Self)) -> Done {
        need(self.has_api(), "the API")?;
        self.change(change)
    }

    fn through_etcd(&mut self, change: impl FnOnce(&mut Self)) -> Done {
        need(self.has_quorum(), "etcd's quorum")?;
        self.change(change)
    }

    fn store(&mut self, spec: &ClusterSpec) -> Done {
        self.change(|world| world.stored = Some(spec.clone()))
    }

    fn mark(&mut self, name: &str) -> Done {
        self.edit(name, |one| (one.has_restart_policy, one.unfinished) = (true, Some(false)))
    }

    fn start(&mut self, name: &str) -> Done {
        self.edit(name, |one| {
            one.has_kubelet |= one.state != State::Paused && one.state != State::Running;
            one.has_restart_policy |= one.group == Group::LoadBalancer;
            one.state = State::Running;
        })
    }

    fn stop_all(&mut self) {
        let started = self.containers.values_mut().filter(|one| one.state != State::Created);
        started.for_each(|one| one.state = State::Exited);
    }

    fn add_container(&mut self, name: &str, group: Group, minor: Option<u64>) -> Done {
        assert!(!self.containers.contains_key(name), "{name} exists already");
        let container = Container {
            group,
            state: State::Created,
            run: self.run,
            has_restart_policy: false,
            unfinished: (!group.is_node()).then_some(false),
            leaving: false,
            has_kubelet: true,
            replacement: None,
            files: NodeFiles { version: minor.map(version), ..NodeFiles::default() },
            has_data: false,
            is_condemned: false,
        };
        self.change(|world| drop(world.containers.insert(name.to_owned(), container)))
    }

    fn configure(&mut self, spec: &ClusterSpec, name: &str) -> Done {
        self.edit(name, |one| one.files.is_configured = true)?;
        if spec.get(name).unwrap().role == spec.etcd_role() {
            self.edit(name, |one| one.files.etcd_tag = Some("3.6".into()))?;
        }
        Ok(())
    }

    fn start_components(&mut self, spec: &ClusterSpec, name: &str) -> Done {
        if spec.get(name).unwrap().role != Role::ControlPlane {
            return Ok(());
        }
        self.edit(name, |Container { files, .. }| {
            files.has_api_server = true;
            files.etcd_servers = etcd_endpoints(spec);
            files.components = files.version.iter().cloned().collect();
        })
    }

    fn register(&mut self, name: &str) -> Done {
        self.through_api(|world| _ = world.registered.entry(name.to_owned()).or_default())
    }

    fn create(&mut self, spec: &ClusterSpec) -> Done {
        let mut all = containers_of(spec);
        for (name, group) in &all {
            if !self.containers.contains_key(name) {
                self.add_container(name, *group, group.is_node().then_some(33))?;
            }
            if group.is_node() {
                self.edit(name, |one| one.unfinished = Some(true))?;
                self.stored = Some(spec.clone());
            }
            self.start(name)?;
        }
        self.members =
            spec.with_role(spec.etcd_role()).map(|node| (node.name.clone(), true)).collect();
        spec.nodes.iter().try_for_each(|node| self.configure(spec, &node.name))?;
        spec.nodes.iter().try_for_each(|node| self.start_components(spec, &node.name))?;
        spec.nodes.iter().try_for_each(|node| self.register(&node.name))?;
        all.sort_by_key(|(_, group)| *group == Group::ControlPlane);
        all.iter().try_for_each(|(name, _)| self.mark(name))
    }

    fn join(&mut self, spec: &ClusterSpec, name: &str) -> Done {
        let role = spec.get(name).unwrap().role;
        let oldest = self
            .containers
            .values()
            .filter_map(|one| Some(one.files.version.as_ref()?.minor))
            .min();
        self.add_container(name, role.into(), oldest)?;
        self.edit(name, |one| one.unfinished = Some(true))?;
        self.start(name)?;
        assert!(
            !self.registered.contains_key(name) && !self.members.contains_key(name),
            "{name} was not forgotten"
        );
        if role == spec.etcd_role() {
            assert!(
                self.members.iter().all(|(name, votes)| *votes && self.runs(name)),
                "etcd would refuse"
            );
            self.through_etcd(|world| _ = world.members.insert(name.to_owned(), false))?;
        }
        self.configure(spec, name)?;
        // The kubelet registers while etcd catches up, sooner or later.
        if self.run.is_multiple_of(2) {
            self.register(name)?;
        }
        self.finish_join(spec, name)
    }

    fn finish_join(&mut self, spec: &ClusterSpec, name: &str) -> Done {
        if self.members.contains_key(name) {
            need(self.runs(name), "a learner that runs")?;
            self.through_etcd(|world| _ = world.members.insert(name.to_owned(), true))?;
        }
        self.start_components(spec, name)?;
        self.register(name)
    }

    fn remove(&mut self, name: &str, why: Removal) -> Done {
        let is_allowed = why == Removal::Asked && self.may_remove.iter().any(|other| other == name);
        self.edit(name, |one| {
            (one.leaving, one.is_condemned) = (true, one.is_condemned || is_allowed)
        })?;
        if self.containers[name].group.is_server() {
            self.edit(name, |one| one.has_kubelet = false)?;
        }
        self.drop_node(name)?;
        self.change(|world| drop(world.containers.remove(name)))
    }

    fn drop_node(&mut self, name: &str) -> Done {
        if self.members.contains_key(name) {
            self.through_etcd(|world| _ = world.members.remove(name))?;
        }
        self.through_api(|world| _ = world.registered.remove(name))?;
        self.store(&self.stored.as_ref().unwrap().without(|node| node.name == name))
    }

    /// The new container's copy of the spec counts from the moment at which it takes over.
    fn replace(
        &mut self,
        spec: &ClusterSpec,
        name: &str,
        renew: impl FnOnce(&mut Container),
    ) -> Done {
        self.edit(name, |one| one.state = State::Exited)?;
        self.edit(name, |one| one.replacement = Some(false))?;
        self.change(|world| {
            world.bypasses_balancer |=
                spec.has_load_balancer() && !world.stored.as_ref().unwrap().has_load_balancer();
            world.stored = Some(spec.clone());
            let one = world.containers.get_mut(name).unwrap();
            one.replacement = Some(true);
            one.state = State::Running;
            one.has_kubelet = true;
            renew(one);
        })?;
        self.edit(name, |one| one.replacement = None)
    }

    fn upgrade(&mut self, step: &UpgradeStep) -> Done {
        let mark = |image: Option<&str>| {
            let image = image.map(str::to_owned);
            move |world: &mut Self| {
                world.containers.values_mut().for_each(|one| one.files.upgrading.clone_from(&image))
            }
        };
        match step {
            UpgradeStep::Prepare(_) => self.change(mark(Some("next"))),
            UpgradeStep::Components { name, .. } => {
                need(self.serves(name), "its API server")?;
                self.edit(name, |one| one.files.upgraded = Some(String::new()))?;
                self.edit(name, |one| one.files.components = vec![version(34)])?;
                self.edit(name, |one| one.files.upgraded = Some(target().stamp()))
            }
            UpgradeStep::Addons { .. } => self.through_api(|_| {}),
            UpgradeStep::Node { spec, name } => {
                let components = self.containers.values().flat_map(|one| &one.files.components);
                assert!(
                    components.min() == Some(&version(34)),
                    "a kubelet would be ahead of an API server"
                );
                self.replace(spec, name, |one| one.files.version = Some(version(34)))
            }
            UpgradeStep::Finish => self.change(mark(None)),
        }
    }

    fn restore(&mut self, snapshot: &Self) -> Done {
        let mut previous = Box::new(self.clone());
        let has_previous = !previous.containers.is_empty();
        let restore =
            Restore { run: self.run.to_string(), stage: RestoreStage::Copying, has_previous };
        previous.stop_all();
        let mut new = Self { restore: Some((restore, previous)), ..snapshot.clone() };
        for one in new.containers.values_mut() {
            one.state = State::Created;
            one.run = self.run;
            one.has_restart_policy = false;
            one.unfinished = Some(one.group.is_node());
        }
        self.swap(new)?;
        self.change(|world| world.restore.as_mut().unwrap().0.stage = RestoreStage::Starting)?;
        snapshot.containers.keys().try_for_each(|name| self.start(name))?;
        need(self.has_api(), "the API")
    }
}
