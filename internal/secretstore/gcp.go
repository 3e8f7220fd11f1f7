package secretstore

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"regexp"
	"strings"
	"time"

	"golang.org/x/oauth2"
	"google.golang.org/api/googleapi"
	"google.golang.org/api/option"
	secretmanager "google.golang.org/api/secretmanager/v1"
	gcpsts "google.golang.org/api/sts/v1"

	"github.com/gitlabrunner/gitlab-runner/internal/backoff"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// Google's REST clients do not retry, unlike those of AWS and Azure.
const (
	gcpTries     = 3
	gcpFirstWait = 200 * time.Millisecond
)

// gcpResource keeps a job's text from changing the meaning of the URL that it goes into.
var gcpResource = regexp.MustCompile(`^projects/\w[\w.:-]*/secrets/[\w-]+/versions/[\w-]+$`)

// gcpSecret is kept in GCP Secret Manager.
type gcpSecret struct {
	Name    string    `json:"name"`
	Version string    `json:"version"`
	Server  gcpServer `json:"server"`
}

type gcpServer struct {
	Project  string `json:"project_number"`
	Pool     string `json:"workload_identity_federation_pool_id"`
	Provider string `json:"workload_identity_federation_provider_id"`
	JWT      string `json:"jwt"`
}

func (s *gcpSecret) prepare(job *spec.Job) error {
	server := &s.Server
	expand(job, &s.Name, &s.Version, &server.Project, &server.Pool, &server.Provider, &server.JWT)
	switch {
	case server.Project == "" || server.Pool == "" || server.Provider == "":
		return errors.New("it needs GCP_PROJECT_NUMBER, GCP_WORKLOAD_IDENTITY_FEDERATION_POOL_ID and GCP_WORKLOAD_IDENTITY_FEDERATION_PROVIDER_ID")
	case !gcpResource.MatchString(s.resource()):
		return fmt.Errorf("%.400q is not the name of a secret's version in GCP Secret Manager", s.resource())
	case server.JWT == "":
		return errNoIDToken
	}
	return nil
}

// resource is the full name of the version. The secret's name may give another project than the pool's.
func (s *gcpSecret) resource() string {
	secret := s.Name
	if !strings.HasPrefix(secret, "projects/") {
		secret = "projects/" + s.Server.Project + "/secrets/" + secret
	}
	return secret + "/versions/" + cmp.Or(s.Version, "latest")
}

func (s *gcpSecret) read(ctx context.Context, session *Session) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, cloudTimeout)
	defer cancel()
	waits := backoff.New(gcpFirstWait, cloudTimeout)
	for try := 1; ; try++ {
		value, err := s.access(ctx, session)
		if !isOutage(err) || try == gcpTries {
			return value, err
		}
		if waits.Wait(ctx) != nil {
			return "", err
		}
	}
}

func (s *gcpSecret) access(ctx context.Context, session *Session) (string, error) {
	service, err := clientFor(session, s.Server, func() (*secretmanager.Service, error) { return s.Server.logIn(ctx, session) })
	if err != nil {
		return "", fmt.Errorf("logging in to GCP: %w", gcpError(err))
	}
	answer, err := service.Projects.Secrets.Versions.Access(s.resource()).Context(ctx).Do()
	if err != nil {
		return "", fmt.Errorf("reading %s from GCP Secret Manager: %w", s.resource(), gcpError(err))
	}
	if answer == nil || answer.Payload == nil {
		return "", &MissingError{"GCP Secret Manager sent no value for " + s.resource()}
	}
	data, err := base64.StdEncoding.DecodeString(answer.Payload.Data)
	if err != nil || int64(crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli))) != answer.Payload.DataCrc32c {
		return "", outage{fmt.Errorf("the value of %s from GCP Secret Manager does not match its checksum", s.resource())}
	}
	return string(data), nil
}

// logIn exchanges the ID token for an access token. Each service gets an HTTP client, which keeps it from
// looking for the manager's application default credentials.
func (s gcpServer) logIn(ctx context.Context, session *Session) (*secretmanager.Service, error) {
	client := session.httpClient(newTransport())
	exchange, err := gcpsts.NewService(ctx, option.WithHTTPClient(client))
	if err != nil {
		return nil, err
	}
	token, err := exchange.V1.Token(&gcpsts.GoogleIdentityStsV1ExchangeTokenRequest{
		Audience:     "//iam.googleapis.com/projects/" + s.Project + "/locations/global/workloadIdentityPools/" + s.Pool + "/providers/" + s.Provider,
		Scope:        secretmanager.CloudPlatformScope,
		SubjectToken: s.JWT,

		GrantType:          "urn:ietf:params:oauth:grant-type:token-exchange",
		SubjectTokenType:   "urn:ietf:params:oauth:token-type:id_token",
		RequestedTokenType: "urn:ietf:params:oauth:token-type:access_token",
	}).Context(ctx).Do()
	if err != nil {
		return nil, err
	}
	if token == nil || token.AccessToken == "" {
		return nil, errors.New("it sent no access token")
	}
	authorized := *client
	authorized.Transport = &oauth2.Transport{Base: client.Transport, Source: oauth2.StaticTokenSource(&oauth2.Token{AccessToken: token.AccessToken})}
	return secretmanager.NewService(ctx, option.WithHTTPClient(&authorized))
}

func gcpError(err error) error {
	answer, ok := errors.AsType[*googleapi.Error](err)
	if !ok {
		return err
	}
	return &refusal{status: answer.Code, reason: cmp.Or(answer.Message, oauthReason([]byte(answer.Body)))}
}

// oauthReason returns the reason in an OAuth 2.0 error, or "" if body is none.
func oauthReason(body []byte) string {
	var answer struct {
		Code        string `json:"error"`
		Description string `json:"error_description"`
	}
	if json.Unmarshal(body, &answer) != nil || answer.Code == "" {
		return ""
	}
	return answer.Code + ": " + answer.Description
}
