package attest

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"agent-supervisor/internal/git/command"
	"agent-supervisor/internal/git/history"
)

// askGit runs git in the current directory. A partial clone does not fetch what it lacks.
func askGit(ctx context.Context, args ...string) (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	git, err := command.InWorkTree(dir)
	if err != nil {
		return "", err
	}
	answer, err := git.With("GIT_ALLOW_PROTOCOL=none").Output(ctx, args...)
	return strings.TrimSpace(answer), err
}

// Resolve returns the ID of the commit that a revision names. A full ID needs no repository.
func Resolve(ctx context.Context, revision string) (string, error) {
	// Two steps, since a revision such as ":/words" would take the suffix for more words.
	id, err := askGit(ctx, "rev-parse", "--verify", "--end-of-options", revision)
	if err == nil {
		id, err = askGit(ctx, "rev-parse", "--verify", "--end-of-options", id+"^{commit}")
	}
	switch full := strings.ToLower(revision); {
	case err == nil && history.IsID(id):
		return id, nil
	case history.IsID(full):
		return full, nil
	case err == nil:
		err = fmt.Errorf("git takes it for %q", id)
	}
	return "", fmt.Errorf("--commit %q names no commit here; run this in its repository, or give its full ID (%w)", revision, err)
}

// likeness is what an amend, a rebase or a cherry-pick may keep of a commit.
type likeness struct{ id, time, author, tree, parents, subject string }

func (a likeness) resembles(b likeness) bool {
	reworded := a.tree == b.tree && a.parents == b.parents
	return a.time == b.time && a.author == b.author && (a.subject == b.subject || reworded) && !strings.Contains(b.parents, a.id)
}

func listCommits(ctx context.Context, args ...string) (all []likeness) {
	list, _ := askGit(ctx, append([]string{"rev-list", "--format=%H%x00%at%x00%ae%x00%T%x00%P%x00%s"}, args...)...) // What came before an error still serves.
	for line := range strings.SplitSeq(list, "\n") {
		if parts := strings.SplitN(line, "\x00", 6); len(parts) == 6 {
			all = append(all, likeness{parts[0], parts[1], parts[2], parts[3], parts[4], parts[5]})
		}
	}
	return all
}

// Similar guesses at a few other versions of a commit, among those that the repository's refs and logs reach.
func Similar(ctx context.Context, commit string) (ids []string) {
	const most, patience = 8, 2 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	own := listCommits(ctx, "--no-walk", commit, "--")
	if len(own) == 0 {
		return nil
	}
	for _, other := range listCommits(ctx, "--all", "--reflog", "--max-age="+own[0].time, "^"+commit, "--") {
		if own[0].resembles(other) && len(ids) < most {
			ids = append(ids, other.id)
		}
	}
	return ids
}
