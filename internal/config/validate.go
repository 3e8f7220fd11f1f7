package config

import (
	"encoding/json"
	"errors"
	"maps"
	"net/url"
	"path"
	"reflect"
	"strings"
	"time"
	"unicode"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"sigs.k8s.io/yaml"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/network"
	"github.com/gitlabrunner/gitlab-runner/internal/prepull/imagelist"
	"github.com/gitlabrunner/gitlab-runner/internal/textfile"
)

const (
	maxRunnerLabels = 32
	// maxAnnotationBytes is the API server's limit for one object.
	maxAnnotationBytes = 256 << 10
)

// checkRunner applies the rules that span several keys. The rules for one key are in its tags.
func checkRunner(r *report, at string, runner *common.RunnerConfig, globalLabels map[string]string) {
	checkCredentials(r, at, runner)
	checkFeatureFlags(r, at, runner)

	labels := map[string]string{}
	maps.Copy(labels, globalLabels)
	maps.Copy(labels, runner.Labels)
	if len(labels) > maxRunnerLabels {
		r.fault(at+".labels", "has %d labels with the global ones; the limit is %d", len(labels), maxRunnerLabels)
	}
	for i, variable := range runner.Environment {
		if name, _, ok := strings.Cut(variable, "="); !ok || name == "" {
			r.warn(nth(at+".environment", i), "is not of the form NAME=value, and is ignored")
		}
	}
	if !path.IsAbs(runner.GetBuildsDir()) {
		r.warn(at+".builds_dir", "%q is not an absolute path", runner.BuildsDir)
	}

	at, k := at+".kubernetes", &runner.Kubernetes
	checkRequests(r, at, k)
	checkAnnotationSize(r, at+".pod_annotations", k.PodAnnotations)
	checkAnnotationSize(r, at+".running_pod_annotations", k.RunningPodAnnotations)
	checkAnnotationSize(r, at+".running_manager_annotations", k.RunningManagerAnnotations)
	if k.Autoscaler != nil {
		checkAnnotationSize(r, at+".autoscaler.pause_pod_annotations", k.Autoscaler.PausePodAnnotations)
		checkPrepull(r, at+".autoscaler", k)
	}
	if k.Reaper != nil {
		checkReaper(r, at+".reaper", k.Reaper, k.GetPollTimeout())
	}
	for i, patch := range k.PodSpec {
		checkPatch(r, nth(at+".pod_spec", i), patch)
	}
}

// checkCredentials never quotes the values: either may hold a secret.
func checkCredentials(r *report, at string, runner *common.RunnerConfig) {
	address, err := url.Parse(runner.URL)
	valid := err == nil && address.Host != "" && (address.Scheme == "http" || address.Scheme == "https")
	if runner.URL != "" && !valid {
		r.fault(at+".url", `is not an http or https address, such as "https://gitlab.com"`)
	}
	if strings.ContainsFunc(runner.Token, func(c rune) bool { return c <= ' ' || c > unicode.MaxASCII }) {
		r.fault(at+".token", "holds a space or another character that no token has; copy it again")
	}
	if runner.Token == "" {
		return
	}
	if runner.URL == "" {
		r.fault(at+".url", `is missing or empty; write GitLab's address, such as "https://gitlab.com"`)
	}
	if runner.Executor == "" {
		r.fault(at+".executor", `is missing; write executor = "kubernetes"`)
	}
}

func checkTLSFiles(r *report, at string, runner *common.RunnerConfig) {
	for _, fault := range network.CheckTLSFiles(runner, CertsDir()) {
		r.fault(at+"."+fault.Key, "%v", fault.Err)
	}
}

