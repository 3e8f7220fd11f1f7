package history

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"
)

const accessToken = "glpat-secret"

// jobsAPI is GitLab's list of a runner's jobs. Job n starts n minutes before noon, so the list begins with job 0.
type jobsAPI struct {
	jobs int
	// offsets makes it a GitLab without keyset pagination, on which a new job shifts each page by one.
	offsets bool
	// refusals answer the first requests. 0 is a broken connection.
	refusals []int
	requests []time.Time
}

func (api *jobsAPI) RoundTrip(r *http.Request) (*http.Response, error) {
	api.requests = append(api.requests, time.Now())
	if len(api.requests) <= len(api.refusals) && api.refusals[len(api.requests)-1] == 0 {
		return nil, syscall.ECONNRESET
	}
	recorder := httptest.NewRecorder()
	api.serve(recorder, r)
	response := recorder.Result()
	response.Request = r
	return response, nil
}

func (api *jobsAPI) serve(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	switch {
	case len(api.requests) <= len(api.refusals):
		w.Header().Set("Retry-After", "60")
		http.Error(w, `{"message":"no"}`, api.refusals[len(api.requests)-1])
		return
	case r.URL.Path != "/api/v4/runners/42/jobs", r.Header.Get("Private-Token") != accessToken, query.Get("order_by") != "id", query.Get("sort") != "desc":
		http.Error(w, "{}", http.StatusBadRequest)
		return
	}
	size, _ := strconv.Atoi(query.Get("per_page"))
	first, _ := strconv.Atoi(query.Get("cursor"))
	page, _ := strconv.Atoi(query.Get("page"))
	if api.offsets {
		page = max(page, 1)
		first = (page - 1) * (size - 1)
	}
	switch {
	case first+size >= api.jobs:
	case api.offsets:
		w.Header().Set("X-Next-Page", strconv.Itoa(page+1))
	default:
		w.Header().Set("Link", fmt.Sprintf(`<https://elsewhere.invalid/jobs?cursor=%d>; rel="next"`, first+size))
	}
	jobs := []map[string]any{}
	for n := first; n < min(first+size, api.jobs); n++ {
		start := noon.Add(-time.Duration(n) * time.Minute)
		job := map[string]any{"id": api.jobs - n, "created_at": start, "started_at": start, "finished_at": start.Add(30 * time.Second)}
		if n == 0 {
			job["finished_at"] = nil
		}
		jobs = append(jobs, job)
	}
	_ = json.NewEncoder(w).Encode(jobs)
}

func (api *jobsAPI) source() GitLab {
	return GitLab{
		URL: "https://gitlab.invalid", Token: accessToken, RunnerID: 42, HTTP: &http.Client{Transport: api},
		Limiter: rate.NewLimiter(RequestsPerSecond, 1), MaxPages: 5, Progress: func(string) {},
	}
}

func TestGitLabIsReadPageByPage(t *testing.T) {
	for name, tc := range map[string]struct {
		api                     jobsAPI
		minutes, jobs, requests int
		note                    string
	}{
		"by cursor":            {jobsAPI{jobs: 250}, 1000, 249, 3, "have not finished are left out: 1"},
		"by offset":            {jobsAPI{jobs: 250, offsets: true}, 1000, 249, 3, "have not finished are left out: 1"},
		"as far back as asked": {jobsAPI{jobs: 1000}, 150, 150, 2, "projects that the token's user may read"},
		"up to the limit":      {jobsAPI{jobs: 1000}, 1000, 499, 5, "limit of 5 pages"},
		"through refusals":     {jobsAPI{jobs: 250, refusals: []int{429, 502}}, 1000, 249, 5, "have not finished"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				past, err := tc.api.source().Read(t.Context(), noon.Add(-time.Duration(tc.minutes)*time.Minute))
				require.NoError(t, err)
				require.Len(t, past.Jobs, tc.jobs)
				assert.Equal(t, Job{noon.Add(-time.Minute), 30 * time.Second}, past.Jobs[tc.jobs-1])
				assert.Contains(t, strings.Join(past.Notes, " "), tc.note)

				require.Len(t, tc.api.requests, tc.requests)
				for i, at := range tc.api.requests[1:] {
					gap := at.Sub(tc.api.requests[i])
					if i < len(tc.api.refusals) {
						assert.GreaterOrEqual(t, gap, time.Minute, "retry %d", i+1)
					} else if len(tc.api.refusals) == 0 {
						assert.GreaterOrEqual(t, gap, time.Second/RequestsPerSecond, "page %d", i+2)
					}
				}
			})
		})
	}
}

func TestGitLabsRefusalsAreExplained(t *testing.T) {
	for name, tc := range map[string]struct {
		refusals []int
		want     string
	}{
		"a wrong token":               {[]int{401}, "must be an access token"},
		"a token without the scope":   {[]int{403}, "needs the scope read_api"},
		"an answer of another shape":  {[]int{200}, "not a list of jobs"},
		"a broken first connection":   {[]int{0}, "connection reset"},
		"a final error after retries": {[]int{503, 0, 400}, "answered 400 Bad Request"},
		"an unknown runner":           {[]int{404}, "knows no such runner"},
		"a rate limit that lasts":     {[]int{429, 429, 429, 429, 429, 429}, "answered 429 Too Many"},
		"no jobs":                     {nil, "too little history to replay"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api := jobsAPI{refusals: tc.refusals}
				_, err := api.source().Read(t.Context(), noon)
				require.ErrorContains(t, err, tc.want)
				assert.NotContains(t, err.Error(), accessToken)
				assert.Len(t, api.requests, max(len(tc.refusals), 1))
			})
		})
	}
}
