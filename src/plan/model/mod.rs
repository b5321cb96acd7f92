//! The planners, run over a model cluster: random commands, cut off anywhere, and then recovery.

mod steps;
mod world;

use proptest::prelude::*;

use self::steps::Failure;
use self::world::{World, target};
use super::apply::{self, Wanted};
use super::upgrade;
use super::{Planner, Step, Volumes, power, prune, resize, rollback, snapshot};
use crate::base::error::{Result, message};
use crate::config::{self, ClusterSpec, Overrides, Role};
use crate::engine::State;
use crate::state::{Group, NodePhase, Observed};

/// A cluster's config.
#[derive(Clone, Copy, Debug)]
struct Shape {
    control_planes: usize,
    workers: usize,
    /// Needs a new container for each control plane.
    port: bool,
}

/// A number picks one of the cluster's nodes.
#[derive(Clone, Debug)]
enum Action {
    CreateNodes(Role, usize),
    DeleteNodes(Vec<usize>),
    Apply { shape: Shape, prune: bool },
    Upgrade,
    Stop(Option<usize>),
    Start(Option<usize>),
    Save,
    Restore,
    Prune,
    // What happens behind kindrs's back.
    RemoveContainer(usize),
    Freeze(usize),
    Reboot,
}

/// How a command is cut short, and after how many changes to the cluster.
#[derive(Clone, Copy, Debug)]
enum Cut {
    Never,
    Killed(usize),
    /// The command gets to roll back.
    Failed(usize),
}

fn spec(shape: Shape, etcd_nodes: usize) -> ClusterSpec {
    let ports = if shape.port { "[{containerPort: 80}]" } else { "[]" };
    let mut nodes = vec![format!("{{extraPortMappings: {ports}}}"); shape.control_planes];
    nodes.extend(vec!["{role: etcd}".to_owned(); etcd_nodes]);
    nodes.extend(vec!["{role: worker}".to_owned(); shape.workers]);
    let text =
        format!("{{kind: Cluster, apiVersion: kindrs/v1alpha1, nodes: [{}]}}", nodes.join(", "));
    config::parse(text.as_bytes(), "model", &Overrides::default()).unwrap().spec
}

struct Run {
    world: World,
    snapshot: Option<World>,
    etcd_nodes: usize,
}

