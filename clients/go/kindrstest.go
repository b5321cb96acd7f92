// Package kindrstest gives each test a clean, real Kubernetes cluster. It needs kindrs in PATH.
//
// All test binaries that ask for the same clusters share one pool of them, so `go test ./...` and
// t.Parallel work, and no step has to come before the tests.
package kindrstest

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

// An Option describes the clusters, as arguments of `kindrs pool lease`.
type Option []string

// Config names the clusters' config file. Without one, a cluster has one node.
func Config(path string) Option { return Option{"--config=" + path} }

// Size sets the most clusters at once. The default is one for each core, from 2 to 8.
func Size(clusters int) Option { return Option{"--size=" + strconv.Itoa(clusters)} }

// TTL sets how long the clusters outlast the last test. The default is 30 minutes.
func TTL(ttl time.Duration) Option { return Option{"--ttl=" + ttl.String()} }

// Pool takes clusters from a pool that `kindrs pool create` has made, in place of a config.
func Pool(name string) Option { return Option{name} }

// A Cluster serves one test.
type Cluster struct {
	// Name is what to pass to `kindrs --name`.
	Name string
	// Kubeconfig is a file whose only context is this cluster.
	Kubeconfig string

	t testing.TB
}

// known has the name of the pool that some options have led to. With it, kindrs need not read the
// config again.
var known sync.Map

// New waits for a clean cluster, and gives it back when the test has ended. If the test has failed,
// it first saves the cluster's logs, in a temporary directory or below $KINDRS_LOGS.
func New(t testing.TB, options ...Option) *Cluster {
	t.Helper()
	// The test binaries of one `go test` have the same parent.
	args := []string{"pool", "lease", "--run=" + strconv.Itoa(os.Getppid())}
	for _, option := range options {
		args = append(args, option...)
	}
	directory, _ := os.Getwd()
	key := fmt.Sprintf("%q %q", directory, args)
	if pool, ok := known.Load(key); ok {
		args = append(args, "--create", pool.(string))
	}

	var said bytes.Buffer
	holder := exec.Command("kindrs", args...)
	holder.Stderr = &said
	input, err := holder.StdinPipe()
	check(t, err)
	output, err := holder.StdoutPipe()
	check(t, err)
	check(t, holder.Start())
	line, err := bufio.NewReader(output).ReadBytes('\n')
	if err != nil {
		t.Fatalf("kindrs: %v\n%s", holder.Wait(), &said)
	}
	t.Cleanup(func() {
		input.Close()
		if err := holder.Wait(); err != nil {
			t.Errorf("kindrs: %v\n%s", err, &said)
		}
	})

	var lease struct {
		Name, Kubeconfig, Pool string
		FromConfig             bool
	}
	check(t, json.Unmarshal(line, &lease))
	if lease.FromConfig {
		known.Store(key, lease.Pool)
	}
	cluster := &Cluster{Name: lease.Name, Kubeconfig: lease.Kubeconfig, t: t}
	t.Cleanup(cluster.saveLogsOfFailure)
	return cluster
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("kindrs: %v", err)
	}
}

// Env returns the variables that point kubectl, helm and kindrs at this cluster.
func (c *Cluster) Env() []string {
	return []string{"KUBECONFIG=" + c.Kubeconfig, "KIND_CLUSTER_NAME=" + c.Name, "KIND_CLUSTER=" + c.Name}
}

// Kindrs runs a command of kindrs on this cluster, and returns its output. A failure ends the test.
func (c *Cluster) Kindrs(args ...string) string {
	c.t.Helper()
	output, err := c.run(args...)
	check(c.t, err)
	return output
}

// Reset puts the cluster back to the end of its setup.
func (c *Cluster) Reset() {
	c.t.Helper()
	c.Kindrs("reset")
}

// LoadImage copies images from the engine into every node. They outlast a reset.
func (c *Cluster) LoadImage(images ...string) {
	c.t.Helper()
	c.Kindrs(append([]string{"load", "docker-image", "--"}, images...)...)
}

func (c *Cluster) run(args ...string) (string, error) {
	var said bytes.Buffer
	command := exec.Command("kindrs", args...)
	command.Env = append(os.Environ(), c.Env()...)
	command.Stderr = &said
	output, err := command.Output()
	if err != nil {
		err = fmt.Errorf("%w\n%s", err, &said)
	}
	return strings.TrimSpace(string(output)), err
}

// The test's own clean-up has run by now, so kindrs takes what that deleted from etcd's history.
func (c *Cluster) saveLogsOfFailure() {
	if !c.t.Failed() {
		return
	}
	args := []string{"export", "logs", "--"}
	if base := os.Getenv("KINDRS_LOGS"); base != "" {
		name := filepath.Base(os.Args[0]) + "-" + c.t.Name()
		args = append(args, filepath.Join(base, regexp.MustCompile(`[^\w.-]+`).ReplaceAllString(name, "_")))
	}
	directory, err := c.run(args...)
	if err != nil {
		c.t.Logf("kindrs: not all logs were saved: %v", err)
	}
	summary, _ := os.ReadFile(filepath.Join(directory, "summary.txt"))
	c.t.Logf("The cluster's logs are in %s\n\n%s", directory, summary)
}
