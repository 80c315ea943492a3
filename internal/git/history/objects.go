package history

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"os/exec"
	"slices"
	"strconv"
	"strings"
)

const (
	maxObject = 32 << 20
	// maxCommits bounds the bytes that are kept of one check's commits. Trees are dropped past maxTrees, once there are minTrees.
	maxCommits, maxTrees, minTrees = 1 << 30, 8 << 20, 8
	// overhead is about what it takes to keep an object, apart from its text.
	overhead = 256
	// maxKept bounds what is kept of a commit's subject and of its author.
	maxKept = 512
	// maxAhead is how many questions fit into the smallest pipe, so that asking them never waits.
	maxAhead = 60
)

var (
	errMissing    = errors.New("is missing or broken")
	errUnanswered = errors.New("git cannot read it")
)

// objects reads from one "git cat-file".
type objects struct {
	ctx       context.Context
	cmd       *exec.Cmd
	questions io.Writer
	answers   *bufio.Reader
	buffer    []byte
	// bytes counts all that has been read, and the others what is kept of it.
	bytes, commitBytes, treeBytes int
	// pastBytes counts what readPast has read.
	pastBytes int
	// failed is set once the answers are out of step with the questions.
	failed  error
	commits map[string]*commit
	// tags holds what each tag names.
	tags  map[string]string
	trees map[string]*tree
}

func newObjects(ctx context.Context) *objects {
	return &objects{ctx: ctx, commits: map[string]*commit{}, tags: map[string]string{}, trees: map[string]*tree{}}
}

func (o *objects) start(cmd *exec.Cmd) (err error) {
	cmd.Env = append(cmd.Env, "GIT_ALLOC_LIMIT=256m")
	if o.questions, err = cmd.StdinPipe(); err != nil {
		return err
	}
	answers, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	o.failed = err
	if err == nil {
		o.cmd, o.answers = cmd, bufio.NewReaderSize(answers, 64<<10)
	}
	return err
}

func (o *objects) stop() {
	if o.cmd != nil {
		_ = o.cmd.Process.Kill() // it only reads, and may be stuck on a broken object
		_ = o.cmd.Wait()
		o.cmd = nil
	}
}

// read returns an object's type and content, which it has checked against the ID.
func (o *objects) read(id string) (kind, content string, err error) {
	o.request(id)
	return o.receive(id)
}

// request must be followed by a receive for each ID.
func (o *objects) request(ids ...string) {
	if o.failed != nil {
		return
	}
	if _, err := io.WriteString(o.questions, strings.Join(ids, "\n")+"\n"); err != nil {
		o.fail(ids[0], errUnanswered)
	}
}

func (o *objects) fail(id string, err error) {
	o.failed = cmp.Or(context.Cause(o.ctx), fmt.Errorf("object %.12s: %w", id, err))
}

func (o *objects) receive(id string) (kind, content string, err error) {
	if o.failed != nil {
		return "", "", o.failed
	}
	kind, data, err := o.nextAnswer()
	if errors.Is(err, errMissing) {
		return "", "", fmt.Errorf("object %.12s %w", id, err)
	} else if err != nil {
		o.fail(id, err)
		return "", "", o.failed
	}
	sum := NewHash(id, kind, int64(len(data)))
	sum.Write(data)
	if hex.EncodeToString(sum.Sum(nil)) != id {
		return "", "", fmt.Errorf("object %.12s does not match its ID", id)
	}
	return kind, string(data), nil
}

// nextAnswer returns data that is good until the next call.
func (o *objects) nextAnswer() (kind string, data []byte, err error) {
	header, err := o.answers.ReadString('\n')
	if err != nil {
		return "", nil, errUnanswered
	}
	words := strings.Fields(header)
	if len(words) != 3 {
		return "", nil, errMissing
	}
	size, err := strconv.Atoi(words[2])
	o.bytes += size
	if err != nil || size > maxObject || o.commitBytes > maxCommits {
		return "", nil, errors.New("too large to check")
	}
	o.buffer = slices.Grow(o.buffer[:0], size+1)[:size+1]
	if _, err := io.ReadFull(o.answers, o.buffer); err != nil {
		return "", nil, errUnanswered
	}
	return words[1], o.buffer[:size], nil
}

