package kube

import "k8s.io/client-go/tools/cache"

// ListThenWatch turns streamed lists off. They need the permission to watch, gain nothing for a few pods,
// and cost a failed call on an older etcd.
type ListThenWatch struct{ *cache.ListWatch }

// IsWatchListSemanticsUnSupported is what client-go's reflector asks.
func (ListThenWatch) IsWatchListSemanticsUnSupported() bool { return true }
