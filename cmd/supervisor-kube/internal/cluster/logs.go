package cluster

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
)

// Logs writes the redacted output of those units that ref names and that have started.
func (c *Cluster) Logs(ctx context.Context, ref string, follow bool, to io.Writer) error {
	j, units, err := c.find(ctx, ref)
	if err != nil {
		return err
	}
	out := &merger{to: to, tagged: len(units) > 1}
	if follow && ref == j.name && slices.ContainsFunc(units, Unit.waits) && j.live != nil {
		return c.followLogs(ctx, j, out)
	}
	units = slices.DeleteFunc(units, func(u Unit) bool { return !u.started })
	if len(units) == 0 {
		return fmt.Errorf("%s has no pod that has started; \"supervisor kube ps %[1]s\" says why", ref)
	}
	var copying errgroup.Group
	if !follow {
		copying.SetLimit(1)
	}
	for _, u := range units {
		copying.Go(func() error { return out.copy(u, func(w io.Writer) error { return c.copyLog(ctx, u.Pod, follow, w) }) })
	}
	return copying.Wait()
}

// followLogs also takes in the units that start later.
func (c *Cluster) followLogs(ctx context.Context, j *jobView, out *merger) error {
	var copying errgroup.Group
	followed := map[string]bool{}
	err := c.watchJob(ctx, j.name, j.count(), func(units []Unit, more bool) (bool, error) {
		for _, u := range units {
			if u.started && !followed[u.Pod] {
				followed[u.Pod] = true
				copying.Go(func() error { return out.copy(u, func(w io.Writer) error { return c.copyLog(ctx, u.Pod, true, w) }) })
			}
		}
		return !more && !slices.ContainsFunc(units, Unit.waits), nil
	})
	if err != nil {
		return err
	}
	return copying.Wait()
}

// merger writes the logs of several units line by line, each with its unit's index.
type merger struct {
	mu     sync.Mutex
	to     io.Writer
	tagged bool
}

func (m *merger) copy(u Unit, log func(io.Writer) error) error {
	if !m.tagged {
		return log(m.to)
	}
	w := &lineWriter{merger: m, tag: "[" + cmp.Or(u.Index, u.Pod) + "] "}
	err := log(w)
	if len(w.partial) > 0 {
		err = cmp.Or(err, w.emit(w.partial))
	}
	return err
}

type lineWriter struct {
	*merger
	tag     string
	partial []byte
}

func (w *lineWriter) Write(data []byte) (int, error) {
	const maxLine = 1 << 20
	for w.partial = append(w.partial, data...); ; {
		line, rest, whole := bytes.Cut(w.partial, []byte("\n"))
		if !whole && len(line) < maxLine {
			return len(data), nil
		}
		w.partial = rest
		if w.emit(line) != nil {
			return 0, io.ErrClosedPipe
		}
	}
}

func (w *lineWriter) emit(line []byte) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	_, err := fmt.Fprintf(w.to, "%s%s\n", w.tag, line)
	return err
}
