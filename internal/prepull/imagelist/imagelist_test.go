package imagelist

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gitlabrunner/gitlab-runner/common"
)

func TestAllowed(t *testing.T) {
	onlyGo := []string{"golang:*"}
	for name, c := range map[string]struct {
		config common.KubernetesConfig
		want   bool
	}{
		"no list":                  {want: true},
		"a list of services alone": {common.KubernetesConfig{AllowedServices: onlyGo}, true},
		"on allowed_images":        {common.KubernetesConfig{AllowedImages: []string{"golang:*", "postgres:*"}}, true},
		"not on allowed_images":    {common.KubernetesConfig{AllowedImages: onlyGo}, false},
		"on allowed_services":      {common.KubernetesConfig{AllowedImages: onlyGo, AllowedServices: []string{"postgres:*"}}, true},
		"on neither":               {common.KubernetesConfig{AllowedImages: onlyGo, AllowedServices: []string{"redis:*"}}, false},
		"the default image":        {common.KubernetesConfig{AllowedImages: onlyGo, Image: "postgres:17"}, true},
		"a configured service":     {common.KubernetesConfig{AllowedImages: onlyGo, Services: []common.Service{{Name: "postgres:17"}}}, true},
	} {
		t.Run(name, func(t *testing.T) { assert.Equal(t, c.want, Allowed(&c.config, "postgres:17")) })
	}
}

func TestRanking(t *testing.T) {
	for name, c := range map[string]struct {
		jobs         []string
		chosen, want []string
		later        time.Duration
	}{
		"the most used comes first":          {jobs: []string{"a b", "a", "c a b"}, want: []string{"a", "b", "c"}},
		"a job counts once for an image":     {jobs: []string{"b", "b", "a a a"}, want: []string{"b", "a"}},
		"among equals the latest wins":       {jobs: []string{"a", "b"}, want: []string{"b", "a"}},
		"among equals a chosen one wins":     {jobs: []string{"a", "b"}, chosen: []string{"a", "unused"}, want: []string{"a", "b"}},
		"a day later all is forgotten":       {jobs: []string{"a"}, later: recentWindow},
		"what is no image's name is ignored": {jobs: []string{"UPPER a $b " + strings.Repeat("c", 600)}, want: []string{"a"}},
		"one job adds at most eight":         {jobs: []string{"a b c d e f g h i"}, want: strings.Fields("a b c d e f g h")},
		"old jobs give way to new ones":      {jobs: append([]string{"old"}, slices.Repeat([]string{"a"}, recentJobs)...), want: []string{"a"}},
	} {
		t.Run(name, func(t *testing.T) {
			var recent Recent
			now := time.Now()
			for _, job := range c.jobs {
				recent.Record(strings.Fields(job), now)
			}
			assert.Equal(t, c.want, recent.Ranking(c.chosen, now.Add(c.later)))
		})
	}
}

func BenchmarkRanking(b *testing.B) {
	var recent Recent
	now := time.Now()
	for i := range recentJobs {
		recent.Record([]string{fmt.Sprint("app:", i), "postgres:17"}, now)
	}
	for b.Loop() {
		recent.Ranking(nil, now)
	}
}
