package history

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	gitlab "gitlab.com/gitlab-org/api/client-go/v3"
	"golang.org/x/time/rate"

	"github.com/gitlabrunner/gitlab-runner/internal/backoff"
	"github.com/gitlabrunner/gitlab-runner/internal/gitlabhttp"
)

const (
	// TokenVariable names the environment variable that holds a token with the scope read_api.
	TokenVariable = "GITLAB_TOKEN"
	// RequestsPerSecond and MaxPages bound the load on GitLab, which may limit a user to 330 of these calls a minute.
	RequestsPerSecond = 4
	MaxPages          = 2000

	jobsPerPage = 100
	maxPageSize = 16 << 20
	maxRetries  = 5
)

// GitLab is one runner's list of jobs in GitLab's REST API. Every field is required.
type GitLab struct {
	URL, Token string
	RunnerID   int64
	// HTTP must not follow a redirect to another server, which would be sent the token.
	HTTP     *http.Client
	Limiter  *rate.Limiter
	MaxPages int
	// Progress is told now and then what is taking the time.
	Progress func(message string)
}

// Read returns the jobs that started after since. It reads from the newest job back.
func (g GitLab) Read(ctx context.Context, since time.Time) (History, error) {
	client, err := g.newClient()
	if err != nil {
		return History{}, err
	}
	// GitLab limits how deep offset pagination goes. A version without keyset pagination here ignores the key.
	options := &gitlab.ListRunnerJobsOptions{
		ListOptions: gitlab.ListOptions{Pagination: "keyset", PerPage: jobsPerPage}, OrderBy: new("id"), Sort: new("desc"),
	}
	list := jobList{since: since, seen: map[int64]bool{}}
	var next gitlab.RequestOptionFunc
	for page := 1; page <= g.MaxPages; page++ {
		jobs, response, err := client.Runners.ListRunnerJobs(g.RunnerID, options, gitlab.WithContext(ctx), next)
		if err != nil {
			return History{}, fmt.Errorf("listing the jobs of runner %d, page %d: %w", g.RunnerID, page, explain(err))
		}
		wantsMore := list.add(jobs)
		var hasMore bool
		next, hasMore = gitlab.WithNext(response)
		if !wantsMore || !hasMore {
			return list.history()
		}
		if page%50 == 0 {
			g.Progress(fmt.Sprintf("Read %d jobs from GitLab so far", len(list.seen)))
		}
	}
	return list.history(fmt.Sprintf("Reading stopped at the limit of %d pages, so older jobs are left out.", g.MaxPages))
}

func (g GitLab) newClient() (*gitlab.Client, error) {
	delays := backoff.New(time.Second, 30*time.Second)
	wait := func(_, _ time.Duration, attempt int, response *http.Response) time.Duration {
		if attempt == 0 {
			delays.Reset()
		}
		delay := delays.Next()
		if response != nil {
			delay = max(delay, gitlabhttp.RetryAfter(response.Header, time.Now()))
		}
		g.Progress(fmt.Sprintf("GitLab is busy or out of reach; asking again in %s", delay.Round(time.Second)))
		return delay
	}
	// A failure before GitLab's first answer is likely to come from a wrong address or certificate, so it is not retried.
	reached := false
	retry := func(ctx context.Context, response *http.Response, err error) (bool, error) {
		if err != nil {
			return reached && ctx.Err() == nil, nil
		}
		reached = true
		return response.StatusCode == http.StatusTooManyRequests || response.StatusCode >= http.StatusInternalServerError, nil
	}
	limitSize := func(next http.RoundTripper) http.RoundTripper { return sizeLimit{next} }
	return gitlab.NewClient(g.Token, gitlab.WithBaseURL(g.URL), gitlab.WithHTTPClient(g.HTTP), gitlab.WithInterceptor(limitSize),
		gitlab.WithCustomLimiter(g.Limiter), gitlab.WithCustomRetry(retry), gitlab.WithCustomRetryMax(maxRetries), gitlab.WithCustomBackoff(wait))
}

// sizeLimit fails the reading of an answer that is over maxPageSize.
type sizeLimit struct{ next http.RoundTripper }

func (s sizeLimit) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := s.next.RoundTrip(request)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, maxPageSize)
	}
	return response, err
}

// explain says what to do about a refusal. It leaves the answer's body out, which may be a proxy's whole page.
func explain(err error) error {
	_, tooLarge := errors.AsType[*http.MaxBytesError](err)
	_, notJSON := errors.AsType[*json.SyntaxError](err)
	_, otherJSON := errors.AsType[*json.UnmarshalTypeError](err)
	refusal, refused := errors.AsType[*gitlab.ErrorResponse](err)
	switch {
	case tooLarge:
		return fmt.Errorf("the answer is over the limit of %d MiB", maxPageSize>>20)
	case notJSON, otherJSON:
		return fmt.Errorf("the answer is not a list of jobs; check that the address is GitLab's, with no sign-in page before it: %w", err)
	case errors.Is(err, gitlab.ErrNotFound):
		return errors.New("GitLab knows no such runner (404); check the address and the runner's ID")
	case !refused:
		return err
	case refusal.StatusCode == http.StatusUnauthorized:
		return fmt.Errorf("GitLab does not accept the token in %s (401); it must be an access token, not the runner's", TokenVariable)
	case refusal.StatusCode == http.StatusForbidden:
		return fmt.Errorf("the token in %s may not list them (403); it needs the scope read_api, and a user who may see the runner's jobs", TokenVariable)
	}
	return fmt.Errorf("GitLab answered %d %s", refusal.StatusCode, http.StatusText(refusal.StatusCode))
}

// jobList collects the pages.
type jobList struct {
	since time.Time
	jobs  []Job
	// seen keeps a job from counting twice when new jobs push it onto the next page.
	seen       map[int64]bool
	unfinished int
}

// add takes a page, and reports whether the next one may still have jobs that are recent enough.
func (l *jobList) add(page []*gitlab.Job) (wantsMore bool) {
	for _, job := range page {
		if job == nil {
			continue
		}
		wantsMore = job.CreatedAt == nil || !job.CreatedAt.Before(l.since)
		switch {
		case l.seen[job.ID], job.StartedAt == nil, job.StartedAt.Before(l.since):
		case job.FinishedAt == nil:
			l.unfinished++
		default:
			l.jobs = append(l.jobs, Job{Start: job.StartedAt.UTC(), Duration: min(max(job.FinishedAt.Sub(*job.StartedAt), 0), maxDuration)})
		}
		l.seen[job.ID] = true
	}
	return wantsMore
}

func (l *jobList) history(notes ...string) (History, error) {
	return newHistory(l.jobs, slices.Concat(notes,
		noteCount("Jobs that have not finished are left out: %d.", l.unfinished),
		[]string{"GitLab lists only the jobs of projects that the token's user may read."}))
}
