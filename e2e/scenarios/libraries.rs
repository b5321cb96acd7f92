//! The libraries in `clients/`: their examples, their failures, and the ways to install them. All share one pool.

use crate::support::{Cluster, Cmd, ROOT, assert_contains, setting};

mod rust_example {
    /// Makes the example's test a function, which runs while this file's pool exists.
    mod tokio {
        pub use ::tokio::{main as test, runtime};
    }

    include!("../../clients/rust/example.rs");

    pub fn run() {
        a_reset_frees_a_name_at_once().unwrap();
    }
}

const FAILING_PYTHON: &str = r#"
import subprocess, pytest

@pytest.fixture
def evidence(kindrs_cluster):
    kubectl = ["kubectl", "--kubeconfig", kindrs_cluster.kubeconfig]
    subprocess.run([*kubectl, "create", "configmap", "evidence"], check=True)
    yield
    subprocess.run([*kubectl, "delete", "configmap", "evidence"], check=True)

def test_fails(evidence):
    assert False
"#;

const FAILING_GO: &str = r#"package project

import ("os/exec"; "testing"; "kindrs.io/kindrstest")

func TestFails(t *testing.T) {
	cluster := kindrstest.New(t)
	kubectl := func(verb string) {
		if err := exec.Command("kubectl", "--kubeconfig", cluster.Kubeconfig, verb, "configmap", "evidence").Run(); err != nil {
			panic(err)
		}
	}
	kubectl("create")
	cluster.Reset()
	kubectl("create")
	defer kubectl("delete")
	t.Fatal("on purpose")
}
"#;

#[test]
fn each_library_installs_and_leases_from_one_pool() {
    let home = Cluster::reserve("libraries");
    let before = home.traces();
    let shell = |script: &str| -> Cmd {
        let shell =
            home.run("bash").env("CHECKOUT", ROOT).env("KINDRS_PROGRAM", home.path("bin/kindrs"));
        let shell = shell.env("PIP_NO_INDEX", "1").env("PIP_FIND_LINKS", setting("E2E_WHEELS"));
        shell
            .env("GOCACHE", setting("E2E_GOCACHE"))
            .env("GOFLAGS", "-modcacherw")
            .arg("-ec")
            .arg(script)
    };
    // Its directory's name is what Go needs to take it for a repository.
    let repository = "mkdir kindrs.git; cd kindrs.git; cp -r $CHECKOUT/{clients,Cargo.toml} .
        git init --quiet --initial-branch main; git add .; git -c user.name=a -c user.email=a@example.test commit -qm all";
    shell(repository).ok();

    home.check("pytest: the wheel, and the example under xdist", || {
        shell("$CHECKOUT/hack/release wheel $KINDRS_PROGRAM dist; python3 -m venv --without-pip env").ok();
        shell("pip --python env/bin/python install --no-compile dist/*.whl pytest-xdist kubernetes").ok();
        // The wheel's own kindrs has to do.
        let example = shell("cp $CHECKOUT/clients/python/example/*.py .; PATH=/none env/bin/pytest --numprocesses 2 test_cluster.py");
        assert_contains(&example.ok(), "4 passed");
    });
    home.check("pytest: from a git URL, and a failure's logs from before its clean-up", || {
        let url =
            format!("git+file://{}#subdirectory=clients/python", home.path("kindrs.git").display());
        shell("pip --python env/bin/python install --force-reinstall --no-deps $URL")
            .env("URL", url)
            .ok();
        home.write("test_failing.py", FAILING_PYTHON);
        let failed = shell("env/bin/pytest --kindrs-logs logs test_failing.py").exits(1);
        assert_contains(&failed.stdout, "The cluster's logs are in");
        assert_contains(
            &home.read("logs/test_failing.py_test_fails/cluster/objects/configmaps.yaml"),
            "evidence",
        );
        home.write("typo.yaml", "{kind: Cluster, apiVersion: kindrs/v1alpha1, node: []}");
        let refused = shell("env/bin/pytest --kindrs-config typo.yaml test_failing.py").exits(1);
        assert_contains(&refused.stdout, "unknown field `node`");
    });
    home.check("Go: the package, and the example with client-go", || {
        let script = "$CHECKOUT/hack/release go dist; mkdir -p go/src/kindrs.io/kindrstest
            tar -xf dist/kindrstest.tar.gz -C go/src/kindrs.io/kindrstest; cp -r $CHECKOUT/clients/go/_example go/src/example
            GO111MODULE=off GOPATH=$PWD/go:$DEBIAN go test -count 1 -vet off -gcflags 'all=-N -l' example";
        assert_contains(&shell(script).env("DEBIAN", setting("E2E_GOPATH")).ok(), "ok");
    });
    home.check("Go: from a git URL, and a failure's logs with what its clean-up has deleted", || {
        home.write("project/failing_test.go", FAILING_GO);
        let script = "git config --global url.file://$PWD/.insteadOf https://example.test/
            cd project; export GOPRIVATE='*' GOPATH=$HOME/modules KINDRS_LOGS=$HOME/logs
            go mod init project; go mod edit -replace kindrs.io/kindrstest=example.test/kindrs.git/clients/go@main
            go mod tidy; go test -vet off -gcflags 'all=-N -l'";
        assert_contains(&shell(script).exits(1).stdout, "The cluster's logs are in");
        assert_contains(&home.read("logs/project.test-TestFails/cluster/deleted/configmaps.yaml"), "evidence");
    });
    home.check("Rust: the example", rust_example::run);

    shell("rm -rf modules env tmp/pytest-of-*").ok();
    let pools = home.kindrs("get pools").ok();
    pools.lines().for_each(|pool| drop(home.kindrs("pool delete").arg(pool).ok()));
    assert_eq!(pools.lines().count(), 1, "{pools}");
    assert_eq!(home.traces(), before);
}
