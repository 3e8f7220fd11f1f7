// Package harness runs the real binary against a real cluster and a stand-in for GitLab.
//
// Each test gets a World: a namespace, a service account with a Role, and a GitLab of its own.
//
//	func TestExample(t *testing.T) {
//		t.Parallel()
//		w := harness.New(t)
//		w.Start(harness.Config{Kubernetes: `pod_labels = {team = "red"}`})
//
//		job := w.Submit(gitlab.JobSpec{Script: []string{"@middle", "cat README.md"}, Hold: []string{"middle"}})
//		pod := w.Reach(job, "middle")
//		assert.Equal(t, "red", pod.Labels["team"])
//
//		job.Release("middle")
//		w.Finish(job, gitlab.Success)
//		assert.Contains(t, job.Lines(), "hello from the repository")
//		w.AwaitNoLeftovers()
//	}
//
// Methods fail the test rather than return errors, so call them from the test's goroutine. Those that
// wait do so for World.Patience. After a failure the logs of runners and jobs, the pods, the
// Secrets' names and the namespace's warnings are printed.
//
// The test process runs on the cluster's network, which has no route out. Pods reach a server of the
// test's at cluster.Hub.
//
// These variables steer a run:
//
//	E2E_CLUSTER   the folder of a running cluster (see ci/cmd/cluster); default: start one and remove it
//	E2E_RUNNER    the static binary under test; default: build the working tree
//	E2E_REVISION  build this git revision in place of the working tree
//	E2E_RACE      if 1, and E2E_RUNNER is not set, runners have the race detector, and a report fails
//	              their test; it needs a C compiler
//	E2E_HELPER    the static binary for the helper image; default: the one under test
//	E2E_CACHE     the folder for fetched programs
//	E2E_LOGS      if set, print the logs of tests that pass too
package harness
