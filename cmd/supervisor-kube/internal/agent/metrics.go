package agent

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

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