impl Run {
    /// Runs a command as `Transaction` does.
    fn command(
        &mut self,
        cut: Cut,
        plan: impl Fn(&mut Planner<'_>) -> Result<()>,
    ) -> Result<(), Failure> {
        self.world.run += 1;
        self.world.fuel = match cut {
            Cut::Never => usize::MAX,
            Cut::Killed(changes) | Cut::Failed(changes) => changes,
        };
        let first = self.world.observe();
        let mut done = Vec::new();
        let result = self.rounds(&first, &mut done, plan);
        self.world.fuel = usize::MAX;
        let is_killed = matches!((&result, cut), (Err(Failure::Cut), Cut::Killed(_)));
        if result.is_err() && !is_killed && done.iter().any(Step::changes_something) {
            let run = self.world.run.to_string();
            drop(self.rounds(&first, &mut done, |p| rollback::plan(p, &run, true)));
        }
        result
    }

    fn rounds(
        &mut self,
        first: &Observed,
        done: &mut Vec<Step>,
        plan: impl Fn(&mut Planner<'_>) -> Result<()>,
    ) -> Result<(), Failure> {
        'rounds: for _ in 0..super::MAX_ROUNDS {
            let mut planner = Planner::new(&self.world.observe(), first, done);
            plan(&mut planner).map_err(|error| Failure::Refused(message(&error)))?;
            for step in planner.into_steps() {
                if step == Step::Observe {
                    continue 'rounds;
                }
                done.push(step.clone());
                self.world.perform(&step, self.snapshot.as_ref())?;
            }
            return Ok(());
        }
        panic!("the plan does not end: {done:#?}");
    }

    fn apply(&mut self, cut: Cut, shape: Shape, prune: bool) -> Result<(), Failure> {
        let wanted = Wanted {
            spec: spec(shape, self.etcd_nodes),
            workers_only: false,
            prune,
            volumes: Volumes::Keep,
            stopped_registries: vec![],
        };
        self.world.may_remove =
            if prune { self.world.containers.keys().cloned().collect() } else { vec![] };
        self.command(cut, |p| apply::plan(p, &wanted).and_then(|()| wanted.permits(p.steps())))
    }

    fn act(&mut self, action: &Action, cut: Cut) {
        let now = self.world.observe();
        let nodes = now.names(|node| node.group.is_node());
        if nodes.is_empty() {
            return;
        }
        let pick = |number: &usize| nodes[number % nodes.len()].clone();
        self.world.may_remove.clear();
        // A command may refuse or fail. The world checks what it does on the way.
        let _ = match action {
            &Action::CreateNodes(role, count) => {
                self.command(cut, |p| resize::create_nodes(p, role, count, None, None))
            }
            Action::DeleteNodes(numbers) => {
                let names: Vec<_> = numbers.iter().map(pick).collect();
                self.world.may_remove.clone_from(&names);
                self.command(cut, |p| resize::delete_nodes(p, &names, Volumes::Keep))
            }
            &Action::Apply { shape, prune } => self.apply(cut, shape, prune),
            Action::Upgrade => self.command(cut, |p| upgrade::plan(p, &target())),
            Action::Stop(node) => {
                self.command(Cut::Never, |p| power::stop(p, node.as_ref().map(pick).as_slice()))
            }
            Action::Start(node) => {
                self.command(cut, |p| power::start(p, node.as_ref().map(pick).as_slice(), true))
            }
            Action::Save => self
                .command(cut, snapshot::before_saving)
                .map(|()| self.snapshot = Some(self.world.clone())),
            Action::Restore if self.snapshot.is_some() => self.command(cut, snapshot::restore),
            Action::Prune if prune::reason(&now, |_| false, None, None).is_some() => {
                self.world.perform(&Step::RemoveRemains(vec![]), None)
            }
            Action::RemoveContainer(node) => return self.world.lose(&pick(node)),
            Action::Freeze(node) => return self.world.freeze(&pick(node)),
            Action::Reboot => return self.world.reboot(),
            Action::Restore | Action::Prune => Ok(()),
        };
        self.world.store_data();
    }

    /// Runs the commands that `status` recommends, and then `apply`.
    fn recover(&mut self, shape: Shape) {
        self.world.may_remove.clear();
        if self.world.observe().stored.is_ok() {
            self.command(Cut::Never, |p| power::start(p, &[], true)).unwrap();
            let now = self.world.observe();
            let is_done =
                |phase: &NodePhase| matches!(phase, NodePhase::Running | NodePhase::Missing);
            assert!(
                now.nodes.iter().all(|node| is_done(&node.phase) && !node.is_cordoned()),
                "{now:#?}"
            );
            assert!(now.api.is_ok() && now.restore.is_none() && !now.bypasses_balancer, "{now:#?}");
            if now.upgrading().is_some() {
                let lost = now.names(|node| node.is_missing());
                if !lost.is_empty() {
                    self.command(Cut::Never, |p| resize::delete_nodes(p, &lost, Volumes::Keep))
                        .unwrap();
                }
                self.command(Cut::Never, |p| upgrade::plan(p, &target())).unwrap();
                upgrade::verify(&self.world.observe(), &target()).unwrap();
                assert!(
                    self.world
                        .observe()
                        .nodes
                        .iter()
                        .all(|node| node.image_id == "34" || !node.group.is_node())
                );
            }
        }
        self.apply(Cut::Never, shape, true).unwrap();
    }

    fn assert_matches(&mut self, shape: Shape) {
        let now = self.world.observe();
        let count = |group| now.group(group).count();
        assert_eq!(
            [count(Group::ControlPlane), count(Group::Etcd), count(Group::Worker)],
            [shape.control_planes, self.etcd_nodes, shape.workers]
        );
        assert!(now.nodes.iter().all(|node| node.phase == NodePhase::Running), "{now:#?}");
        assert!(now.nodes.iter().all(|node| node.is_ready() || !node.group.is_node()), "{now:#?}");
        let mut holders = now.names(|node| node.group == now.etcd_group());
        holders.sort();
        assert_eq!(self.world.voters(), holders);
        assert!(
            self.world
                .containers
                .values()
                .all(|one| one.state == State::Running && one.has_restart_policy)
        );
        // Any change would be cut.
        self.apply(Cut::Killed(0), shape, false).unwrap();
    }
}

fn control_planes(count: usize) -> Run {
    let mut run = Run { world: World::default(), snapshot: None, etcd_nodes: 0 };
    run.apply(Cut::Never, Shape { control_planes: count, workers: 1, port: false }, false).unwrap();
    run.world.store_data();
    run
}

#[test]
fn of_two_members_that_go_the_one_that_is_down_goes_first() {
    let mut run = control_planes(3);
    run.act(&Action::Stop(Some(2)), Cut::Never);
    run.act(&Action::DeleteNodes(vec![1, 2]), Cut::Never);
    assert_eq!(run.world.voters(), ["kind-control-plane"]);
}

#[test]
fn a_leaving_member_is_started_while_etcd_needs_its_vote() {
    let mut run = control_planes(2);
    run.act(&Action::DeleteNodes(vec![1]), Cut::Killed(3));
    assert_eq!(run.world.observe().nodes[1].phase, NodePhase::Leaving);
    run.act(&Action::Stop(None), Cut::Never);
    run.act(&Action::Start(None), Cut::Never);
    run.assert_matches(Shape { control_planes: 2, workers: 1, port: false });
}

fn shape() -> impl Strategy<Value = Shape> {
    (1..4usize, 0..3usize, any::<bool>()).prop_map(|(control_planes, workers, port)| Shape {
        control_planes,
        workers,
        port,
    })
}

fn cut() -> impl Strategy<Value = Cut> {
    let changes = || prop_oneof![0..12usize, 0..40usize];
    prop_oneof![1 => Just(Cut::Never), 3 => changes().prop_map(Cut::Killed), 1 => changes().prop_map(Cut::Failed)]
}

fn action() -> impl Strategy<Value = Action> {
    let node = || 0..12usize;
    let role = prop::sample::select(&Role::ALL[..]);
    prop_oneof![
        4 => (role, 1..3usize).prop_map(|(role, count)| Action::CreateNodes(role, count)),
        4 => prop::collection::vec(node(), 1..3).prop_map(Action::DeleteNodes),
        4 => (shape(), any::<bool>()).prop_map(|(shape, prune)| Action::Apply { shape, prune }),
        2 => Just(Action::Upgrade),
        2 => prop::option::of(node()).prop_map(Action::Stop),
        2 => prop::option::of(node()).prop_map(Action::Start),
        1 => Just(Action::Save),
        2 => Just(Action::Restore),
        1 => Just(Action::Prune),
        2 => node().prop_map(Action::RemoveContainer),
        1 => node().prop_map(Action::Freeze),
        1 => Just(Action::Reboot),
    ]
}

proptest! {
    #![proptest_config(crate::base::seeded::config(256))]

    #[test]
    fn no_command_costs_the_quorum_or_data_and_recovery_converges(
        (first, last) in (shape(), shape()),
        etcd_nodes in prop::sample::select(&[0, 0, 0, 1, 3][..]),
        creation in cut(),
        actions in prop::collection::vec((action(), cut()), 1..10),
    ) {
        let mut run = Run { world: World::default(), snapshot: None, etcd_nodes };
        drop(run.apply(creation, first, false));
        run.world.store_data();
        for (action, cut) in &actions {
            run.act(action, *cut);
        }
        run.recover(last);
        run.assert_matches(last);
    }
}
