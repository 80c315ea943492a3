// Package cluster runs, lists, stops and fetches supervised jobs through a cluster's API.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	batch "k8s.io/api/batch/v1"
	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/streaming/pkg/httpstream"

	"agent-supervisor/cmd/supervisor-kube/internal/job"
	"agent-supervisor/cmd/supervisor-kube/internal/pod"
)

// Target is kubectl's three flags. Each that is empty has kubectl's default.
type Target struct{ Kubeconfig, Context, Namespace string }

// Cluster is one namespace of a cluster.
type Cluster struct {
	Namespace string
	// Say tells the user something. It must be safe for concurrent use.
	Say func(string)

	config *rest.Config
	// The whole clientset would take minutes more to build, for these two groups.
	core, batch *rest.RESTClient
}

// Open reads the kubeconfig, and makes no request.
func Open(t Target, say func(string)) (_ *Cluster, err error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = t.Kubeconfig
	overrides := &clientcmd.ConfigOverrides{CurrentContext: t.Context}
	overrides.Context.Namespace = t.Namespace
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)
	c := &Cluster{Say: say}
	if c.config, err = loader.ClientConfig(); clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no cluster is configured; set KUBECONFIG, or pass --kubeconfig")
	} else if err != nil {
		return nil, err
	}
	if c.Namespace, _, err = loader.Namespace(); err != nil {
		return nil, err
	}
	scheme := runtime.NewScheme()
	if err := errors.Join(core.AddToScheme(scheme), batch.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	c.config.NegotiatedSerializer, c.config.QPS, c.config.Burst = serializer.NewCodecFactory(scheme).WithoutConversion(), 50, 100
	client := func(path string, group schema.GroupVersion) (*rest.RESTClient, error) {
		config := rest.CopyConfig(c.config)
		config.APIPath, config.GroupVersion = path, &group
		return rest.RESTClientFor(config)
	}
	if c.core, err = client("/api", core.SchemeGroupVersion); err != nil {
		return nil, err
	}
	c.batch, err = client("/apis", batch.SchemeGroupVersion)
	return c, err
}

func (c *Cluster) request(verb, resource string) *rest.Request {
	client := c.core
	if resource == "jobs" {
		client = c.batch
	}
	return client.Verb(verb).Namespace(c.Namespace).Resource(resource)
}

func (c *Cluster) pod(verb, name string) *rest.Request { return c.request(verb, "pods").Name(name) }

func (c *Cluster) patch(ctx context.Context, resource, name string, patch []byte) error {
	return c.request(http.MethodPatch, resource).Name(name).SetHeader("Content-Type", "application/merge-patch+json").Body(patch).Do(ctx).Error()
}

// ownedBy is the patch that has an object deleted with another.
func ownedBy(apiVersion, kind string, owner meta.ObjectMeta) []byte {
	return fmt.Appendf(nil, `{"metadata":{"ownerReferences":[{"apiVersion":%q,"kind":%q,"name":%q,"uid":%q}]}}`, apiVersion, kind, owner.Name, owner.UID)
}

func annotation(key, value string) []byte {
	return fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, key, value)
}

func unlessGone(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// remove works for a caller who has given up, too.
func (c *Cluster) remove(ctx context.Context, resource, name string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	if err := c.request(http.MethodDelete, resource).Name(name).Param("propagationPolicy", "Background").Do(ctx).Error(); unlessGone(err) != nil {
		c.Say(fmt.Sprintf("warning: cannot delete %s/%s: %v", resource, name, err))
	}
}

// receive has a pod send what it has for a client.
func (c *Cluster) receive(ctx context.Context, name string, out io.Writer) error {
	to := c.pod(http.MethodPost, name).SubResource("exec").Param("command", pod.Program).Param("command", "send").Param("stdout", "true")
	return c.connect(ctx, to, remotecommand.StreamOptions{Stdout: out})
}

// connect attaches or executes as kubectl does: by WebSocket, or by SPDY where that is not offered.
func (c *Cluster) connect(ctx context.Context, request *rest.Request, streams remotecommand.StreamOptions) error {
	to := request.Param("container", job.Container).URL()
	modern, err := remotecommand.NewWebSocketExecutor(c.config, http.MethodGet, to.String())
	if err != nil {
		return err
	}
	older, err := remotecommand.NewSPDYExecutor(c.config, http.MethodPost, to)
	if err != nil {
		return err
	}
	either, err := remotecommand.NewFallbackExecutor(modern, older, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	})
	if err != nil {
		return err
	}
	return either.StreamWithContext(ctx, streams)
}

// copyLog writes a pod's log, in which the kubelet has merged stdout and stderr.
func (c *Cluster) copyLog(ctx context.Context, name string, follow bool, to io.Writer) error {
	log, err := c.pod(http.MethodGet, name).SubResource("log").Param("container", job.Container).Param("follow", fmt.Sprint(follow)).Stream(ctx)
	if err != nil {
		return err
	}
	defer log.Close()
	_, err = io.Copy(to, log)
	return err
}
