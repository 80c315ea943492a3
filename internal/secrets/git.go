package secrets

import (
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/credential"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/index"
	"agent-supervisor/internal/safefs"
)

func isGitConfig(path string) bool {
	return slices.ContainsFunc([]string{"/.gitconfig", "/.gitmodules", "/git/config"}, func(end string) bool { return strings.HasSuffix(path, end) })
}

// inGitConfig also looks at includes whose condition does not hold, since their files can be read all the same.
func inGitConfig(config gitdir.Config) (found []credential.Found) {
	for _, line := range config {
		found = append(found, inGitConfig(line.Included)...)
		_, sub, name := line.Parts()
		var here []credential.Found
		if header, value, _ := strings.Cut(line.Value, ":"); name == "extraheader" {
			here = credential.InPair(header, strings.TrimSpace(value))
		} else if !strings.HasSuffix(name, "key") || name == "apikey" {
			// A branch's name or a commit may look random, but only a token has a telling name.
			here = slices.DeleteFunc(credential.InPair(name, line.Value), func(c credential.Found) bool {
				return c.Certainty < credential.Strong && !credential.InGitSetting(name, line.Value)
			})
		}
		// A helper may be a script with the password in it, and a subsection a URL.
		for _, c := range slices.Concat(here, credential.Scan("", line.Value), credential.Scan("", strings.TrimPrefix(sub, "."))) {
			if c.Name = line.Name(); c.Certainty >= credential.Likely {
				found = append(found, c)
			}
		}
	}
	return found
}

// workTree is a repository's, with some of its files by their names in it.
type workTree struct {
	repo  gitdir.Repo
	files map[string]*file
}

// byWorkTree sorts files by the nearest work tree above each, and leaves out those that are in none.
func byWorkTree(files []*file) map[string]*workTree {
	trees, tops := map[string]*workTree{}, map[string]string{"/": ""}
	var topOf func(dir string) string
	topOf = func(dir string) string {
		top, known := tops[dir]
		if known {
			return top
		}
		if repo, err := gitdir.Find(dir); err == nil {
			top, trees[dir] = dir, &workTree{repo, map[string]*file{}}
		} else {
			top = topOf(filepath.Dir(dir))
		}
		tops[dir] = top
		return top
	}
	for _, f := range files {
		if top := topOf(filepath.Dir(f.path)); top != "" {
			name, _ := safefs.Rel(top, f.path)
			trees[top].files[name] = f
		}
	}
	return trees
}

// noteTracked looks the files up in the index.
func (t *workTree) noteTracked() {
	idSize := t.repo.IDSize()
	shared, _ := filepath.Glob(t.repo.Dir + "/sharedindex.*") // These hold most of a split index.
	for _, path := range append(shared, t.repo.Dir+"/index") {
		data, _ := safefs.ReadFile(path, gitdir.MaxIndex) // A new repository has none.
		for entry, err := range gitdir.IndexEntries(data, idSize) {
			if f := t.files[string(entry.Name)]; err == nil && f != nil {
				f.tracked = string(entry.ID)
			}
		}
	}
}

// withoutFixtures drops the files that exist to be shown: a project's tracked test data, and that of what it has downloaded or built.
func withoutFixtures(files []*file, workspace string) []*file {
	const maxOwnDepth = 3
	fixtures := map[*file]bool{}
	candidates := slices.DeleteFunc(slices.Clone(files), func(f *file) bool { return f.role != named })
	for _, tree := range byWorkTree(candidates) {
		tree.noteTracked()
		for name, f := range tree.files {
			fixtures[f] = f.tracked != "" && isTestData(name)
		}
	}
	for _, f := range candidates {
		if name, ok := safefs.Rel(workspace, f.path); ok && strings.Count(name, "/") > maxOwnDepth && !credential.IsDotenv(filepath.Base(name)) {
			fixtures[f] = fixtures[f] || isTestData(filepath.Dir(name))
		}
	}
	return slices.DeleteFunc(files, func(f *file) bool { return fixtures[f] })
}

func isTestData(path string) bool {
	for word := range strings.FieldsFuncSeq(strings.ToLower(path), func(r rune) bool { return strings.ContainsRune("/._-", r) }) {
		switch strings.TrimSuffix(word, "s") {
		case "test", "testing", "testdata", "fixture", "spec", "e2e", "mock", "example", "sample", "demo", "doc":
			return true
		}
	}
	return false
}

// isTrackedAs says whether the index has this content for the file.
func (f *file) isTrackedAs(content []byte) bool {
	return f.tracked != "" && index.IsBlob([]byte(f.tracked), content)
}

func isCommitted(path string, content []byte) bool {
	f := &file{path: path}
	for _, tree := range byWorkTree([]*file{f}) {
		tree.noteTracked()
	}
	return f.isTrackedAs(content)
}
