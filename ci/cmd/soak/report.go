package main

import (
	"fmt"
	"time"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
)

// report judges each job, and fails the run for each one that has a problem.
func (s *soak) report() {
	updates := s.GitLab.Calls(gitlab.UpdateJob)
	byOutcome := map[outcome][]int64{}
	wrong, repeated, slowest := 0, 0, time.Duration(0)
	for _, job := range s.jobs {
		e := s.evidenceOf(job, updates)
		ending, problems := checkEvidence(e)
		if len(problems) > 0 {
			wrong++
			s.t.Errorf("job %d: %q (pod removed: %t, SIGTERM: %t)", job.ID, problems, e.podRemoved, e.terminated)
			continue
		}
		byOutcome[ending] = append(byOutcome[ending], job.ID)
		if len(e.results) > 1 {
			repeated++
		}
		if e.status.Finished() {
			slowest = max(slowest, e.status.FinishedAt.Sub(job.submitted))
		}
	}

	fmt.Printf("\nOf %d jobs:\n", len(s.jobs))
	for _, ending := range outcomes {
		ids := byOutcome[ending]
		if ending == right || len(ids) == 0 {
			fmt.Printf("  %3d  %s\n", len(ids), ending)
		} else {
			fmt.Printf("  %3d  %s %v\n", len(ids), ending, ids)
		}
	}
	fmt.Printf("  %3d  went WRONG\n", wrong)
	fmt.Printf("For %d jobs GitLab was sent the same result more than once\n", repeated)
	fmt.Printf("The run took %s and the slowest job %s, with SEED=%d. Of these faults, %d began during another:\n",
		time.Since(s.started).Round(time.Second), slowest.Round(time.Second), *seed, s.overlapped)
	for _, f := range faults {
		fmt.Printf("  %3d  %s", s.injected[f.name], f.name)
		if skipped := s.skipped[f.name]; skipped > 0 {
			fmt.Printf(", and %d more that found no target", skipped)
		}
		fmt.Println()
	}
}
