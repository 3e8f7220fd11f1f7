package config

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/prepull/imagelist"
)

// validTexts are values that pass the `check` tags.
var validTexts = map[string][]string{
	"quantity":  {"1", "0.50", "250m", "2Gi"},
	"regexp":    {`^ci-\d+$`, ".*"},
	"period":    {"* 8-17 * * mon-fri", "0 0 1 1 *"},
	"timezone":  {"UTC", "Europe/Berlin"},
	"glob":      {"ruby:*", "**/tools"},
	"image":     {"golang:1.26", "registry.example.com:5000/team/app"},
	"ip":        {"10.0.0.1", "::1"},
	"namespace": {"ci", "ci-2"},
}

var awkwardPieces = []string{"a", " ", "\n", "\r\n", "\t", `"`, "'", `'''`, `"""`, `\`, "#", "=", "$HOME", "[[runners]]", "é", "日本", "\x1b", "1.10"}

// A generator makes the same random settings twice: as a typed value, and as TOML values.
type generator struct{ *rand.Rand }

func (g generator) pick(choices []string) string { return choices[g.IntN(len(choices))] }

func (g generator) fill(s *setting, target reflect.Value) any {
	switch {
	case target.Kind() == reflect.Pointer:
		target.Set(reflect.New(target.Type().Elem()))
		return g.fill(s, target.Elem())
	case target.Kind() == reflect.Slice:
		list := make([]any, g.IntN(3))
		target.Set(reflect.MakeSlice(target.Type(), len(list), len(list)))
		for i := range list {
			list[i] = g.fill(s, target.Index(i))
		}
		return list
	case target.Kind() == reflect.Map:
		return g.fillMap(s, target)
	case s.isTable():
		values := table{}
		for _, child := range s.children {
			if g.IntN(3) > 0 && !tiedToOtherKeys(child) {
				values[child.key] = g.fill(child, target.FieldByIndex(child.field.Index))
			}
		}
		return values
	}
	value := g.scalar(s)
	target.Set(reflect.ValueOf(value).Convert(target.Type()))
	return value
}

func tiedToOtherKeys(s *setting) bool {
	return strings.Contains(" url token executor shell patch patch_path busy_max_age Type ", " "+s.key+" ")
}

func (g generator) fillMap(s *setting, target reflect.Value) table {
	values := table{}
	target.Set(reflect.MakeMap(target.Type()))
	for range g.IntN(3) {
		key, value := g.pick([]string{"team", "Team", "a.b.c", "123"}), g.scalar(s)
		switch s.tag("check") {
		case "labels", "runner-labels":
			value = g.pick([]string{"a", "1.10", "true"})
		case "tolerations":
			value = g.pick([]string{"", "NoSchedule"})
		}
		values[key] = value
		target.SetMapIndex(reflect.ValueOf(key), reflect.ValueOf(value).Convert(s.elem()))
	}
	return values
}

func (g generator) scalar(s *setting) any {
	switch t := s.elem(); {
	case t == durationType:
		return time.Duration(1+g.IntN(1e6)) * time.Millisecond
	case t == timeType:
		return time.Unix(g.Int64N(4e9), 0).UTC()
	case t.Kind() == reflect.Bool:
		return g.IntN(2) == 0
	case t.Kind() == reflect.Float64:
		return g.Float64() * 10
	case s.key == "prepull_recent":
		return g.Int64N(imagelist.MaxRecent + 1)
	case t.Kind() != reflect.String:
		return g.Int64N(1000)
	case s.tag("oneof") != "":
		return g.pick(strings.Fields(s.tag("oneof")))
	case validTexts[s.tag("check")] != nil:
		return g.pick(validTexts[s.tag("check")])
	}
	var text strings.Builder
	for range g.IntN(6) {
		text.WriteString(g.pick(awkwardPieces))
	}
	return text.String()
}

func TestRandomRunnersSurviveRandomEdits(t *testing.T) {
	for seed := range uint64(12) {
		g := generator{rand.New(rand.NewPCG(seed, 1))}
		path := filepath.Join(t.TempDir(), "config.toml")
		var want []*common.RunnerConfig

		for step := range 6 {
			token := fmt.Sprint("glrt-", step)
			switch choice := g.IntN(4); {
			case choice == 0 && len(want) > 1:
				i := g.IntN(len(want))
				require.NoError(t, RemoveRunners(path, want[i].Token))
				want = append(want[:i], want[i+1:]...)
			case choice == 1 && len(want) > 0:
				runner := want[g.IntN(len(want))]
				require.NoError(t, SaveToken(path, runner.Token, Token{Value: token}))
				runner.Token, runner.TokenObtainedAt, runner.TokenExpiresAt = token, time.Time{}, time.Time{}
			default:
				runner := &common.RunnerConfig{URL: "https://gitlab.example.com", Token: token, Executor: "kubernetes"}
				values, _ := g.fill(runnerSchema(), reflect.ValueOf(runner).Elem()).(table)
				values["unknown"] = table{"step": int64(step)}
				overlay(values, entryWith(token).values)
				require.NoError(t, AppendRunner(path, &Entry{values: values}))
				want = append(want, runner)
			}

			loaded, err := Load(path)
			require.NoError(t, err, "seed %d, step %d", seed, step)
			require.Equal(t, want, loaded.Config.Runners, "seed %d, step %d", seed, step)
			require.Equal(t, len(want), strings.Count(readFile(t, path), "[runners.unknown]"), "seed %d, step %d", seed, step)
		}
	}
}
