package commands

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/internal/config"
	"github.com/gitlabrunner/gitlab-runner/internal/joblist"
	"github.com/gitlabrunner/gitlab-runner/internal/kube"
)

// findTimeout bounds the search of one scope.
const findTimeout = time.Minute

// scopeFlags say where `jobs` and `shell` look for jobs.
type scopeFlags struct {
	app                            *app
	cmd                            *cobra.Command
	config                         *string
	namespace, context, kubeconfig string
	all                            bool
}

func newScopeFlags(app *app, cmd *cobra.Command) *scopeFlags {
	f, flags := &scopeFlags{app: app, cmd: cmd, config: app.configFlag(cmd)}, cmd.Flags()
	flags.StringVarP(&f.namespace, "namespace", "n", "", "Look in this `namespace`, whatever the configuration says.")
	flags.BoolVarP(&f.all, "all-namespaces", "A", false, "Look in every namespace.")
	flags.StringVar(&f.context, "context", "", "Use the kubeconfig's context of this `name`.")
	flags.StringVar(&f.kubeconfig, "kubeconfig", "", "Use this kubeconfig `file`, in place of $KUBECONFIG or ~/.kube/config.")
	cmd.MarkFlagsMutuallyExclusive("namespace", "all-namespaces")
	return f
}

// scopes returns each cluster and namespace once.
func (f *scopeFlags) scopes(connect func(*common.KubernetesConfig) (*cluster.Client, error)) (scopes []joblist.Scope, err error) {
	f.app.quietClientGo()
	runners, err := f.runners()
	if err != nil {
		return nil, err
	}
	if len(runners) == 0 {
		// A missing kubeconfig is reported by connect.
		namespace, _, _ := f.clientConfig("").Namespace()
		runners = []*common.RunnerConfig{{Kubernetes: common.KubernetesConfig{Namespace: namespace}}}
	}
	for _, runner := range runners {
		client, err := connect(&runner.Kubernetes)
		if err != nil {
			return nil, err
		}
		namespace := cmp.Or(f.namespace, runner.Kubernetes.GetNamespace())
		if f.all {
			namespace = ""
		}
		at := slices.IndexFunc(scopes, func(s joblist.Scope) bool {
			return s.Namespace == namespace && s.Client.API.Config.Host == client.Config.Host
		})
		if at < 0 {
			at, scopes = len(scopes), append(scopes, joblist.Scope{Client: kube.NewClient(client), Namespace: namespace})
		}
		if f.all || namespace == runner.Kubernetes.GetNamespace() {
			scopes[at].Runners = append(scopes[at].Runners, runner)
		}
	}
	return scopes, nil
}

// runners reads the config, if there is one. An entry with a fault counts too, since its jobs may still run.
func (f *scopeFlags) runners() (runners []*common.RunnerConfig, err error) {
	loaded, err := config.LoadPartial(*f.config)
	switch {
	case err == nil:
	case f.namespace != "", f.all, errors.Is(err, fs.ErrNotExist) && !f.cmd.Flags().Changed("config"):
		return nil, nil
	default:
		return nil, err
	}
	for _, entry := range servable(loaded) {
		runners = append(runners, entry.Runner)
	}
	return runners, nil
}

func (f *scopeFlags) clientConfig(runnersContext string) clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = f.kubeconfig
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: cmp.Or(f.context, runnersContext)})
}

// asCaller connects as kubectl would. Of a runner's settings it takes only the name of the context.
func (f *scopeFlags) asCaller(k *common.KubernetesConfig) (*cluster.Client, error) {
	rest, err := f.clientConfig(k.Context).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("there is no kubeconfig: set KUBECONFIG, or give --kubeconfig")
	}
	if err != nil {
		return nil, fmt.Errorf("reading your kubeconfig: %w", err)
	}
	return cluster.New(rest)
}

// asRunnerOrCaller uses the runner's host or bearer_token, if it has either and no flag names a kubeconfig or context.
func (f *scopeFlags) asRunnerOrCaller(k *common.KubernetesConfig) (*cluster.Client, error) {
	if k.Host == "" && k.BearerToken == "" || f.context != "" || f.kubeconfig != "" {
		return f.asCaller(k)
	}
	return cluster.Connect(k)
}

func findJobs(ctx context.Context, scope joblist.Scope) (jobs []joblist.Job, gaps []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, findTimeout)
	defer cancel()
	return joblist.Find(ctx, scope)
}
