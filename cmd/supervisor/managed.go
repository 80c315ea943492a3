package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"text/tabwriter"

	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
)

// managedFile is what one file of the managed policy says.
type managedFile struct {
	Path   string        `json:"path"`
	Digest string        `json:"sha256"`
	Terms  []managedTerm `json:"terms"`
}

type managedTerm struct {
	Line  int    `json:"line"`
	Verb  string `json:"verb"`
	Key   string `json:"key"`
	Value string `json:"value"`
}

func describeManaged(m *policy.Managed) (files []managedFile) {
	for _, file := range m.Files() {
		described := managedFile{Path: file.Path, Digest: file.Digest(), Terms: []managedTerm{}}
		for _, term := range m.Terms() {
			if term.Origin.Source == file.Path {
				described.Terms = append(described.Terms, managedTerm{term.Origin.Line, term.Verb, term.Key, term.Value})
			}
		}
		files = append(files, described)
	}
	return files
}

func printManaged(w io.Writer, files []managedFile) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, file := range files {
		fmt.Fprintf(table, "Managed policy, from %s:\n", text.Line(file.Path))
		for _, term := range file.Terms {
			fmt.Fprintf(table, "  line %d\t%s\t%s\t%s\n", term.Line, term.Verb, text.Line(term.Key), text.Line(term.Value))
		}
	}
	return table.Flush()
}

// checkManagedFile checks a file that is meant to become part of a managed policy, wherever it lies and whoever owns it.
func checkManagedFile(path string) ([]managedFile, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	m, err := policy.ParseManaged(policy.ManagedFile{Path: path, Content: content})
	return describeManaged(m), err
}

// managedNotes says what the managed policy has against a drafted workload file.
func managedNotes(draft string) []string {
	if m, err := policy.ReadManaged(); m == nil && err == nil {
		return nil
	}
	c, err := policy.LocalCaller()
	var file *policy.File
	if err == nil {
		file, err = policy.Parse(filepath.Join(c.Dir, policy.FileName), []byte(draft))
	}
	if err == nil {
		_, err = file.Check(policy.Request{}, c)
	}
	if err != nil {
		return []string{"as drafted, it will not run: " + err.Error()}
	}
	return []string{`this machine has a managed policy, which may refuse what the file suggests; "supervisor check" shows it`}
}
