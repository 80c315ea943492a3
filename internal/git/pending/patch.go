package pending

import (
	"bytes"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"agent-supervisor/internal/git/command"
)

// judgePatch is for the mails that "git am" has yet to apply. It passes over one that is gone.
func judgePatch(r *repo, f *file, now []byte) verdict {
	number, err := strconv.Atoi(path.Base(f.Name))
	isMail := err == nil
	if next, _ := strconv.Atoi(r.text("rebase-apply/next")); now == nil || isMail && number < next {
		return verdict{}
	}
	err = r.withCommits(func() error {
		if !r.has("rebase-apply/rebasing") {
			return r.checkPatch(now, isMail)
		} else if !isMail {
			return nil // Git makes it again from the commit.
		}
		first, _, _ := bytes.Cut(now, []byte("\n"))
		words := append(strings.Fields(string(first)), "", "")
		return r.checkPick("rebase-apply", words[1], false)
	})
	if err != nil {
		return f.revert("\"git am\" would apply it, and " + err.Error())
	}
	return verdict{}
}

// checkPatch has git say which paths a patch changes, since a mail can spell them in many ways.
func (r *repo) checkPatch(content []byte, isMail bool) error {
	dir, err := os.MkdirTemp(r.Site.Unit.Dir, "patch")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	patch := filepath.Join(dir, "patch")
	if isMail {
		split := r.voucher.Git().Command(r.ctx, "mailinfo", filepath.Join(dir, "message"), patch)
		split.Stdin = bytes.NewReader(content)
		err = command.Run(split)
	} else {
		err = os.WriteFile(patch, content, 0o600)
	}
	if err != nil {
		return err
	}
	// The reverse names the files that a rename takes away.
	for _, direction := range []string{"--no-reverse", "--reverse"} {
		list, err := r.voucher.Git().Output(r.ctx, "apply", direction, "--allow-empty", "--numstat", "-z", patch)
		if err != nil {
			return fmt.Errorf("it cannot be read: %w", err)
		}
		for line := range strings.SplitSeq(list, "\x00") {
			if fields := strings.SplitN(line, "\t", 3); len(fields) == 3 && r.guards(path.Clean(fields[2])) {
				return fmt.Errorf("it would change %s", fields[2])
			}
		}
	}
	return nil
}

// judgeThreeWay keeps the later patches to the paths that they name. A merge could take one of those for a guarded file that was renamed.
func judgeThreeWay(r *repo, _ *file, now []byte) verdict {
	if r.root == "" || now == nil || r.has("rebase-apply/rebasing") || r.text("rebase-apply/next") == r.text("rebase-apply/last") {
		return verdict{}
	}
	const why = "a three-way merge could bring a later patch to a guarded file; \"git am --retry --3way\" merges one"
	return verdict{why, []byte("f\n"), strings.TrimSpace(string(now)) == "t"}
}
