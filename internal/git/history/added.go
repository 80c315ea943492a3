package history

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/zlib"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/git/command"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
)

// Git takes what it finds under an ID on trust. So each object that a unit adds to one of the
// user's repositories is verified: a small one as it arrives, and the rest when the unit has ended.

// maxOnArrival bounds an object that is verified while the unit's other calls wait.
const maxOnArrival = 16 << 20

// ErrFalseObject is the error for content that is not what its name says.
var ErrFalseObject = errors.New("its content does not match its ID")

var (
	errTooLarge   = errors.New("it is too large")
	errUnverified = errors.New("it cannot be verified")
)

// The files of a common directory that git reads objects from. A cache says what they hold and where, and git does without it.
var (
	looseFile = text.Regexp(`(?i)^objects/([0-9a-f]{2})/([0-9a-f]{38}|[0-9a-f]{62})$`)
	packFile  = text.Regexp(`(?is)^(objects/pack/[^/]*)\.(pack|idx)$`)
	lfsFile   = text.Regexp(`(?i)^lfs/objects/[^/]+/[^/]+/([0-9a-f]{64})$`)
	cacheFile = text.Regexp(`(?is)^objects/(info/commit-graph$|info/commit-graphs/|pack/multi-pack-index|pack/.*\.(rev|bitmap)$)`)
)

func holdsObjects(file string) bool {
	return slices.ContainsFunc([]*regexp.Regexp{looseFile(), packFile(), lfsFile(), cacheFile()}, func(r *regexp.Regexp) bool { return r.MatchString(file) })
}

// IsUsers says that the unit did not make the repository.
func (t *RefWatch) IsUsers() bool { return !t.born }

// Writes notes a file that the unit is about to fill, by its name from the common directory.
func (t *RefWatch) Writes(file string) {
	if !t.born && holdsObjects(file) {
		t.unverified[file] = true
	}
}

// Adds is Writes for a file that is about to get its content from another, given by its directory and name.
// The error is ErrFalseObject if that must not happen.
func (t *RefWatch) Adds(file string, dir int, name string) error {
	parts := looseFile().FindStringSubmatch(strings.ToLower(file))
	if t.born || parts == nil {
		t.Writes(file)
		return nil
	}
	fd, err := safefs.Open(dir, name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY)
	if err != nil {
		return err
	}
	source := os.NewFile(uintptr(fd), name)
	defer source.Close()
	if safefs.OpenForWriting(source) {
		t.Writes(file)
	}
	id := parts[1] + parts[2]
	isCommit, err := verifyLoose(source, id, maxOnArrival)
	if errors.Is(err, errTooLarge) {
		t.Writes(file)
	} else if err != nil {
		return ErrFalseObject
	}
	if !isCommit {
		return nil
	}
	t.madeMu.Lock()
	t.made[id] = true
	t.madeMu.Unlock()
	return t.amend(amendment{Made: id})
}

func verifyLoose(file io.Reader, id string, limit int64) (isCommit bool, err error) {
	inflated, err := zlib.NewReader(file)
	if err != nil {
		return false, ErrFalseObject
	}
	content, sum := bufio.NewReader(inflated), hashLike(id)
	kind, _ := content.Peek(len("commit ")) // A short one is no commit.
	isCommit = string(kind) == "commit "
	if _, err := io.CopyN(sum, content, limit); err == nil {
		return isCommit, errTooLarge
	} else if !errors.Is(err, io.EOF) || hex.EncodeToString(sum.Sum(nil)) != id {
		return isCommit, ErrFalseObject
	}
	return isCommit, nil
}

// CheckLoose is CheckObjects for the loose objects alone. It comes first, so that undo finds a true one missing where a false one has taken its name.
func (t *RefWatch) CheckLoose(ctx context.Context) []audit.Event {
	all := t.unverified
	t.unverified = maps.Clone(all)
	maps.DeleteFunc(t.unverified, func(file string, _ bool) bool { return !looseFile().MatchString(file) })
	defer func() { t.unverified = all }()
	return t.CheckObjects(ctx)
}

// CheckObjects verifies what is left to, and returns a path.left event for each file that is false
// or cannot be verified. It removes the caches that the unit wrote. Call it once the unit is dead.
func (t *RefWatch) CheckObjects(ctx context.Context) (events []audit.Event) {
	if t.born || t.gone() {
		return nil
	}
	actor := audit.ByUnit
	if t.whole {
		actor = audit.ByUnknown
		for _, file := range append(t.filesIn("objects"), t.filesIn("lfs/objects")...) {
			if t.changedSince(file) {
				t.Writes(file)
			}
		}
	}
	if len(t.unverified) == 0 {
		return nil
	}
	common, err := safefs.PathOf(t.common.Fd())
	if err != nil {
		common = t.common.Path("")
	}
	ctx, cancel := context.WithTimeoutCause(ctx, 30*patience, fmt.Errorf("that took over %v", 30*patience))
	defer cancel()
	report := func(file string, err error) {
		rule := objectsRule
		if errors.Is(err, errUnverified) {
			rule = audit.RuleUnchecked
		}
		if err != nil && len(events) < maxEvents {
			events = append(events, audit.Event{
				Kind: audit.PathLeft, Severity: audit.Critical, Actor: actor, Rule: rule, Path: path.Join(common, file), Detail: err.Error() + "; run git fsck",
			})
		}
	}
	packs := map[string]bool{}
	for _, file := range slices.Sorted(maps.Keys(t.unverified)) {
		if cacheFile().MatchString(file) {
			report(file, t.removeCache(file))
		} else if parts := packFile().FindStringSubmatch(file); parts != nil {
			packs[parts[1]] = true
		} else {
			report(file, t.checkFile(ctx, file))
		}
	}
	for _, pack := range slices.Sorted(maps.Keys(packs)) {
		report(pack+".pack", t.checkPack(ctx, common, pack))
	}
	clear(t.unverified)
	return events
}

