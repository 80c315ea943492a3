package agents

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

const (
	// maxSeedSize bounds what is copied for one entry at every start.
	maxSeedSize = 16 << 20
	// entryCost makes many small files, and circles of links, reach the bound too.
	entryCost = 4 << 10
)

// seeder copies the caller's own hooks and instructions.
type seeder struct{ room int64 }

func (s *seeder) copy(from, to string, info fs.FileInfo) error {
	if s.room -= max(info.Size(), entryCost); s.room < 0 {
		return fmt.Errorf("it is larger than %d MiB; give it a mount in a workload file", maxSeedSize>>20)
	}
	switch {
	case info.IsDir():
		return s.copyDir(from, to)
	case info.Mode().IsRegular():
		content, err := os.ReadFile(from)
		if err != nil {
			return err
		}
		return os.WriteFile(to, content, info.Mode().Perm()|0o600)
	case info.Mode().Type() == fs.ModeSymlink:
		return s.copyLink(from, to)
	}
	return nil
}

func (s *seeder) copyDir(from, to string) error {
	entries, err := os.ReadDir(from)
	if err != nil {
		return err
	}
	if err := os.Mkdir(to, 0o700); err != nil {
		return err
	}
	for _, entry := range entries {
		if entry.Name() == ".git" { // a skill's remote may hold a token
			continue
		}
		info, err := entry.Info()
		if err == nil {
			err = s.copy(filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name()), info)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// copyLink follows a link to a skill or to Markdown, as installers make them.
// Any other stays a link, so that one in a downloaded skill fetches no secret.
func (s *seeder) copyLink(from, to string) error {
	if target, err := filepath.EvalSymlinks(from); err == nil {
		_, noSkill := os.Lstat(filepath.Join(target, "SKILL.md"))
		if info, err := os.Stat(target); err == nil && (noSkill == nil || filepath.Ext(target) == ".md") {
			return s.copy(target, to, info)
		}
	}
	target, err := os.Readlink(from)
	if err != nil {
		return err
	}
	return os.Symlink(target, to)
}
