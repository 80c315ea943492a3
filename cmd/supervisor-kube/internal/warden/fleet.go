package warden

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"net"
	"slices"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/audit/findings"
	"agent-supervisor/cmd/supervisor-kube/internal/pod"
	"agent-supervisor/supervisor"
)

// place gives a unit its place in its job: its task, a name of its own, and who submitted it.
func (c Config) place(o *supervisor.Options, order pod.Order, word pod.Word) error {
	o.User = &audit.User{Name: c.Submitter, Via: "kubernetes"}
	o.Labels = map[string]string{}
	maps.Copy(o.Labels, order.Labels)
	o.Labels[pod.JobLabel] = c.Job
	for _, variable := range word.Env {
		if index, ok := strings.CutPrefix(variable, pod.IndexVariable+"="); ok {
			o.Name = pod.UnitOfJob(c.Job, index)
		}
	}
	if !order.Tasks {
		return nil
	}
	if word.Task == "" {
		return errors.New("the pod has no task; write it with \"supervisor kube manifest\"")
	}
	o.Image.Env = append(slices.Clone(o.Image.Env), pod.TaskVariable+"="+word.Task)
	o.Policy.Command = pod.WithTask(o.Policy.Command, word.Task)
	return nil
}

// tally sums up the log so far. It is nil if there is none to read.
func tally() (unit string, _ *pod.Tally) {
	store := audit.Store(State)
	units, err := store.Units()
	if err != nil || len(units) != 1 {
		return "", nil
	}
	key, keyErr := store.Key()
	survey, err := findings.Examine(units, audit.Query{}, key, nil)
	usage, usageErr := units[0].Usage()
	if cmp.Or(keyErr, err, usageErr) != nil || len(survey) != 1 {
		return units[0].ID, nil
	}
	return units[0].ID, &pod.Tally{Level: string(survey[0].Level), Findings: len(survey[0].Findings), Tokens: cmp.Or(usage, &audit.Usage{}).Total}
}

// serveTally answers one connection at a time, until the listener is closed.
func serveTally(listener net.Listener) {
	for {
		asker, err := listener.Accept()
		if err != nil {
			return
		}
		unit, t := tally()
		_ = json.NewEncoder(asker).Encode(pod.Verdict{V: pod.Version, Unit: unit, Tally: t}) // The asker may have gone.
		asker.Close()
	}
}
