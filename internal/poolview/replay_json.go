package poolview

import (
	"encoding/json"
	"math"
	"time"

	"github.com/gitlabrunner/gitlab-runner/internal/replay"
)

// These types are the output of --json. Scripts rely on their keys.
type (
	reportJSON struct {
		Jobs           int                 `json:"jobs"`
		FirstStart     time.Time           `json:"first_start"`
		LastStart      time.Time           `json:"last_start"`
		Timezone       string              `json:"timezone"`
		Model          modelJSON           `json:"model"`
		Notes          []string            `json:"notes"`
		Policies       []policyJSON        `json:"policies"`
		Recommendation *recommendationJSON `json:"recommendation,omitempty"`
	}
	modelJSON struct {
		NodeBoot    float64 `json:"node_boot_s"`
		NodeLinger  float64 `json:"node_linger_s"`
		JobsPerNode int     `json:"jobs_per_node"`
		MinNodes    int     `json:"min_nodes"`
	}
	policyJSON struct {
		Name string `json:"name"`
		TOML string `json:"toml"`
		scoreJSON
	}
	scoreJSON struct {
		Jobs         int      `json:"jobs"`
		WarmJobs     int      `json:"warm_jobs"`
		WarmPercent  float64  `json:"warm_percent"`
		MeanWait     float64  `json:"mean_wait_s"`
		P95Wait      float64  `json:"p95_wait_s"`
		BusyHours    float64  `json:"busy_pod_hours"`
		PauseHours   float64  `json:"pause_pod_hours"`
		IdleHours    float64  `json:"idle_pod_hours"`
		IdleCPUHours *float64 `json:"idle_cpu_hours"`
		IdleGiBHours *float64 `json:"idle_memory_gib_hours"`
	}
	recommendationJSON struct {
		TargetPercent float64        `json:"target_percent"`
		Outcome       replay.Outcome `json:"outcome"`
		Message       string         `json:"message"`
		Split         time.Time      `json:"split"`
		Name          string         `json:"name,omitempty"`
		TOML          string         `json:"toml"`
		Earlier       *scoreJSON     `json:"earlier,omitempty"`
		Later         *scoreJSON     `json:"later,omitempty"`
	}
)

// JSON returns the report for scripts.
func (r Report) JSON() (string, error) {
	model := r.Options.Model
	out := reportJSON{
		Jobs: len(r.Jobs), FirstStart: r.Jobs[0].Start, LastStart: r.Jobs[len(r.Jobs)-1].Start, Timezone: r.Options.Zone.String(),
		Model: modelJSON{model.NodeBoot.Seconds(), model.NodeLinger.Seconds(), model.JobsPerNode, model.MinNodes},
		Notes: append([]string{}, r.Notes...),
	}
	for _, result := range r.Results {
		out.Policies = append(out.Policies, policyJSON{result.Candidate.Name, policiesTOML(result.Candidate.Policies), r.scoreJSON(result.Score)})
	}
	if found := r.Recommendation; found != nil {
		out.Recommendation = &recommendationJSON{
			TargetPercent: found.Percent, Outcome: found.Outcome, Message: r.describeRecommendation(), Split: found.Split,
			Name: found.Candidate.Name, TOML: recommendedTOML(found),
		}
		if found.Outcome != replay.TooLittleHistory {
			out.Recommendation.Earlier, out.Recommendation.Later = new(r.scoreJSON(found.Earlier)), new(r.scoreJSON(found.Later))
		}
	}
	text, err := json.MarshalIndent(out, "", "  ")
	return string(text) + "\n", err
}

func (r Report) scoreJSON(score replay.Score) scoreJSON {
	round := func(value float64) float64 { return math.Round(value*1000) / 1000 }
	idle := func(perPod float64) *float64 {
		if perPod == 0 {
			return nil
		}
		return new(round(score.IdleHours * perPod))
	}
	return scoreJSON{
		Jobs: score.Jobs, WarmJobs: score.Warm, WarmPercent: round(score.WarmPercent()),
		MeanWait: round(score.MeanWait.Seconds()), P95Wait: score.P95Wait.Seconds(),
		BusyHours: round(score.BusyHours), PauseHours: round(score.PauseHours), IdleHours: round(score.IdleHours),
		IdleCPUHours: idle(r.cpus()), IdleGiBHours: idle(r.gibibytes()),
	}
}
