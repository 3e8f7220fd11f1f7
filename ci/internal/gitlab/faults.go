package gitlab

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A Fault makes calls slow, fail, or lose their answer.
type Fault struct {
	// Route selects the calls; the zero value selects all of the API.
	Route Route
	// Times ends the fault after that many calls; zero means never.
	Times int
	// Delay holds each call before it is handled.
	Delay time.Duration
	// Status is answered in place of handling the call.
	Status int
	// RetryAfter is sent with Status, in whole seconds.
	RetryAfter time.Duration
	// LoseReply handles the call and then drops the connection.
	LoseReply bool
}

// Inject applies a fault until the returned function is called. Of two that match, the older wins.
func (s *Server) Inject(fault Fault) (end func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults = append(s.faults, &fault)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.removeFault(&fault)
	}
}

// SetDown starts or ends an outage, in which the whole API answers 502.
func (s *Server) SetDown(down bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.down = down
}

func (s *Server) removeFault(fault *Fault) {
	s.faults = slices.DeleteFunc(s.faults, func(f *Fault) bool { return f == fault })
}

func (r Route) covers(other Route) bool { return r == other || r == AnyRoute && other != Git }

func (s *Server) takeFault(route Route) Fault {
	if s.down && AnyRoute.covers(route) {
		return Fault{Status: http.StatusBadGateway}
	}
	for _, fault := range s.faults {
		if fault.Route.covers(route) {
			fault.Times--
			if fault.Times == 0 {
				s.removeFault(fault)
			}
			return *fault
		}
	}
	return Fault{}
}

// A Call is a request that the server has received.
type Call struct {
	Time   time.Time
	Route  Route
	URL    *url.URL
	Header http.Header
	// Body is the request's JSON, if it had any.
	Body M
	// Status is the answer; zero while the call is held.
	Status int
}

// Calls returns the calls of a route so far, oldest first.
func (s *Server) Calls(route Route) []Call {
	s.mu.Lock()
	defer s.mu.Unlock()
	var calls []Call
	for _, call := range s.calls {
		if route.covers(call.Route) {
			calls = append(calls, *call)
		}
	}
	return calls
}

// intercept records a route's calls and applies faults to them.
func (s *Server) intercept(route Route, next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		call := &Call{Time: time.Now(), Route: route, URL: r.URL, Header: r.Header.Clone()}
		if strings.HasPrefix(r.Header.Get("Content-Type"), "application/json") {
			body, _ := io.ReadAll(r.Body)
			_ = json.Unmarshal(body, &call.Body) // the handler refuses a bad one
			r.Body = io.NopCloser(bytes.NewReader(body))
		}
		fault := locked(s, func() Fault {
			s.calls = append(s.calls, call)
			return s.takeFault(route)
		})
		recorder := &statusRecorder{ResponseWriter: w, status: http.StatusOK}
		defer func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			call.Status = recorder.status
		}()

		time.Sleep(fault.Delay)
		switch {
		case fault.Status != 0:
			if fault.RetryAfter > 0 {
				w.Header().Set("Retry-After", seconds(fault.RetryAfter))
			}
			refuse(recorder, fault.Status)
		case fault.LoseReply:
			recorder.ResponseWriter = httptest.NewRecorder()
			next.ServeHTTP(recorder, r)
			panic(http.ErrAbortHandler)
		default:
			next.ServeHTTP(recorder, r)
		}
	}
}

func seconds(d time.Duration) string { return strconv.Itoa(int(d.Seconds())) }

type statusRecorder struct {
	http.ResponseWriter
	status int
}

func (r *statusRecorder) WriteHeader(status int) {
	r.status = status
	r.ResponseWriter.WriteHeader(status)
}
