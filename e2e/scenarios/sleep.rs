//! A directory's own cluster, which sleeps and expires.

use std::thread::sleep;
use std::time::Duration;

use serde_json::Value;

use crate::checks::sleep::{FLAGS, Sleepy, job};
use crate::support::{Cluster, Cmd, OWN_HEADER, assert_contains, eventually, same, setting};

/// A program in a directory of the scratch home, where no variable names a cluster.
fn within(home: &Cluster, directory: &str, words: &str) -> Cmd {
    home.run("env").arg("--chdir").arg(directory).words(words)
}

fn own_name(home: &Cluster, directory: &str) -> String {
    let variables = within(home, directory, "kindrs env --output json").json();
    variables["KIND_CLUSTER_NAME"].as_str().unwrap().to_owned()
}

fn listed(cluster: &Cluster) -> Value {
    let all = cluster.kindrs("get clusters --wide --output json").json();
    all.as_array().unwrap().iter().find(|one| one["name"] == *cluster.name).unwrap().clone()
}

#[test]
fn a_directory_has_a_cluster_that_sleeps_and_expires() {
    let mut cluster = Cluster::reserve("sleep");
    let config = format!(
        "{OWN_HEADER}name: e2e-sleep\nperDirectory: true\nnetworking: {{apiServerPort: 18112}}\nnodes: [{{image: {}}}]",
        setting("E2E_OFFICIAL")
    );
    for worktree in ["one", "two"] {
        cluster.write(&format!("{worktree}/.git"), "");
        cluster.write(&format!("{worktree}/kindrs.yaml"), &config);
        cluster.write(&format!("{worktree}/src/file"), "");
    }
    cluster.name = own_name(&cluster, "one");
    let cluster = &cluster;
    let before = cluster.traces();
    let said = within(cluster, "one/src", "kindrs create cluster").words(FLAGS).exits(0).stderr;
    assert_contains(&said, "one/kindrs.yaml");
    directories(cluster);
    let sleepy = Sleepy::new(cluster, "control-plane");
    cluster.kindrs("create baseline").ok();
    let history = sleepy.settled_history();
    sleepy.check_every_way_in();
    cluster.check("requests that race the sleep are answered", || _ = sleepy.race_requests(8));
    idleness(&sleepy);
    cluster.check("a killed watcher leaves it awake, and start brings that back", || {
        sleepy.sleep("");
        cluster.docker("kill").arg(format!("{}_watcher-asleep", cluster.name)).ok();
        assert_eq!(sleepy.curl(&sleepy.urls[0]).ok(), "web");
        cluster.kindrs("start cluster").ok();
        assert_eq!(sleepy.curl(&sleepy.urls[1]).ok(), "web");
    });
    cluster.check("awake and idle, its timers are coarse until the next write", || {
        let slack = || cluster.timer_slack("control-plane");
        eventually("coarse timers", || same(slack(), "80000000"));
        cluster.kubectl("create configmap written").ok();
        // Other writes, as of events, would end them too, but seldom this soon.
        std::thread::sleep(std::time::Duration::from_secs(1));
        assert_eq!(slack(), "4000000");
    });
    cluster.check("nothing has restarted", || assert_eq!(sleepy.history(), history));
    cluster.check("reset works on a sleeping cluster", || {
        cluster.kubectl("create namespace later").ok();
        sleepy.sleep("");
        cluster.kindrs("reset --yes").ok();
        cluster.kubectl("get namespace later").exits(1);
    });
    sleepy.check_deep_sleep(&sleepy.urls);
    sleepy.check_slow_wake();
    cluster.check("prune offers it once its directory is gone", || {
        let offer = || cluster.kindrs("prune --dry-run").ok();
        assert!(!offer().contains(&cluster.name));
        cluster.run("rm").words("-r one").ok();
        assert_contains(&offer(), &format!("{} (its directory", cluster.name));
    });
    cluster.check("use puts off its end, which then comes in its sleep and leaves nothing", || {
        cluster.kindrs("apply --ttl 8s").ok();
        assert_contains(&cluster.kindrs("get config").ok(), "ttl: 8s");
        assert!(listed(cluster)["expires"].is_string());
        for _ in 0..4 {
            sleep(Duration::from_secs(3));
            sleepy.curl(&sleepy.urls[0]).ok();
        }
        sleepy.sleep("");
        sleepy.await_state("deleted");
        assert_contains(&cluster.kindrs("prune --dry-run").ok(), "kubeconfig kind-e2e-sleep-");
        let on_engine = |traces: Vec<String>| {
            traces.into_iter().filter(|it| !it.contains("kind-") && !it.starts_with("./.cache/"))
        };
        eventually("its helpers to go", || {
            let [now, before] =
                [cluster.traces(), before.clone()].map(|all| Vec::from_iter(on_engine(all)));
            same(now, before)
        });
    });
}

