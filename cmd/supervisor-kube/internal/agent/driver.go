package agent

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"agent-supervisor/cmd/supervisor-kube/internal/pod"
	"agent-supervisor/policy"
)

// driver is the agent as the kubelet sees it.
type driver struct {
	csi.UnimplementedIdentityServer
	csi.UnimplementedNodeServer
	registration.UnimplementedRegistrationServer
	*Agent
	socket     string
	registered atomic.Bool
}

func (d *driver) routes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(d.metrics.registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) { d.listRuns() })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !d.registered.Load() {
			http.Error(w, "the kubelet has not registered the driver", http.StatusServiceUnavailable)
		} else if _, err := policy.ReadManaged(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	})
	return mux
}

func (d *driver) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{Type: registration.CSIPlugin, Name: pod.Driver, Endpoint: d.socket, SupportedVersions: []string{"1.0.0"}}, nil
}

func (d *driver) NotifyRegistrationStatus(_ context.Context, s *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	d.registered.Store(s.PluginRegistered)
	if !s.PluginRegistered {
		slog.Error("the kubelet refused the driver", "error", s.Error)
	}
	return &registration.RegistrationStatusResponse{}, nil
}

func (d *driver) GetPluginInfo(context.Context, *csi.GetPluginInfoRequest) (*csi.GetPluginInfoResponse, error) {
	return &csi.GetPluginInfoResponse{Name: pod.Driver, VendorVersion: d.Version}, nil
}

func (d *driver) GetPluginCapabilities(context.Context, *csi.GetPluginCapabilitiesRequest) (*csi.GetPluginCapabilitiesResponse, error) {
	return &csi.GetPluginCapabilitiesResponse{}, nil
}

func (d *driver) Probe(context.Context, *csi.ProbeRequest) (*csi.ProbeResponse, error) {
	return &csi.ProbeResponse{}, nil
}

func (d *driver) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	return &csi.NodeGetInfoResponse{NodeId: d.Node}, nil
}

func (d *driver) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	return &csi.NodeGetCapabilitiesResponse{}, nil
}

func (d *driver) NodePublishVolume(_ context.Context, r *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	// The kubelet sets these last, over whatever the pod's author wrote.
	const kubelet = "csi.storage.k8s.io/"
	attributes := r.VolumeContext
	v := &volume{
		V: storedVersion, ID: r.VolumeId, Dir: r.TargetPath, Secrets: r.Secrets,
		Owner: owner{
			Namespace: attributes[kubelet+"pod.namespace"], Pod: attributes[kubelet+"pod.name"], UID: attributes[kubelet+"pod.uid"],
			Job: attributes[pod.JobKey],
		},
		Source: pod.Source(attributes[pod.SourceKey]), Order: attributes[pod.OrderKey], File: attributes[pod.FileKey],
		Submitter: attributes[pod.SubmitterKey], Image: attributes[pod.ImageKey],
	}
	var err error
	switch {
	case attributes[kubelet+"ephemeral"] != "true" || v.Owner.UID == "" || v.ID != filepath.Base(v.ID):
		err = errors.New("the volume must be an inline one of a pod")
	case !r.Readonly:
		// All pods of a node share the program in it.
		err = errors.New("the volume must have readOnly: true")
	case !slices.Contains([]pod.Source{pod.Sent, pod.Claim, pod.Empty, pod.Results}, v.Source):
		err = errors.New("the volume names no known source; write the pod with \"supervisor kube manifest\"")
	}
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	return &csi.NodePublishVolumeResponse{}, d.publish(v)
}

func (d *driver) NodeUnpublishVolume(_ context.Context, r *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	return &csi.NodeUnpublishVolumeResponse{}, d.unpublish(filepath.Base(r.VolumeId), r.TargetPath)
}
