package joblist

import (
	"cmp"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
	"github.com/gitlabrunner/gitlab-runner/internal/job"
	kubepod "github.com/gitlabrunner/gitlab-runner/internal/kube/pod"
	"github.com/gitlabrunner/gitlab-runner/internal/kube/store"
)

// The phases that a job's record does not have.
const (
	phaseKept        = "kept"
	phaseTerminating = "terminating"
	// phaseStray is that of a pod which claims a job whose record names another.
	phaseStray = "stray"
)

// Job is one line of the list. Its JSON form is the output of `jobs --json`.
type Job struct {
	ID      int64  `json:"job"`
	Name    string `json:"name"`
	Project string `json:"project"`
	Phase   string `json:"phase"`
	// Created is when the job's record was written, or else its pod.
	Created   time.Time `json:"created"`
	Namespace string    `json:"namespace"`
	PodName   string    `json:"pod"`
	Node      string    `json:"node"`
	KeptUntil time.Time `json:"kept_until,omitzero"`

	// Pod is nil for a job that has none yet.
	Pod *corev1.Pod `json:"-"`
}

// join gives a line to each job's pod, and to each record that has no pod.
func join(pods []*corev1.Pod, records []store.Summary) (jobs []Job) {
	byID := map[int64][]int{}
	for i, record := range records {
		byID[record.JobID] = append(byID[record.JobID], i)
	}
	hasPod := make([]bool, len(records))
	for _, pod := range pods {
		line, ok := fromPod(pod)
		if !ok {
			continue
		}
		candidates := byID[line.ID]
		switch at := slices.IndexFunc(candidates, func(i int) bool { return names(records[i], pod) }); {
		case at >= 0:
			line.complete(records[candidates[at]])
			hasPod[candidates[at]] = true
		case line.Phase != phaseTerminating && slices.ContainsFunc(candidates, func(i int) bool { return disowns(records[i], pod) }):
			line.Phase = phaseStray
		}
		jobs = append(jobs, line)
	}
	for i, record := range records {
		if !hasPod[i] && record.JobID != 0 {
			jobs = append(jobs, fromRecord(record))
		}
	}
	return jobs
}

func names(record store.Summary, pod *corev1.Pod) bool {
	ref := record.State.Pod
	return ref != nil && ref.Namespace == pod.Namespace && ref.Name == pod.Name && (ref.UID == "" || ref.UID == string(pod.UID))
}

// disowns spares the pods of other runners, since two GitLabs can have a job with the same ID.
func disowns(record store.Summary, pod *corev1.Pod) bool {
	token, known := record.Labels[podspec.LabelShortToken]
	return !known || token == pod.Labels[podspec.LabelShortToken]
}

// fromPod reads the ID from the annotation, since pods of earlier releases lack the label.
func fromPod(pod *corev1.Pod) (line Job, isJob bool) {
	id, err := strconv.ParseInt(pod.Annotations[podspec.AnnotationJobID], 10, 64)
	line = Job{
		ID: id, Name: pod.Annotations["job.runner.gitlab.com/name"], Phase: strings.ToLower(string(pod.Status.Phase)),
		Project: cmp.Or(projectInURL(pod.Annotations["job.runner.gitlab.com/url"]), projectInMetadata(pod.Name, pod.Labels)),
		Created: pod.CreationTimestamp.UTC(), Namespace: pod.Namespace, PodName: pod.Name, Node: pod.Spec.NodeName, Pod: pod,
	}
	switch until := kubepod.KeptUntil(pod); {
	case pod.DeletionTimestamp != nil:
		line.Phase = phaseTerminating
	case !until.IsZero() && pod.Status.Phase == corev1.PodRunning:
		line.Phase, line.KeptUntil = phaseKept, until.UTC()
	}
	return line, err == nil
}

func fromRecord(record store.Summary) Job {
	line := Job{ID: record.JobID, Phase: string(job.Provisioning), Namespace: record.Key.Namespace}
	if ref := record.State.Pod; ref != nil {
		line.Namespace = ref.Namespace
	}
	line.Project = projectInMetadata(record.Key.Name, record.Labels)
	line.complete(record)
	return line
}

func (j *Job) complete(record store.Summary) {
	j.Created, j.Name, j.Project = record.Created.UTC(), cmp.Or(j.Name, record.Name), cmp.Or(record.Project, j.Project)
	if j.Phase != phaseKept {
		j.Phase = cmp.Or(string(record.State.Phase), j.Phase)
	}
}

func projectInURL(jobURL string) string {
	address, err := url.Parse(jobURL)
	if err != nil {
		return ""
	}
	project, _, found := strings.Cut(address.Path, "/-/jobs/")
	if !found {
		return ""
	}
	return strings.TrimPrefix(project, "/")
}

var projectInName = regexp.MustCompile(`project-\d+`)

// projectInMetadata is a last resort: a label is cut short, and has "_" for each "/".
func projectInMetadata(name string, labels map[string]string) string {
	return cmp.Or(path.Join(labels["project.runner.gitlab.com/namespace"], labels["project.runner.gitlab.com/name"]), projectInName.FindString(name))
}

// Sort orders jobs by ID, and drops the lines that two scopes have both found.
func Sort(jobs []Job) []Job {
	order := func(a, b Job) int {
		return cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.PodName, b.PodName))
	}
	slices.SortStableFunc(jobs, order)
	return slices.CompactFunc(jobs, func(a, b Job) bool { return order(a, b) == 0 })
}

// Choose returns the job that has this ID, or the pod of this name. It does not guess between two pods.
func Choose(jobs []Job, idOrPod string) (Job, error) {
	var matches []Job
	for _, line := range jobs {
		if line.PodName == idOrPod || strconv.FormatInt(line.ID, 10) == idOrPod && line.Phase != phaseStray {
			matches = append(matches, line)
		}
	}
	if staying := slices.DeleteFunc(slices.Clone(matches), func(line Job) bool { return line.Phase == phaseTerminating }); len(staying) > 0 {
		matches = staying
	}
	switch {
	case len(matches) == 0:
		return Job{}, fmt.Errorf("found no job or pod %q; `gitlab-runner jobs` lists them, and --namespace looks elsewhere", idOrPod)
	case len(matches) > 1:
		var pods []string
		for _, line := range matches {
			pods = append(pods, path.Join(line.Namespace, line.PodName))
		}
		return Job{}, fmt.Errorf("job %s has several pods, %q; give one pod's name in place of the ID", idOrPod, pods)
	case matches[0].Pod == nil:
		return Job{}, fmt.Errorf("job %d has no pod now; its log says what it waits for", matches[0].ID)
	}
	return matches[0], nil
}
