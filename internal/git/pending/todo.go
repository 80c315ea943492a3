package pending

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

// judgeTodo keeps the file even if no line is left, so that the rebase can end.
func judgeTodo(r *repo, f *file, now []byte) verdict {
	t := todo{repo: r, dir: path.Dir(f.Name), labels: map[string]bool{}}
	kept, err := r.objections(f, now, t.check)
	if err == nil {
		return verdict{}
	}
	return verdict{err.Error(), f.join(kept), true}
}

// todo is a list of commands while it is judged, from the top.
type todo struct {
	*repo
	dir    string
	labels map[string]bool
}

func (t *todo) check(_ *repo, line string) error {
	words := strings.FieldsFunc(line, func(r rune) bool { return r == ' ' || r == '\t' })
	if len(words) == 0 || strings.ContainsAny(line[:1], "#;@!$%^&|:") { // Git chooses among these for its comments.
		return nil
	}
	verb, args := words[0], words[1:]
	var err error
	switch {
	case slices.Contains([]string{"break", "b", "noop", "drop", "d"}, verb):
	case verb == "exec" || verb == "x":
		return fmt.Errorf("git would run %.200q", strings.Join(args, " "))
	case len(args) == 0:
		return fmt.Errorf("the supervisor does not know the command %.80q", line)
	case verb == "label" || verb == "l":
		t.labels[strings.Join(args, " ")], t.labels[args[0]] = true, true
	case (verb == "update-ref" || verb == "u") && strings.HasPrefix(args[0], "refs/heads/"):
	case verb == "reset" || verb == "t":
		err = t.withCommits(func() error { return t.checkLabels(args[:1]) })
	case verb == "merge" || verb == "m":
		err = t.withCommits(func() error { return t.checkLabels(withoutMessage(args)) })
	case slices.Contains([]string{"pick", "p", "reword", "r", "edit", "e", "squash", "s", "fixup", "f", "revert"}, verb):
		if strings.EqualFold(args[0], "-c") && len(args) > 1 {
			args = args[1:]
		}
		err = t.withCommits(func() error { return t.checkPick(t.dir, args[0], verb == "revert") })
	default:
		return fmt.Errorf("the supervisor does not know the command %.80q", line)
	}
	if err != nil {
		return fmt.Errorf("%.80q is not safe: %w", line, err)
	}
	return nil
}

// withoutMessage returns the labels of a merge.
func withoutMessage(args []string) []string {
	if strings.EqualFold(args[0], "-c") {
		args = args[min(2, len(args)):]
	}
	if i := slices.Index(args, "#"); i >= 0 {
		return args[:i]
	}
	return args
}

// checkLabels objects to checking out or merging a commit that the rebase did not make.
func (t *todo) checkLabels(words []string) error {
	for _, word := range words {
		if t.labels[word] || word == "[new" {
			continue
		}
		if label := t.text("refs/rewritten/" + word); label != "" && checkKnown(t.repo, label) == nil || t.voucher.Resolve("refs/rewritten/"+word) != "" {
			continue
		}
		id, err := t.commit(word)
		if err == nil && !t.isReplayed(t.dir, id) {
			err = t.checkCheckout(id)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// isReplayed says whether a commit is on the branch that is being rebased. That is the user's, or has been checked.
func (r *repo) isReplayed(dir, id string) bool {
	return r.voucher.Reaches(r.text(dir+"/head-name"), id) && !r.voucher.Reaches("HEAD", id)
}

// checkPick objects to applying a commit, or its inverse, if that would change a guarded path.
func (r *repo) checkPick(dir, word string, inverse bool) error {
	id, err := r.commit(word)
	if err != nil || !inverse && r.isReplayed(dir, id) {
		return err
	}
	parents, err := r.voucher.Parents(id)
	if len(parents) == 0 {
		parents = []string{""}
	}
	for _, parent := range parents {
		from, to := parent, id
		if inverse {
			from, to = id, parent
		}
		if err == nil {
			err = r.checkMerge(from, to)
		}
	}
	return err
}
