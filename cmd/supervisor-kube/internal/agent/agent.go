// Package agent is the node agent: a CSI driver whose inline volume gives a pod
// its first process and a socket. For each container that connects it starts a
// warden, and it relays and keeps what wardens record. It never calls the API server.
package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"agent-supervisor/cmd/supervisor-kube/internal/pod"
	"agent-supervisor/internal/safefs"
)

// Config is how the chart sets an agent up.
type Config struct {
	Node, Version string
	// KubeletDir has the same path on the node and here.
	KubeletDir string
	// RunDir is in the node's memory. It keeps volumes, with their secrets, for the next agent.
	RunDir string
	// VolumeLabel is SELinux's for the files in a pod's volume.
	VolumeLabel string
	// Listen is the address of the probes and the metrics.
	Listen string
	// MaxRunBytes bounds one run, and MaxBytes and MaxAge all that have ended.
	MaxRunBytes, MaxBytes int64
	MaxAge                time.Duration
	// Records gets each record of each unit, as a line of JSON.
	Records io.Writer
}

// Agent serves one node.
type Agent struct {
	Config
	certificates []byte
	metrics      *metrics
	serving      sync.WaitGroup

	mu      sync.Mutex
	volumes map[string]*volume
	runs    []*run
}

func (a *Agent) path(names ...string) string {
	return filepath.Join(a.KubeletDir, "plugins", pod.Driver, filepath.Join(names...))
}

func (a *Agent) program() string { return a.path("program") }

// tools is the node's copy of the image's /usr, which has the git that checks a unit's commits, and fetches and pushes for it.
func (a *Agent) tools() string { return a.path("usr") }

// Run serves until ctx is done. The units run on.
func Run(ctx context.Context, c Config) (err error) {
	a := &Agent{Config: c, volumes: map[string]*volume{}, metrics: newMetrics()}
	if a.certificates, err = os.ReadFile(certificates); err != nil {
		return err
	}
	if err := os.MkdirAll(a.path("runs"), 0o700); err != nil {
		return err
	}
	for _, step := range []func() error{a.install, a.loadRuns, a.loadVolumes} {
		if err := step(); err != nil {
			return err
		}
	}
	socket := filepath.Join(c.KubeletDir, "plugins_registry", pod.Driver+".sock")
	_ = os.Remove(socket) // left by an agent that was killed
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	d := &driver{Agent: a, socket: socket}
	server := grpc.NewServer()
	csi.RegisterIdentityServer(server, d)
	csi.RegisterNodeServer(server, d)
	registration.RegisterRegistrationServer(server, d)
	web := &http.Server{Addr: c.Listen, Handler: d.routes(), ReadHeaderTimeout: 10 * time.Second}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return server.Serve(listener) })
	group.Go(web.ListenAndServe)
	group.Go(func() error {
		a.tend(ctx)
		server.GracefulStop()
		a.mu.Lock()
		for _, v := range a.volumes {
			v.listener.Close()
		}
		a.mu.Unlock()
		a.serving.Wait()
		return web.Close()
	})
	slog.Info("serving", "node", c.Node, "version", c.Version, "volumes", len(a.volumes))
	if err := group.Wait(); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// install copies this program and its tools to the node. Pods link to them, and so keep the versions that they began with.
func (a *Agent) install() error {
	err := os.RemoveAll(a.tools())
	if err == nil {
		err = os.CopyFS(a.tools(), os.DirFS("/usr"))
	}
	if err != nil {
		return fmt.Errorf("copy the tools to the node: %w", err)
	}
	program, err := os.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer program.Close()
	// The kernel lets nobody trace a process whose program they cannot read, from its first instruction on.
	draft, err := safefs.Create(a.program(), 0o111)
	if err != nil {
		return err
	}
	defer draft.Discard()
	if _, err := io.Copy(draft, program); err != nil {
		return fmt.Errorf("copy the program to the node: %w", err)
	}
	return draft.Commit()
}

type metrics struct {
	registry        *prometheus.Registry
	running, stored prometheus.Gauge
	refused, lost   prometheus.Counter
	launch          prometheus.Histogram
	records         *prometheus.CounterVec
}

func newMetrics() *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	f := promauto.With(prometheus.WrapRegistererWithPrefix("supervisor_", registry))
	return &metrics{
		registry: registry,
		running:  f.NewGauge(prometheus.GaugeOpts{Name: "units_running", Help: "Units that run on this node."}),
		stored:   f.NewGauge(prometheus.GaugeOpts{Name: "stored_bytes", Help: "Disk space that ended units take on this node."}),
		refused:  f.NewCounter(prometheus.CounterOpts{Name: "containers_refused_total", Help: "Containers for which no supervisor was started."}),
		lost:     f.NewCounter(prometheus.CounterOpts{Name: "units_lost_total", Help: "Units whose log has no verdict."}),
		launch:   f.NewHistogram(prometheus.HistogramOpts{Name: "launch_seconds", Help: "Time from a container's connection to its supervisor's start."}),
		records:  f.NewCounterVec(prometheus.CounterOpts{Name: "records_total", Help: "Audit records, by kind."}, []string{"kind"}),
	}
}
