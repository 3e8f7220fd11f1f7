package harness

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/cluster"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
)

// Apply creates or updates the objects in a YAML text, in the world's namespace unless they name one.
// $NAMESPACE in the text stands for its name. Objects outside it are deleted when the test ends.
func (w *World) Apply(manifests string) {
	w.t.Helper()
	decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(strings.ReplaceAll(manifests, "$NAMESPACE", w.Namespace)))
	for {
		var object gitlab.M
		err := decoder.Decode(&object)
		if errors.Is(err, io.EOF) {
			return
		}
		w.must(err)
		if object != nil {
			w.apply(object)
		}
	}
}

func (w *World) apply(fields gitlab.M) {
	w.t.Helper()
	address := w.addressOf(&unstructured.Unstructured{Object: fields})
	body, err := json.Marshal(fields)
	w.must(err)
	client := w.Core.RESTClient()
	w.must(client.Patch(types.ApplyPatchType).AbsPath(address).Param("fieldManager", "e2e").Param("force", "true").Body(body).Do(w.Ctx).Error())
	if !strings.Contains(address, "/namespaces/"+w.Namespace) {
		w.undo = append(w.undo, func() { client.Delete().AbsPath(address).Do(w.Ctx) })
	}
	// A quota binds no one until its controller has counted.
	if fields["kind"] == "ResourceQuota" {
		w.Kubectl("wait", "resourcequota", path.Base(address), "--for=jsonpath={.status.used}", "--timeout=2m")
	}
}

func (w *World) addressOf(object *unstructured.Unstructured) string {
	w.t.Helper()
	base := "/apis/" + object.GetAPIVersion()
	if object.GetAPIVersion() == "v1" {
		base = "/api/v1"
	}
	var list metav1.APIResourceList
	w.Get(base, &list)
	i := slices.IndexFunc(list.APIResources, func(r metav1.APIResource) bool {
		return r.Kind == object.GetKind() && !strings.Contains(r.Name, "/")
	})
	if i < 0 {
		w.fatalf("%s has no kind %q", base, object.GetKind())
	}
	if namespace := object.GetNamespace(); list.APIResources[i].Namespaced {
		if namespace == "" {
			namespace = w.Namespace
		}
		base = path.Join(base, "namespaces", namespace)
	}
	return path.Join(base, list.APIResources[i].Name, object.GetName())
}

// Get reads any API path, such as "/apis/policy/v1/namespaces/$NAMESPACE/poddisruptionbudgets".
func (w *World) Get(address string, into any) {
	w.t.Helper()
	body, err := w.Core.RESTClient().Get().AbsPath(strings.ReplaceAll(address, "$NAMESPACE", w.Namespace)).
		SetHeader("Accept", "application/json").DoRaw(w.Ctx)
	w.must(err)
	w.must(json.Unmarshal(body, into))
}

// LabelNode sets a label on a node until the test ends. Nodes are shared, so the key or the value
// should hold the namespace's name; see also Gate.
func (w *World) LabelNode(node, key, value string) {
	w.t.Helper()
	patch := func(value any) error {
		body, _ := json.Marshal(gitlab.M{"metadata": gitlab.M{"labels": gitlab.M{key: value}}})
		_, err := w.Core.Nodes().Patch(w.Ctx, node, types.MergePatchType, body, metav1.PatchOptions{})
		return err
	}
	w.must(patch(value))
	w.undo = append(w.undo, func() { _ = patch(nil) })
}

// Gate returns a line for Config.Kubernetes with which pods find no node, and a function that makes
// one node fit.
func (w *World) Gate() (setting string, open func(node string)) {
	return fmt.Sprintf("node_selector = {%q = \"open\"}\n", w.Namespace), func(node string) { w.LabelNode(node, w.Namespace, "open") }
}

// Stop kills a component of the cluster, and keeps it down until resume is called or the test ends.
// The world must be Exclusive.
func (w *World) Stop(component cluster.Component) (resume func()) {
	w.t.Helper()
	if !w.exclusive {
		w.fatalf("stopping %s needs harness.Exclusive", component)
	}
	resume = func() { w.must(w.Cluster.Resume(component)) }
	w.t.Cleanup(resume)
	w.must(w.Cluster.Stop(component))
	return resume
}

// RestartAPIServer kills the API server and waits for its successor. The world must be Exclusive.
func (w *World) RestartAPIServer() {
	w.t.Helper()
	resume := w.Stop(cluster.APIServer)
	w.Until("the API server is down", func() bool { return !w.apiServerReady() })
	resume()
	w.AwaitAPIServer()
}

// AwaitAPIServer waits until the API server is ready.
func (w *World) AwaitAPIServer() {
	w.t.Helper()
	w.Until("the API server is ready", w.apiServerReady)
}

func (w *World) apiServerReady() bool {
	return w.Core.RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(w.Ctx).Error() == nil
}

// An APICall is a request that a runner of the world has made of the API server.
type APICall struct {
	Time time.Time
	// Verb is as RBAC has it. Resource is such as "pods" or "pods/exec", or else the request's path.
	Verb, Resource, Name string
	// Status is the answer; zero while a watch or stream is open.
	Status int
}

// String returns the verb and the resource, as in "create pods/exec".
func (c APICall) String() string { return c.Verb + " " + c.Resource }

type auditEvent struct {
	AuditID, Stage, Verb, RequestURI string
	RequestReceivedTimestamp         time.Time
	User                             struct{ Username string }
	ObjectRef                        struct{ Resource, Subresource, Name string }
	ResponseStatus                   struct{ Code int }
}

// APICalls reads from the audit log what the runners' service account has asked since a time.
func (w *World) APICalls(since time.Time) []APICall {
	w.t.Helper()
	log, err := os.Open(w.Cluster.AuditLog())
	w.must(err)
	defer log.Close()
	_, err = log.Seek(w.auditOffset, io.SeekStart)
	w.must(err)

	var calls []APICall
	index := map[string]int{}
	lines := bufio.NewScanner(log)
	lines.Buffer(nil, 16<<20)
	for lines.Scan() {
		var e auditEvent
		if !strings.Contains(lines.Text(), w.user()) || json.Unmarshal(lines.Bytes(), &e) != nil ||
			e.User.Username != w.user() || e.RequestReceivedTimestamp.Before(since) {
			continue
		}
		if i, seen := index[e.AuditID]; seen {
			calls[i].Status, calls[i].Name = e.ResponseStatus.Code, e.ObjectRef.Name
			continue
		}
		call := APICall{Time: e.RequestReceivedTimestamp, Verb: e.Verb, Resource: path.Join(e.ObjectRef.Resource, e.ObjectRef.Subresource), Name: e.ObjectRef.Name}
		if call.Resource == "" {
			call.Resource = e.RequestURI
		}
		index[e.AuditID], calls = len(calls), append(calls, call)
	}
	w.must(lines.Err())
	return calls
}
