package secretstore

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	ststypes "github.com/aws/aws-sdk-go-v2/service/sts/types"
	"github.com/aws/smithy-go"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

const (
	defaultSessionName = "${CI_JOB_ID}-${CI_PROJECT_ID}-${CI_SERVER_HOST}"
	maxSessionName     = 64
)

// awsRegion is stricter than the SDK, which takes any label of a host name. A region such as "s3" would
// lead to secretsmanager.s3.amazonaws.com, which is someone's bucket.
var awsRegion = regexp.MustCompile(`^[a-z]+(-[a-z]+)+-[0-9]+(-fips)?$`)

// awsSecret is kept in AWS Secrets Manager.
type awsSecret struct {
	ID           string `json:"secret_id"`
	VersionID    string `json:"version_id"`
	VersionStage string `json:"version_stage"`
	Field        string `json:"field"`

	// These three beat the server's, and prepare moves them there.
	Region      string `json:"region"`
	RoleARN     string `json:"role_arn"`
	SessionName string `json:"role_session_name"`

	Server awsServer `json:"server"`
}

// awsServer stands for the manager's own identity if it has no role.
type awsServer struct {
	Region      string `json:"region"`
	RoleARN     string `json:"role_arn"`
	SessionName string `json:"role_session_name"`
	JWT         string `json:"jwt"`
}

func (s *awsSecret) prepare(job *spec.Job) error {
	server := &s.Server
	server.SessionName = cmp.Or(server.SessionName, defaultSessionName)
	expand(job, &s.ID, &s.VersionID, &s.VersionStage, &s.Field, &s.Region, &s.RoleARN, &s.SessionName,
		&server.Region, &server.RoleARN, &server.SessionName, &server.JWT)
	server.Region, server.RoleARN = cmp.Or(s.Region, server.Region), cmp.Or(s.RoleARN, server.RoleARN)
	server.SessionName = fmt.Sprintf("%.*s", maxSessionName, cmp.Or(s.SessionName, server.SessionName))

	hasRole, hasToken := server.RoleARN != "", server.JWT != ""
	switch {
	case s.ID == "":
		return errors.New("its secret_id is empty")
	case server.Region != "" && !awsRegion.MatchString(server.Region):
		return fmt.Errorf("%.100q is not an AWS region, such as eu-west-1; see AWS_REGION", server.Region)
	case hasRole && !hasToken:
		return errNoIDToken
	case hasToken && !hasRole:
		return errors.New("it has an ID token but no role to assume with it; see AWS_ROLE_ARN")
	case !hasRole && !job.Runner.AllowManagerIdentityForSecrets:
		return errors.New("it names no role, and this runner does not lend jobs its own AWS identity; " +
			"set AWS_ROLE_ARN and id_tokens in the job, or allow_manager_identity_for_secrets in the runner's config")
	}
	return nil
}

func (s *awsSecret) read(ctx context.Context, session *Session) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, cloudTimeout)
	defer cancel()
	client, err := clientFor(session, s.Server, func() (*secretsmanager.Client, error) { return s.Server.logIn(ctx, session) })
	if err != nil {
		return "", fmt.Errorf("logging in to AWS: %w", awsError(err))
	}
	answer, err := client.GetSecretValue(ctx, &secretsmanager.GetSecretValueInput{
		SecretId: &s.ID, VersionId: nilIfEmpty(s.VersionID), VersionStage: nilIfEmpty(s.VersionStage),
	})
	if err != nil {
		return "", fmt.Errorf("reading %q from AWS Secrets Manager: %w", s.ID, awsError(err))
	}
	switch {
	case answer.SecretString != nil:
		return s.pickField(*answer.SecretString)
	case answer.SecretBinary != nil:
		return s.pickField(base64.StdEncoding.EncodeToString(answer.SecretBinary))
	default:
		return "", fmt.Errorf("AWS Secrets Manager sent no value for %q", s.ID)
	}
}

// pickField keeps a number as it is written, so that a long one loses no digit. Its errors quote nothing of value.
func (s *awsSecret) pickField(value string) (string, error) {
	if s.Field == "" {
		return value, nil
	}
	var fields map[string]json.RawMessage
	if json.Unmarshal([]byte(value), &fields) != nil {
		return "", fmt.Errorf("%q in AWS Secrets Manager is not a JSON object, so it has no field %q", s.ID, s.Field)
	}
	var field any
	if json.Unmarshal(fields[s.Field], &field) != nil {
		return "", fmt.Errorf("%q in AWS Secrets Manager has no field %q", s.ID, s.Field)
	}
	switch field := field.(type) {
	case string:
		return field, nil
	case float64, bool:
		return string(fields[s.Field]), nil
	default:
		return "", fmt.Errorf("the field %q of %q in AWS Secrets Manager is not a string, number or boolean", s.Field, s.ID)
	}
}

func (s awsServer) logIn(ctx context.Context, session *Session) (*secretsmanager.Client, error) {
	// The manager's environment gives endpoints, certificates and the default region. With a role, its
	// credentials are not even looked for.
	options := []func(*awsconfig.LoadOptions) error{awsconfig.WithRegion(s.Region), awsconfig.WithHTTPClient(awshttp.NewBuildableClient())}
	if s.RoleARN != "" {
		options = append(options, awsconfig.WithCredentialsProvider(aws.AnonymousCredentials{}))
	}
	config, err := awsconfig.LoadDefaultConfig(ctx, options...)
	if err != nil {
		return nil, fmt.Errorf("reading the manager's AWS settings: %w", err)
	}
	if config.Region == "" {
		return nil, errors.New("the secret names no region; see AWS_REGION")
	}
	config.HTTPClient = session.httpClient(config.HTTPClient.(*awshttp.BuildableClient).GetTransport())
	if s.RoleARN != "" {
		config.Credentials = aws.NewCredentialsCache(stscreds.NewWebIdentityRoleProvider(sts.NewFromConfig(config), s.RoleARN, awsIDToken(s.JWT),
			func(o *stscreds.WebIdentityRoleOptions) { o.RoleSessionName = s.SessionName }))
	}
	if _, err := config.Credentials.Retrieve(ctx); err != nil {
		return nil, err
	}
	return secretsmanager.NewFromConfig(config), nil
}

// awsIDToken implements stscreds.IdentityTokenRetriever.
type awsIDToken string

func (t awsIDToken) GetIdentityToken() ([]byte, error) { return []byte(t), nil }

func awsError(err error) error {
	if _, ok := errors.AsType[*processcreds.ProviderError](err); ok {
		// The SDK's message quotes the program's output, which may hold the manager's keys.
		return errors.New("the manager's credential_process gave no credentials")
	}
	answer, isAnswer := errors.AsType[*awshttp.ResponseError](err)
	fault, isFault := errors.AsType[smithy.APIError](err)
	if !isAnswer || answer.HTTPStatusCode() < 300 {
		return err
	}
	r := &refusal{status: answer.HTTPStatusCode()}
	if !isFault {
		return r
	}
	r.reason = fault.ErrorCode() + ": " + fault.ErrorMessage()
	// AWS gives both of these the status 400.
	_, throttled := retry.DefaultThrottleErrorCodes[fault.ErrorCode()]
	_, issuerUnreachable := errors.AsType[*ststypes.IDPCommunicationErrorException](err)
	if throttled || issuerUnreachable {
		return outage{r}
	}
	return r
}

func nilIfEmpty(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}
