package outgoing

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"strings"

	"agent-supervisor/internal/git/command"
)

var errMissing = errors.New("is missing")

// repository streams from a git directory of the supervisor's.
type repository struct {
	ctx context.Context
	git command.Git
	// batch is a "git cat-file", once an object has been read.
	batch     *exec.Cmd
	questions io.Writer
	answers   *bufio.Reader
}

func (r *repository) command(args ...string) *exec.Cmd {
	// Git streams a file over the threshold, unless it is a delta. That it must hold in memory.
	git := r.git.With("GIT_ALLOC_LIMIT=1g", "GIT_NO_LAZY_FETCH=1", "GIT_ALLOW_PROTOCOL=none")
	return git.Command(r.ctx, append([]string{"-c", "core.bigFileThreshold=1m", "-c", "core.packedGitLimit=128m", "-c", "core.packedGitWindowSize=16m"}, args...)...)
}

func (r *repository) start() (err error) {
	cmd := r.command("cat-file", "--batch")
	if r.questions, err = cmd.StdinPipe(); err != nil {
		return err
	}
	answers, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	r.batch, r.answers = cmd, bufio.NewReaderSize(answers, 64<<10)
	return nil
}

func (r *repository) close() {
	if r.batch != nil {
		_ = r.batch.Process.Kill() // It only reads.
		_ = r.batch.Wait()
		r.batch = nil
	}
}

// object is one that is being read.
type object struct {
	io.Reader
	id, kind string
	size     int64
}

// read passes an object to use, which must read all of it or fail.
func (r *repository) read(id string, use func(object) error) (err error) {
	if r.batch == nil {
		if err := r.start(); err != nil {
			return err
		}
	}
	defer func() {
		if err != nil && !errors.Is(err, errMissing) {
			r.close() // Its answers are out of step with the questions.
		}
	}()
	unreadable := func() error { return fmt.Errorf("object %.12s is broken, or is a delta of over 1 GiB", id) }
	_, _ = fmt.Fprintln(r.questions, id) // A git that has ended gives no answer either.
	header, err := r.answers.ReadString('\n')
	if err != nil {
		return unreadable()
	}
	words := strings.Fields(header)
	if len(words) != 3 {
		return fmt.Errorf("object %.12s %w", id, errMissing)
	}
	size, err := strconv.ParseInt(words[2], 10, 64)
	if err != nil {
		return unreadable()
	}
	content := &io.LimitedReader{R: r.answers, N: size}
	if err := use(object{content, words[0], words[1], size}); err != nil {
		return err
	}
	if end, err := r.answers.ReadByte(); content.N > 0 || err != nil || end != '\n' {
		return unreadable()
	}
	return nil
}

// stream runs git with some lines as its input, and has use read all of its output, or fail.
func (r *repository) stream(input []string, use func(*bufio.Reader) error, args ...string) error {
	var stderr bytes.Buffer
	cmd := r.command(args...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(strings.Join(append(input[:len(input):len(input)], ""), "\n")), &stderr
	output, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	if err := use(bufio.NewReader(output)); err != nil {
		_ = cmd.Process.Kill() // It only reads.
		_ = cmd.Wait()
		return err
	}
	if err := cmd.Wait(); err != nil {
		return fmt.Errorf("git %s: %w: %.500s", args[0], err, bytes.TrimSpace(stderr.Bytes()))
	}
	return nil
}

// maxRecord bounds a path, or a commit with its parents.
const maxRecord = 64 << 10

// records calls visit for each piece of output that ends with a delimiter.
func records(delimiter byte, visit func(string) error) func(*bufio.Reader) error {
	return func(output *bufio.Reader) error {
		output = bufio.NewReaderSize(output, maxRecord)
		for {
			record, err := output.ReadSlice(delimiter)
			switch {
			case errors.Is(err, bufio.ErrBufferFull):
				return fmt.Errorf("a path or a list of parents is longer than %d KiB", maxRecord>>10)
			case errors.Is(err, io.EOF):
				return nil
			case err != nil:
				return err
			}
			if err := visit(string(record[:len(record)-1])); err != nil {
				return err
			}
		}
	}
}

// change is a path at which a commit differs from all of its parents.
type change struct {
	name string
	// entry is what the commit has, and before what those of its parents have that have anything.
	entry
	before []entry
}

type entry struct{ mode, id string }

// isBlob is true of a file and of a link.
func (e entry) isBlob() bool { return e.mode != absent && e.mode != submodule && e.mode != directory }

const absent, submodule, directory = "000000", "160000", "040000"

// changes reads git's raw format, with -z. It calls header for what comes between, which is a commit's ID.
func changes(header func(string) error, visit func(change) error) func(*bufio.Reader) error {
	var pending []string
	return records(0, func(record string) error {
		if pending == nil && !strings.HasPrefix(record, ":") {
			return header(record)
		} else if pending == nil {
			// It has the modes, then the IDs, and then a status.
			pending = strings.Fields(strings.TrimLeft(record, ":"))
			return nil
		}
		sides := len(pending) / 2
		modes, ids := pending[:sides], pending[sides:2*sides]
		c := change{name: record, entry: entry{modes[sides-1], ids[sides-1]}}
		for i, id := range ids[:sides-1] {
			if modes[i] != absent {
				c.before = append(c.before, entry{modes[i], id})
			}
		}
		pending = nil
		return visit(c)
	})
}