fn directories(cluster: &Cluster) {
    cluster.check("each worktree has its own cluster, with free ports", || {
        assert_ne!(own_name(cluster, "two/src"), cluster.name);
        assert_eq!(within(cluster, "one", "kindrs get nodes").ok(), cluster.node("control-plane"));
        assert_eq!(within(cluster, "two", "kindrs get nodes").ok(), "");
        within(cluster, "two", "kindrs delete cluster").ok();
        assert!(!cluster.read("kubeconfig").contains(":18112"));
        assert_eq!(listed(cluster)["directory"], cluster.path("one").to_str().unwrap());
        assert_contains(&within(cluster, "one", "kindrs apply").exits(0).stderr, "Nothing to do");
    });
    cluster.check("env points a shell at that cluster alone", || {
        let script = "eval \"$(kindrs env)\"; kubectl config get-contexts -o name; kubectl get nodes -o name";
        let said = within(cluster, "one/src", "sh -ec").arg(script).ok();
        assert_eq!(said, format!("kind-{0}\nnode/{0}-control-plane", cluster.name));
        within(cluster, "two", "sh -ec").arg(script).exits(1);
    });
    cluster.check("a shell that points at another worktree gets no config from this one", || {
        let stale = format!("env KIND_CLUSTER_NAME={} kindrs", cluster.name);
        let run = |words: &str| within(cluster, "two", &stale).words(words);
        assert_contains(&run("apply --prune").exits(1).stderr, "needs a config");
        assert_eq!(run("apply --ttl 1h --dry-run").ok(), "set ttl to 1h");
        assert_eq!(run("env --output json").json()["KIND_CLUSTER_NAME"], own_name(cluster, "two"));
    });
    cluster.check("kind ignores the file, and kindrs does so with another user's", || {
        assert_eq!(within(cluster, "one", "kind get nodes").ok(), "");
        cluster.run("chown").words("1234 two/kindrs.yaml").ok();
        let dry_run = within(cluster, "two", "kindrs create cluster --dry-run").exits(0);
        assert_contains(&dry_run.stderr, "another user owns");
        assert!(!dry_run.stdout.contains("e2e-sleep"));
        assert_contains(&within(cluster, "two", "kindrs delete cluster").exits(1).stderr, "--name");
    });
}

fn idleness(sleepy: &Sleepy<'_>) {
    let cluster = sleepy.cluster;
    cluster.check("it sleeps by itself, but not under a watch or while a Job runs", || {
        let watch = cluster.kubectl("get pods --watch").background();
        assert_eq!(cluster.kindrs("apply --sleep-after 5s").ok(), "set sleepAfter to 5s");
        assert_contains(&cluster.kindrs("sleep cluster").exits(1).stderr, "connected to port 6443");
        sleep(Duration::from_secs(3));
        assert_eq!(sleepy.state(), "running");
        cluster.apply(&[job("slow", "sleep 9")]);
        drop(watch);
        sleepy.await_state("asleep");
        let times = cluster.get("job slow", ".status.completionTime}{' '}{.status.succeeded");
        let done: jiff::Timestamp = times.strip_suffix(" 1").unwrap().parse().unwrap();
        assert!(jiff::Timestamp::now().duration_since(done).as_secs() >= 3, "{times}");
        cluster.kubectl("delete job slow --cascade=foreground").ok();
    });
    cluster.check("turning that off wakes it, and it stays awake", || {
        sleepy.await_state("asleep");
        assert_eq!(cluster.kindrs("apply --sleep-after=false").ok(), "turn off sleepAfter");
        assert!(!cluster.docker("ps --all").ok().contains("_watcher"));
        assert_eq!(sleepy.curl(&sleepy.urls[1]).ok(), "web");
    });
}