// hashLike returns the hash that gives IDs like another.
func hashLike(id string) hash.Hash {
	if len(id) == 2*sha256.Size {
		return sha256.New()
	}
	return sha1.New()
}

// NewHash starts an object's hash, of the same kind as another ID.
func NewHash(like, kind string, size int64) hash.Hash {
	sum := hashLike(like)
	fmt.Fprintf(sum, "%s %d\x00", kind, size)
	return sum
}

type commit struct {
	id      string
	tree    string
	parents []string
	time    int64
	subject string
	// author is the whole line, with its time.
	author string
	// reverts says that its message is one that "git revert" writes.
	reverts bool
}

// commit returns the commit that id is or tags, or nil for a tree or a blob.
func (o *objects) commit(id string) (*commit, error) {
	for {
		id = o.peeled(id)
		if c, ok := o.commits[id]; ok {
			return c, nil
		}
		o.request(id)
		if kept, err := o.keep(id); !kept {
			return nil, err
		}
	}
}

// peeled follows the tags that have been read.
func (o *objects) peeled(id string) string {
	for o.tags[id] != "" {
		id = o.tags[id]
	}
	return id
}

// keep receives an object, and says whether it is a commit or a tag.
func (o *objects) keep(id string) (kept bool, err error) {
	kind, content, err := o.receive(id)
	id = strings.Clone(id) // It may be part of a large file.
	switch kind {
	case "commit":
		c, err := parseCommit(id, content)
		if err != nil {
			return false, err
		}
		o.commits[id] = c
		o.commitBytes += overhead + len(c.subject) + len(c.author) + len(c.parents)*len(id)
	case "tag":
		line, _, _ := strings.Cut(content, "\n")
		target := strings.TrimPrefix(line, "object ")
		if !IsID(target) {
			return false, fmt.Errorf("tag %.12s is malformed", id)
		}
		o.tags[id] = strings.Clone(target)
		o.commitBytes += overhead
	default:
		return false, err
	}
	return true, nil
}

// preload reads many commits, or tags and their commits, without waiting for each in turn.
func (o *objects) preload(ids []string) {
	if len(ids) < maxAhead {
		return
	}
	for batch := range slices.Chunk(ids, maxAhead) {
		o.load(batch)
		o.load(batch)
	}
}

// load reads what each ID is so far known to lead to.
func (o *objects) load(ids []string) {
	var unread []string
	for _, id := range ids {
		if id = o.peeled(id); o.commits[id] == nil {
			unread = append(unread, id)
		}
	}
	if len(unread) > 0 {
		o.request(unread...)
	}
	for _, id := range unread {
		_, _ = o.keep(id) // Whoever needs it gets the error.
	}
}

// parseCommit takes the tree and the parents from where git does: the first lines.
func parseCommit(id, content string) (*commit, error) {
	header, message, _ := strings.Cut(content, "\n\n")
	lines := strings.Split(header, "\n")
	c := &commit{id: id, reverts: strings.Contains(message, "This reverts commit ")}
	// Copies, so that the rest of the content is not kept.
	part := func(s string) string { return strings.Clone(s[:min(len(s), maxKept)]) }
	subject, _, _ := strings.Cut(message, "\n")
	c.subject, c.tree = part(subject), part(strings.TrimPrefix(lines[0], "tree "))
	valid := IsID(c.tree)
	for i, line := range lines[1:] {
		if parent, ok := strings.CutPrefix(line, "parent "); ok {
			valid = valid && i == len(c.parents) && IsID(parent)
			c.parents = append(c.parents, part(parent))
		} else if author, ok := strings.CutPrefix(line, "author "); ok {
			c.author = part(author)
		} else if words := strings.Fields(line); len(words) > 2 && words[0] == "committer" {
			c.time, _ = strconv.ParseInt(words[len(words)-2], 10, 64)
		}
	}
	if !valid {
		return nil, fmt.Errorf("commit %.12s is malformed", id)
	}
	return c, nil
}
