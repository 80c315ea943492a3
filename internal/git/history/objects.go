package history

import (
	"bufio"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"os/exec"
	"strconv"
	"strings"
)

const (
	maxObject = 32 << 20
	// maxCommits bounds the bytes of one check's commits, which stay in memory. Trees are dropped past maxTrees.
	maxCommits, maxTrees = 512 << 20, 16 << 20
)

var errMissing = errors.New("is missing or broken")

// objects reads from one "git cat-file".
type objects struct {
	ctx       context.Context
	cmd       *exec.Cmd
	questions io.Writer
	answers   *bufio.Reader
	// bytes counts all that has been read, and the others what is kept of it.
	bytes, commitBytes, treeBytes int
	// pastBytes counts what readPast has read.
	pastBytes int
	// failed is set once the answers are out of step with the questions.
	failed  error
	commits map[string]*commit
	trees   map[string]listing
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
		o.cmd, o.answers = cmd, bufio.NewReader(answers)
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
	if o.failed != nil {
		return "", "", o.failed
	}
	kind, data, err := o.exchange(id)
	if err != nil {
		if !errors.Is(err, errMissing) {
			o.failed = fmt.Errorf("object %.12s: %w", id, errors.Join(err, context.Cause(o.ctx)))
			return "", "", o.failed
		}
		return "", "", fmt.Errorf("object %.12s %w", id, err)
	}
	sum := NewHash(id, kind, int64(len(data)))
	sum.Write(data)
	if hex.EncodeToString(sum.Sum(nil)) != id {
		return "", "", fmt.Errorf("object %.12s does not match its ID", id)
	}
	return kind, string(data), nil
}

func (o *objects) exchange(id string) (kind string, data []byte, err error) {
	if _, err := fmt.Fprintln(o.questions, id); err != nil {
		return "", nil, err
	}
	header, err := o.answers.ReadString('\n')
	if err != nil {
		return "", nil, errors.New("git cannot read it")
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
	data = make([]byte, size+1)
	if _, err := io.ReadFull(o.answers, data); err != nil {
		return "", nil, errors.New("git cannot read it")
	}
	return words[1], data[:size], nil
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
		if c, ok := o.commits[id]; ok {
			return c, nil
		}
		kind, content, err := o.read(id)
		if err != nil || kind != "tag" && kind != "commit" {
			return nil, err
		}
		if kind == "commit" {
			c, err := parseCommit(id, content)
			if err == nil {
				o.commits[id] = c
				o.commitBytes += len(content)
			}
			return c, err
		}
		line, _, _ := strings.Cut(content, "\n")
		target := strings.TrimPrefix(line, "object ")
		if !IsID(target) {
			return nil, fmt.Errorf("tag %.12s is malformed", id)
		}
		id = target
	}
}

// parseCommit takes the tree and the parents from where git does: the first lines.
func parseCommit(id, content string) (*commit, error) {
	header, message, _ := strings.Cut(content, "\n\n")
	lines := strings.Split(header, "\n")
	c := &commit{id: id, reverts: strings.Contains(message, "This reverts commit ")}
	c.subject, _, _ = strings.Cut(message, "\n")
	c.tree, _ = strings.CutPrefix(lines[0], "tree ")
	valid := IsID(c.tree)
	for i, line := range lines[1:] {
		if parent, ok := strings.CutPrefix(line, "parent "); ok {
			valid = valid && i == len(c.parents) && IsID(parent)
			c.parents = append(c.parents, parent)
		} else if author, ok := strings.CutPrefix(line, "author "); ok {
			c.author = author
		} else if words := strings.Fields(line); len(words) > 2 && words[0] == "committer" {
			c.time, _ = strconv.ParseInt(words[len(words)-2], 10, 64)
		}
	}
	if !valid {
		return nil, fmt.Errorf("commit %.12s is malformed", id)
	}
	return c, nil
}