// checkRequests only warns, because a job's overwrites or a patch may still fix the pair.
func checkRequests(r *report, at string, k *common.KubernetesConfig) {
	settings := runnerSchema().child("kubernetes")
	valueOf := func(s *setting) string { return reflect.ValueOf(k).Elem().FieldByIndex(s.field.Index).String() }
	for _, request := range settings.children {
		resource, ok := strings.CutSuffix(request.key, "_request")
		if !ok {
			continue
		}
		limit := settings.child(resource + "_limit")
		low, hasLow := common.ParseQuantity(valueOf(request))
		high, hasHigh := common.ParseQuantity(valueOf(limit))
		if hasLow && hasHigh && low.Cmp(high) > 0 {
			r.warn(JoinKey(at, request.key), "%s is above %s (%s); Kubernetes refuses such a pod", &low, limit.key, &high)
		}
	}
}

func checkAnnotationSize(r *report, at string, annotations map[string]string) {
	size := 0
	for key, value := range annotations {
		size += len(key) + len(value)
	}
	if size > maxAnnotationBytes {
		r.fault(at, "holds %d bytes; Kubernetes allows %d", size, maxAnnotationBytes)
	}
}

func checkPrepull(r *report, at string, k *common.KubernetesConfig) {
	images, recent := k.Autoscaler.PrepullImages, k.Autoscaler.PrepullRecent
	if len(images) > imagelist.MaxConfigured {
		r.fault(at+".prepull_images", "has %d images; the limit is %d", len(images), imagelist.MaxConfigured)
	}
	if recent > imagelist.MaxRecent {
		r.fault(at+".prepull_recent", "is %d; the limit is %d", recent, imagelist.MaxRecent)
	}
	for i, image := range images {
		// A name that is wrong has been reported, and left empty.
		if image != "" && !imagelist.Allowed(k, image) {
			r.warn(nth(at+".prepull_images", i), "%q is on neither allowed_images nor allowed_services, so it is not pulled", image)
		}
	}
}

func checkReaper(r *report, at string, reaper *common.KubernetesReaperConfig, pollTimeout time.Duration) {
	if busy, idle := reaper.GetBusyMaxAge(), reaper.GetIdleMaxAge(); busy < idle {
		r.fault(at+".busy_max_age", "%s is below idle_max_age (%s), so a running job would go sooner than a finished one; "+
			"raise busy_max_age or lower idle_max_age", busy, idle)
	}
	if pending := reaper.GetPendingMaxAge(); pending < pollTimeout && !reaper.DryRun {
		r.warn(at+".pending_max_age", "%s is below poll_timeout (%s), so it ends a job that waits for its pod; "+
			"raise pending_max_age or lower poll_timeout", pending, pollTimeout)
	}
}

func checkPatch(r *report, at string, patch common.KubernetesPodSpec) {
	switch {
	case patch.Patch != "" && patch.PatchPath != "":
		r.fault(at, "has both patch and patch_path; keep one")
	case patch.Patch != "":
		if err := checkPatchText([]byte(patch.Patch), patch.GetPatchType()); err != nil {
			r.fault(at+".patch", "%v", err)
		}
	case patch.PatchPath != "":
		// The file is read for each job, and may be mounted or fixed by then.
		text, err := textfile.Read(patch.PatchPath)
		if err == nil {
			err = checkPatchText(text, patch.GetPatchType())
		}
		if err != nil {
			r.warn(at+".patch_path", "%v", err)
		}
	}
}

func checkPatchText(text []byte, patchType string) error {
	data, err := yaml.YAMLToJSON(text)
	if err != nil {
		return errors.New("is neither YAML nor JSON: " + strings.TrimPrefix(err.Error(), "yaml: ") + " (counted within the patch)")
	}
	if patchType == common.PatchTypeJSON {
		if _, err := jsonpatch.DecodePatch(data); err != nil {
			return errors.New(`is not a list of operations, which patch_type "json" needs`)
		}
		return nil
	}
	if json.Unmarshal(data, new(map[string]any)) != nil {
		return errors.New(`is not a part of a pod's spec; a list of operations needs patch_type = "json"`)
	}
	return nil
}
