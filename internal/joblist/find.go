// Package joblist finds the jobs of all managers in a cluster, from their pods and their records.
package joblist

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
	"github.com/gitlabrunner/gitlab-runner/internal/kube"
	"github.com/gitlabrunner/gitlab-runner/internal/kube/store"
)

// Scope is where to look for jobs.
type Scope struct {
	Client *kube.Client
	// Namespace is empty for all of them.
	Namespace string
	// Runners are the entries of a config that keep their records there. There may be none.
	Runners []*common.RunnerConfig
}

// Find returns the jobs in a scope. The caller must be allowed to list pods. gaps says, in sentences, what
// is missing for want of other permissions.
func Find(ctx context.Context, scope Scope) (jobs []Job, gaps []string, err error) {
	s := &search{Scope: scope, reader: store.Reader{Client: scope.Client}}
	for _, runner := range scope.Runners {
		if runner.Token != "" {
			s.reader.Tokens = append(s.reader.Tokens, runner.Token)
		}
	}
	if err := s.listPods(ctx, s.Namespace, podspec.LabelShortToken); err != nil {
		return nil, nil, fmt.Errorf("listing pods: %w", err)
	}
	if err := s.listPodsElsewhere(ctx); err != nil {
		return nil, nil, fmt.Errorf("listing pods in other namespaces: %w", err)
	}
	if err := s.readRecords(ctx); err != nil {
		return nil, nil, fmt.Errorf("reading the jobs' records: %w", err)
	}
	if err := s.readNamedPods(ctx); err != nil {
		return nil, nil, fmt.Errorf("reading a job's pod: %w", err)
	}
	return join(s.pods, s.records), s.gaps, nil
}

// search collects what one call of Find has seen.
type search struct {
	Scope

	reader  store.Reader
	pods    []*corev1.Pod
	records []store.Summary
	gaps    []string
}

// tolerate turns a refusal into a gap, and passes over an object that has just gone.
func (s *search) tolerate(err error, gap string) error {
	if !apierrors.IsForbidden(err) && !apierrors.IsNotFound(err) {
		return err
	}
	if apierrors.IsForbidden(err) && !slices.Contains(s.gaps, gap) {
		s.gaps = append(s.gaps, gap)
	}
	return nil
}

func (s *search) listPods(ctx context.Context, namespace, selector string) error {
	pages := pager.New(func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
		return s.Client.API.Core.Pods(namespace).List(ctx, opts) // RBAC: list pods
	})
	return pages.EachListItem(ctx, metav1.ListOptions{LabelSelector: selector}, func(item runtime.Object) error {
		if pod := item.(*corev1.Pod); namespace == s.Namespace || pod.Namespace != s.Namespace {
			s.pods = append(s.pods, pod)
		}
		return nil
	})
}

// listPodsElsewhere is for the runners whose jobs may have other namespaces.
func (s *search) listPodsElsewhere(ctx context.Context) error {
	var tokens []string
	for _, runner := range s.Runners {
		if k := &runner.Kubernetes; k.NamespacePerJob || k.NamespaceOverwriteAllowed != "" {
			tokens = append(tokens, podspec.LabelValue(runner.ShortToken()))
		}
	}
	if len(tokens) == 0 || s.Namespace == metav1.NamespaceAll {
		return nil
	}
	err := s.listPods(ctx, metav1.NamespaceAll, podspec.LabelShortToken+" in ("+strings.Join(tokens, ",")+")")
	return s.tolerate(err, "You may not list pods in all namespaces, so pods outside the runner's own may be missing.")
}

// readRecords lists the records if it may. It also follows the indexes, which alone lead to waiting jobs in
// format 1, and without a list it follows the pods too.
func (s *search) readRecords(ctx context.Context) (err error) {
	const gap = "You may not list Secrets, so jobs that have no pod are missing."
	var keys []store.Key
	s.records, err = s.reader.List(ctx, s.Namespace)
	switch {
	case apierrors.IsForbidden(err):
		keys = s.keysOfPods()
		if len(s.reader.Tokens) == 0 || s.Namespace == metav1.NamespaceAll {
			s.gaps = append(s.gaps, gap)
		}
	case err != nil:
		return err
	}
	if s.Namespace != metav1.NamespaceAll {
		indexed, err := s.reader.Indexed(ctx, s.Namespace)
		if err != nil {
			return s.tolerate(err, gap)
		}
		keys = append(keys, indexed...)
	}
	seen := map[store.Key]bool{}
	for _, record := range s.records {
		seen[record.Key] = true
	}
	for _, key := range keys {
		if seen[key] {
			continue
		}
		seen[key] = true
		switch record, err := s.reader.Read(ctx, key); {
		case err == nil:
			s.records = append(s.records, record)
		case !apierrors.IsNotFound(err):
			return s.tolerate(err, gap)
		}
	}
	return nil
}

func (s *search) keysOfPods() (keys []store.Key) {
	for _, pod := range s.pods {
		home := s.Namespace
		if home == metav1.NamespaceAll {
			home = pod.Namespace
		}
		if key, ok := store.KeyFor(pod, home); ok {
			keys = append(keys, key)
		}
	}
	return keys
}

// readNamedPods fetches the pods in other namespaces that a record names, and that no list has shown.
func (s *search) readNamedPods(ctx context.Context) error {
	seen := map[store.Key]bool{}
	for _, pod := range s.pods {
		seen[store.Key{Namespace: pod.Namespace, Name: pod.Name}] = true
	}
	for _, record := range s.records {
		ref := record.State.Pod
		if ref == nil || s.Namespace == metav1.NamespaceAll || ref.Namespace == s.Namespace || seen[store.Key{Namespace: ref.Namespace, Name: ref.Name}] {
			continue
		}
		pod, err := s.Client.API.Core.Pods(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{}) // RBAC: get pods
		if err == nil {
			s.pods = append(s.pods, pod)
		}
		if err := s.tolerate(err, "You may not read the pods of some jobs in other namespaces, so those show no pod."); err != nil {
			return err
		}
	}
	return nil
}
