package cache

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"golang.org/x/sync/semaphore"
	"k8s.io/utils/clock"
	"k8s.io/utils/lru"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/helpers/internal/gocloud"
)

const (
	// roleLifetime is the most that AWS allows when one role assumes another.
	roleLifetime = time.Hour

	// roleReuse is how long a session is handed out again to jobs that may outlast it anyway.
	roleReuse = 5 * time.Minute

	keptRoleSessions = 1000
)

// roleSessions calls AssumeRole, a few calls at a time, and reuses its answers.
type roleSessions struct {
	slots   *semaphore.Weighted
	kept    *lru.Cache // roleKey to aws.Credentials; nil if reuse is off
	metrics *Metrics
	clock   clock.PassiveClock
}

type roleKey struct{ role, policy string }

func newRoleSessions(config common.CacheS3Config, metrics *Metrics, clk clock.PassiveClock) *roleSessions {
	slots := int64(config.GetAssumeRoleMaxConcurrency())
	if config.AssumeRoleMaxConcurrency < 0 {
		slots = math.MaxInt64
	}
	sessions := &roleSessions{slots: semaphore.NewWeighted(slots), metrics: metrics, clock: clk}
	if !config.DisableAssumeRoleCredentialsCaching {
		sessions.kept = lru.New(keptRoleSessions)
	}
	return sessions
}

// get returns credentials that allow what both the role and the policy do.
func (r *roleSessions) get(ctx context.Context, client *sts.Client, role, policy string, lifetime time.Duration) (aws.Credentials, error) {
	key := roleKey{role, policy}
	if keys, ok := r.reuse(key, lifetime); ok {
		return keys, nil
	}

	queued := r.clock.Now()
	if err := r.slots.Acquire(ctx, 1); err != nil {
		return aws.Credentials{}, fmt.Errorf("waiting to assume role %s (see AssumeRoleMaxConcurrency): %w", role, err)
	}
	defer r.slots.Release(1)
	r.metrics.wait.Observe(r.clock.Since(queued).Seconds())

	// The jobs of one pipeline queue here together, for the same object.
	if keys, ok := r.reuse(key, lifetime); ok {
		return keys, nil
	}
	keys, err := r.assume(ctx, client, key)
	if err != nil {
		r.metrics.failures.Inc()
		return aws.Credentials{}, fmt.Errorf("assuming role %s: %w", role, err)
	}
	if r.kept != nil {
		r.kept.Add(key, keys)
		r.metrics.cached.Set(float64(r.kept.Len()))
	}
	return keys, nil
}

func (r *roleSessions) reuse(key roleKey, lifetime time.Duration) (aws.Credentials, bool) {
	if r.kept == nil {
		return aws.Credentials{}, false
	}
	value, _ := r.kept.Get(key)
	keys, ok := value.(aws.Credentials)
	if !ok || keys.Expires.Sub(r.clock.Now()) < min(lifetime, roleLifetime-roleReuse) {
		return aws.Credentials{}, false
	}
	r.metrics.hits.Inc()
	return keys, true
}

func (r *roleSessions) assume(ctx context.Context, client *sts.Client, key roleKey) (aws.Credentials, error) {
	r.metrics.misses.Inc()
	r.metrics.inFlight.Inc()
	defer r.metrics.inFlight.Dec()

	started := r.clock.Now()
	answer, err := client.AssumeRole(ctx, &sts.AssumeRoleInput{
		RoleArn:         &key.role,
		Policy:          &key.policy,
		RoleSessionName: new("gitlab-runner-cache-upload-" + rand.Text()[:16]), // Trust policies match this prefix.
		DurationSeconds: new(int32(roleLifetime.Seconds())),
	})
	r.metrics.duration.Observe(r.clock.Since(started).Seconds())
	if err != nil {
		return aws.Credentials{}, err
	}
	if answer.Credentials == nil {
		return aws.Credentials{}, errors.New("STS sent no credentials")
	}
	return aws.Credentials{
		AccessKeyID:     aws.ToString(answer.Credentials.AccessKeyId),
		SecretAccessKey: aws.ToString(answer.Credentials.SecretAccessKey),
		SessionToken:    aws.ToString(answer.Credentials.SessionToken),
		Expires:         aws.ToTime(answer.Credentials.Expiration),
	}, nil
}

// sessionPolicy confines a role to the granted object. An upload may also read it, to see whether it is
// there already.
func sessionPolicy(bucket gocloud.S3Bucket, g grant) string {
	type statement struct {
		Effect   string
		Action   []string
		Resource string
	}
	// The job's author chose the name, so it must not act as a wildcard or a policy variable.
	literal := strings.NewReplacer("*", "${*}", "?", "${?}", "$", "${$}").Replace(gocloud.S3Key(g.object))
	object := statement{"Allow", []string{"s3:GetObject"}, fmt.Sprintf("arn:%s:s3:::%s/%s", partition(bucket.Region), bucket.Name, literal)}
	if g.upload {
		object.Action = append(object.Action, "s3:PutObject", "s3:AbortMultipartUpload")
	}
	statements := []statement{object}
	if bucket.KMSKey != "" {
		statements = append(statements, statement{"Allow", []string{"kms:Decrypt", "kms:GenerateDataKey"}, kmsResource(bucket)})
	}
	policy, _ := json.Marshal(map[string]any{"Version": "2012-10-17", "Statement": statements}) // Strings always encode.
	return string(policy)
}

// kmsResource names the bucket's key as a policy must: by its ARN. An alias cannot be named, which leaves
// it to the role to say which keys it may use.
func kmsResource(bucket gocloud.S3Bucket) string {
	id := bucket.KMSKey
	switch {
	case strings.Contains(id, "alias/"):
		id = "*"
	case strings.HasPrefix(id, "arn:"):
		return id
	}
	return fmt.Sprintf("arn:%s:kms:%s:*:key/%s", partition(bucket.Region), bucket.Region, id)
}

func partition(region string) string {
	switch {
	case strings.HasPrefix(region, "cn-"):
		return "aws-cn"
	case strings.HasPrefix(region, "us-gov-"):
		return "aws-us-gov"
	}
	return "aws"
}
