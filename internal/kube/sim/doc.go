// Package sim tests the job's lifecycle under combined faults. It runs the real job, store, pod, driver
// link and recovery code on three managers, against a fake cluster, GitLab and clock.
//
// A seed fixes a world's jobs and its faults. It does not fix the order in which goroutines run at one
// instant, so a failure may take a few runs to repeat:
//
//	go test ./internal/kube/sim -run 'TestSimulation/seed=17$' -count 20
package sim
