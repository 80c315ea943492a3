package history

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"agent-supervisor/internal/git/command"
)

// Importable leaves out the refs that were deleted or that git would refuse.
func Importable(moved []Tip) []Tip {
	return slices.DeleteFunc(slices.Clone(moved), func(tip Tip) bool {
		name := string(tip.Ref)
		return !IsID(tip.ID) || !validRef(name) || name != "HEAD" && !strings.HasPrefix(name, "refs/")
	})
}

// Arrival is the name under which one of a unit's refs is imported.
func (t Tip) Arrival(unit string) string {
	return "refs/supervisor/" + unit + "/" + strings.TrimPrefix(string(t.Ref), "refs/")
}

// Import brings importable tips from a directory of a unit's objects into the
// repository, as a fetch would: git computes every ID anew, checks each object
// and the links between them, and only then are the refs set. It may be repeated.
func (r *Repo) Import(ctx context.Context, objects string, tips []Tip, unit string) (err error) {
	s, err := r.newScratch(objects, len(tips[0].ID) == 2*sha256.Size)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.remove()) }()
	if len(r.Shallow) > 0 {
		if err := s.write("shallow", string(r.Shallow)); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, 10*patience)
	defer cancel()
	pack, err := r.pack(ctx, s, tips)
	if err != nil {
		return err
	}
	defer pack.Close()
	index := s.git.With("GIT_OBJECT_DIRECTORY="+r.objects()).Command(ctx, "index-pack", "--stdin", "--strict")
	index.Stdin = pack
	if err := command.Run(index); err != nil {
		return err
	}
	var updates strings.Builder
	for _, tip := range tips {
		fmt.Fprintf(&updates, "update %s %s\n", tip.Arrival(unit), tip.ID)
	}
	update := s.git.With("GIT_DIR="+string(r.CommonDir)).Command(ctx, "update-ref", "--no-deref", "--stdin")
	update.Stdin = strings.NewReader(updates.String())
	return command.Run(update)
}

// pack writes out what the tips reach and the repository's refs do not.
func (r *Repo) pack(ctx context.Context, s *scratch, tips []Tip) (*os.File, error) {
	var revisions strings.Builder
	for _, tip := range tips {
		revisions.WriteString(tip.ID + "\n")
	}
	refs, err := r.refsOnHost()
	if err != nil {
		return nil, err
	}
	for _, id := range refs.ids("") {
		revisions.WriteString("^" + id + "\n")
	}
	file, err := os.CreateTemp(s.dir, "pack")
	if err != nil {
		return nil, err
	}
	pack := s.git.Command(ctx, "pack-objects", "--revs", "--stdout", "--quiet", "--delta-base-offset")
	pack.Stdin, pack.Stdout = strings.NewReader(revisions.String()), file
	if err = command.Run(pack); err == nil {
		_, err = file.Seek(0, 0)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