func (t *RefWatch) remove(file string) error {
	err := t.common.At("remove", file, func(dir int, base string) error { return unix.Unlinkat(dir, base, 0) })
	if safefs.Gone(err) {
		return nil
	}
	return err
}

// removeCache also removes the list of a chain, which git would find broken.
func (t *RefWatch) removeCache(file string) error {
	err := t.remove(file)
	if dir := path.Dir(file); strings.Count(dir, "/") > 1 {
		err = errors.Join(err, t.remove(dir+"/commit-graph-chain"), t.remove(dir+"/multi-pack-index-chain"))
	}
	return err
}

// checkFile removes a loose object, or one of Git LFS, that is false.
func (t *RefWatch) checkFile(ctx context.Context, name string) error {
	file, err := t.common.Read(name)
	if safefs.Gone(err) {
		return nil
	} else if err != nil {
		return fmt.Errorf("%w: %w", errUnverified, safefs.Cause(err))
	}
	defer file.Close()
	defer context.AfterFunc(ctx, func() { file.Close() })()
	if parts := looseFile().FindStringSubmatch(strings.ToLower(name)); parts != nil {
		_, err = verifyLoose(file, parts[1]+parts[2], math.MaxInt64)
	} else {
		sum := sha256.New()
		if _, err = io.Copy(sum, file); hex.EncodeToString(sum.Sum(nil)) != strings.ToLower(path.Base(name)) {
			err = ErrFalseObject
		}
	}
	if ctx.Err() != nil {
		return fmt.Errorf("%w: %w", errUnverified, context.Cause(ctx))
	} else if err == nil {
		return nil
	}
	return saidRemoved(err, t.remove(name))
}

func saidRemoved(why, err error) error {
	if err != nil {
		return fmt.Errorf("%w, and it cannot be removed: %w", why, safefs.Cause(err))
	}
	return fmt.Errorf("%w, so it was removed", why)
}

// checkPack has git compute the ID of each object in a pack. Only the index names them, so a false pack is mended by a true index.
func (t *RefWatch) checkPack(ctx context.Context, common, base string) (err error) {
	pack, errPack := t.common.Read(base + ".pack")
	if safefs.Gone(errPack) {
		return t.remove(base + ".idx") // It would name the objects of a pack that comes later.
	} else if errPack != nil {
		return fmt.Errorf("%w: %w", errUnverified, safefs.Cause(errPack))
	}
	defer pack.Close()
	idSize := gitdir.Repo{Common: common}.IDSize()
	if t.whole && !t.unverified[base+".idx"] && t.matchesIndex(pack, base+".idx", idSize) {
		return nil // Git has only touched it, as it does to keep an object from being pruned.
	}
	s, err := newScratch(t.site.Unit.Dir, t.site.Writable, nil, idSize == sha256.Size)
	if err != nil {
		return fmt.Errorf("%w: %w", errUnverified, err)
	}
	defer func() { err = errors.Join(err, s.remove()) }()
	file := path.Join(common, base+".pack")
	index, errIndex := t.common.Stat(base + ".idx")
	if errIndex == nil && index.Mode&unix.S_IFMT == unix.S_IFREG {
		err := command.Run(s.git.Command(ctx, "index-pack", "--verify", file))
		if command.Unfinished(err) {
			return fmt.Errorf("%w: %w", errUnverified, cmp.Or(context.Cause(ctx), err))
		} else if err == nil {
			return nil
		}
	}
	if safefs.Gone(errIndex) {
		return nil // Git does not read it, as after a fetch that was interrupted.
	}
	if _, err := t.common.Stat(base + ".pack"); safefs.Gone(err) {
		return nil // The host has repacked meanwhile.
	}
	err = command.Run(s.git.Command(ctx, "index-pack", "-o", s.dir+"/true.idx", file))
	var content []byte
	if err == nil {
		content, err = os.ReadFile(s.dir + "/true.idx")
	}
	if err == nil {
		err = t.common.WriteFile(base+".idx", content, 0o444)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", errUnverified, err)
	}
	return errors.New("its index named objects that it does not hold, and was replaced by a true one")
}

// matchesIndex says whether a pack has the checksum that its index has for it.
func (t *RefWatch) matchesIndex(pack *os.File, indexName string, idSize int) bool {
	index, err := t.common.Read(indexName)
	if err != nil {
		return false
	}
	defer index.Close()
	want, sum := make([]byte, idSize), hashLike(string(make([]byte, 2*idSize)))
	_, errSeek := index.Seek(int64(-2*idSize), io.SeekEnd)
	_, errRead := io.ReadFull(index, want)
	size, errSize := pack.Seek(int64(-idSize), io.SeekEnd)
	_, errCopy := io.Copy(sum, io.NewSectionReader(pack, 0, size))
	return errors.Join(errSeek, errRead, errSize, errCopy) == nil && bytes.Equal(sum.Sum(nil), want)
}
