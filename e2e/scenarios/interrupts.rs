//! Commands that get a signal.

use crate::checks::interrupts::{Interrupter, TWO_NODES};
use crate::support::{BUSYBOX, Cluster, Cmd, eventually, same};

#[test]
fn no_signal_leaves_half_a_cluster() {
    let cluster = Cluster::reserve("interrupts");
    let mut interrupter = Interrupter::new();
    let before = cluster.traces();
    let kill_while = |step: &str| {
        let mut create = cluster.creation("kindrs", TWO_NODES).words("-v 1").background();
        create.await_stderr(step);
        create.end_with("KILL");
    };
    cluster.check("an interrupted create leaves nothing", || {
        (0..4).for_each(|_| interrupter.create(&cluster, TWO_NODES, 8.0));
    });
    cluster.check("nor does one whose terminal is closed", || {
        let script = cluster.run("script").words("--quiet /dev/null --command");
        let create = format!("exec kindrs create cluster --name {}", cluster.name);
        let mut terminal = script.arg(create).background();
        eventually("a node", || cluster.on_node("control-plane", "true").attempt());
        terminal.end_with("KILL");
        eventually("the clean-up", || same(&cluster.traces(), &before));
    });
    cluster.check("after SIGKILL, delete removes everything", || {
        kill_while("Starting containers");
        cluster.kindrs("delete cluster").ok();
        assert_eq!(cluster.traces(), before);
    });
    cluster.check(
        "a create whose node restarts while its controllers are held can be finished",
        || {
            let mut create = cluster.creation("kindrs", TWO_NODES).words("-v 1").background();
            create.await_stderr("Starting the API server");
            // Frozen first, kindrs can neither release them nor roll back.
            create.signal("STOP");
            cluster.docker("restart --time 0").arg(cluster.node("control-plane")).ok();
            create.end_with("KILL");
            let is_hidden = "[[ -e /etc/kubernetes/manifests/.kube-controller-manager.yaml ]]";
            eventually("the node", || cluster.on_node("control-plane", is_hidden).attempt());
            cluster.application(TWO_NODES).ok();
            assert_eq!(cluster.readiness(), ["True"; 2]);
            cluster.assert_start_left_no_trace();
            cluster.kindrs("delete cluster").ok();
        },
    );
    cluster.check("after SIGKILL, apply finishes the job", || {
        kill_while("Starting etcd");
        cluster.application(TWO_NODES).ok();
        assert_eq!(cluster.readiness(), ["True"; 2]);
        cluster.kindrs("delete workers").ok();
        assert_eq!(cluster.readiness(), ["True"]);
    });
    cluster.check("an interrupted growth is taken back", || interrupter.grow(&cluster));
    cluster.check("an interrupted load leaves no file", || {
        interrupter.other(&cluster, &format!("load docker-image {BUSYBOX}"), 0.4);
    });
    cluster.check("an interrupted stop leaves no node halting", || {
        interrupt_a_slow_halt(&cluster, cluster.kindrs("stop cluster"));
        assert_eq!(cluster.inspect("control-plane", "{{.State.Running}}"), "false");
        cluster.kindrs("start cluster").ok();
    });
    cluster.check("an interrupted replacement starts the node again", || {
        let started = || cluster.inspect("control-plane", "{{.State.StartedAt}}");
        let before = started();
        let ports = "nodes: [{extraPortMappings: [{containerPort: 30080}]}]";
        interrupt_a_slow_halt(&cluster, cluster.application(ports));
        assert_ne!(started(), before);
        eventually("a healthy cluster", || cluster.kindrs("status").attempt());
    });
    cluster
        .check("an interrupted delete is all or nothing", || interrupter.delete(&cluster, &before));
}

fn interrupt_a_slow_halt(cluster: &Cluster, command: Cmd) {
    let slow = "ExecStop=sh -c \"touch /run/slow; sleep 25\"";
    cluster
        .on_node("control-plane", &format!("systemd-run --remain-after-exit -p '{slow}' true"))
        .ok();
    // Seen from the host, as Podman runs no command in a container that is stopping.
    let mark =
        format!("/proc/{}/root/run/slow", cluster.inspect("control-plane", "{{.State.Pid}}"));
    let mut running = command.background();
    eventually("the halt to begin", || std::fs::metadata(&mark).map_err(|error| error.to_string()));
    assert_eq!(running.end_with("INT"), Some(1), "{}", running.stderr());
}
