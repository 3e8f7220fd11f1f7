package podspec

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"strconv"
	"strings"

	"gitlab.com/gitlab-org/gitlab-runner/helpers/dns"
	"k8s.io/apimachinery/pkg/util/validation"
)

// The labels of a job's pod that the runner reads back.
const (
	LabelShortToken = "manager.runner.gitlab.com/id-short"
	// LabelPod holds the pod's name without its random end. Pods of two managers can share it.
	LabelPod = "job.runner.gitlab.com/pod"
	// LabelPodName holds the pod's whole name, so that a selector can pick this pod alone.
	LabelPodName = "job.runner.gitlab.com/pod-name"
)

// LabelPausePod is "true" on a pause pod and its Deployment.
const LabelPausePod = "runner.gitlab.com/pause-pod"

// The annotations of a job's pod that the runner reads back.
const (
	AnnotationJobID      = "job.runner.gitlab.com/id"
	AnnotationJobTimeout = "job.runner.gitlab.com/timeout" // a Go duration
)

const reservedDomain = "runner.gitlab.com"

// IsReserved reports whether a label or annotation key lies in runner.gitlab.com or a subdomain of it.
func IsReserved(key string) bool {
	domain, _, _ := strings.Cut(strings.ToLower(key), "/")
	return domain == reservedDomain || strings.HasSuffix(domain, "."+reservedDomain)
}

// LabelValue makes any text a valid label value, as the runner does with the short token.
func LabelValue(text string) string {
	const punctuation = "-_."
	text = strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || strings.ContainsRune(punctuation, r) {
			return r
		}
		return '_'
	}, text)
	return strings.TrimRight(cut(strings.TrimLeft(text, punctuation), validation.LabelValueMaxLength), punctuation)
}

func (b *builder) baseName() string {
	return dns.MakeRFC1123Compatible(fmt.Sprintf("runner-%s-project-%d-concurrent-%d",
		b.job.Runner.ShortToken(), b.job.Info.ProjectID, b.job.Assignment.ProjectConcurrentID))
}

func (b *builder) name() string { return cmp.Or(b.opts.Name, withSuffix(b.baseName(), b.opts.Suffix)) }

// withSuffix shortens name as far as is needed for the result to be a DNS label.
func withSuffix(name, suffix string) string {
	return cut(name, validation.DNS1123LabelMaxLength-len(suffix)-1) + "-" + suffix
}

func cut(text string, length int) string { return text[:min(len(text), length)] }

func (b *builder) labels(overwrites map[string]string) map[string]string {
	job, redact := b.job, b.vars.masks.redact
	labels := map[string]string{
		"pod":           b.baseName(),
		LabelPod:        b.baseName(),
		LabelPodName:    b.name(),
		LabelShortToken: job.Runner.ShortToken(),

		"job.runner.gitlab.com/id":                    strconv.FormatInt(job.ID, 10),
		"manager.runner.gitlab.com/name":              job.Runner.Name,
		"project.runner.gitlab.com/id":                strconv.FormatInt(job.Info.ProjectID, 10),
		"project.runner.gitlab.com/name":              redact(job.Info.ProjectName),
		"project.runner.gitlab.com/namespace":         redact(job.Variables.Get("CI_PROJECT_NAMESPACE")),
		"project.runner.gitlab.com/namespace-id":      redact(job.Variables.Get("CI_PROJECT_NAMESPACE_ID")),
		"project.runner.gitlab.com/root-namespace":    redact(job.Variables.Get("CI_PROJECT_ROOT_NAMESPACE")),
		"project.runner.gitlab.com/root-namespace-id": strconv.FormatInt(job.Info.RootNamespaceID, 10),
	}
	maps.Copy(labels, b.configured(b.k.PodLabels, IsReserved))
	maps.Copy(labels, overwrites)
	for key, value := range labels {
		labels[key] = LabelValue(value)
	}
	return labels
}

func (b *builder) annotations() map[string]string {
	job, redact := b.job, b.vars.masks.redact
	annotations := map[string]string{
		AnnotationJobID:      strconv.FormatInt(job.ID, 10),
		AnnotationJobTimeout: job.Timeout().String(),

		"job.runner.gitlab.com/name":       redact(job.Info.Name),
		"job.runner.gitlab.com/url":        redact(job.JobURL()),
		"job.runner.gitlab.com/sha":        redact(job.Git.SHA),
		"job.runner.gitlab.com/before_sha": redact(job.Git.BeforeSHA),
		"job.runner.gitlab.com/ref":        redact(job.Git.Ref),
		"project.runner.gitlab.com/id":     strconv.FormatInt(job.Info.ProjectID, 10),
	}
	maps.Copy(annotations, b.configured(b.k.PodAnnotations, isReadBack))
	maps.Copy(annotations, b.metadataOverwrites("pod_annotations", b.k.PodAnnotationsOverwriteAllowed))
	return annotations
}

// isReadBack picks the annotations that takeover and the reaper go by. An operator may replace the
// runner's other annotations, which only describe the job.
func isReadBack(key string) bool {
	return key == AnnotationJobID || key == AnnotationJobTimeout || strings.HasPrefix(key, reservedDomain+"/")
}

func (b *builder) runningAnnotations() map[string]string {
	if annotations := b.configured(b.k.RunningPodAnnotations, IsReserved); len(annotations) > 0 {
		return annotations
	}
	return nil
}

// configured expands the operator's values against the payload's variables. Only what a variable brings in is
// redacted: a job must not be able to change the operator's own text by masking it.
func (b *builder) configured(table map[string]string, drop func(key string) bool) map[string]string {
	lookup := func(name string) string { return b.vars.masks.redact(b.job.Variables.Expand("${" + name + "}")) }
	out := make(map[string]string, len(table))
	for key, value := range table {
		if !drop(key) {
			out[key] = os.Expand(value, lookup)
		}
	}
	return out
}
