package history

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// patience bounds one check, or one batch of questions to a Voucher.
const patience = 2 * time.Minute

// reader reads a repository's commits, and those of its remotes.
type reader struct {
	*scratch
	*objects
	repo     *Repo
	refStore *refStore
	cancel   context.CancelFunc
}

func (r *Repo) newReader(ctx context.Context, extraObjects string, sha256 bool) (*reader, error) {
	b, err := r.site.openRefStore(string(r.CommonDir))
	if err != nil {
		return nil, err
	}
	s, err := r.newScratch(extraObjects, sha256)
	if err != nil {
		return nil, errors.Join(err, b.common.Close())
	}
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("reading the commits took over %v", patience))
	o := &objects{ctx: ctx, commits: map[string]*commit{}, trees: map[string]listing{}}
	opened := &reader{s, o, r, b, cancel}
	if err := opened.restart(); err != nil {
		return nil, errors.Join(err, opened.Close())
	}
	return opened, nil
}

// restart lets git find the objects that have been added to the scratch repository.
func (r *reader) restart() error {
	r.stop()
	return r.start(r.git.Command(r.ctx, "cat-file", "--batch"))
}

// Close ends git, and removes the scratch repository.
func (r *reader) Close() error {
	r.stop()
	r.cancel()
	r.refStore.common.Close()
	return r.remove()
}
