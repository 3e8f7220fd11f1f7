package harness

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// Follow hands each change of a kind of object to handle, until ctx ends. It watches again after each break, since a
// test may restart the API server. If that no longer has the changes since the last one, it starts from all that exists.
func Follow[Object metav1.Object](
	ctx context.Context, open func(context.Context, metav1.ListOptions) (watch.Interface, error), handle func(watch.EventType, Object),
) {
	// A watch with no version waits for the cache to catch up, which older etcd never reports when idle.
	const anyVersion = "0"
	for version := anyVersion; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		watcher, err := open(ctx, metav1.ListOptions{ResourceVersion: version})
		if err != nil {
			continue
		}
		for event := range watcher.ResultChan() {
			object, isObject := event.Object.(Object)
			if !isObject {
				version = anyVersion
				continue
			}
			version = object.GetResourceVersion()
			handle(event.Type, object)
		}
	}
}
