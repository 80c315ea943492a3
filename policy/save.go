package policy

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"

	"agent-supervisor/internal/safefs"
)

// Saved says where an allowance was written.
type Saved struct {
	Path string
	// Trusted is false if the file needed trust before, and so still does.
	Trusted bool
}

// String tells the user what was done, and what is left to do.
func (s Saved) String() string {
	if s.Trusted {
		return "saved to " + s.Path
	}
	return "saved to " + s.Path + ", which was not trusted before; read it, and then run \"supervisor trust\""
}

// Save adds the allowance to the unit's workload, and changes no other byte of
// the file. If there is no file, it writes one in the workspace. After an error
// the file is as it was.
func (a *Allowance) Save(c Caller) (Saved, error) {
	p := a.policy
	dir := p.Workspace
	if p.File != "" {
		dir = filepath.Dir(p.File)
	}
	// Of two saves at once, neither must be lost.
	lock, err := safefs.Lock(dir, safefs.Exclusive)
	if err != nil {
		return Saved{}, err
	}
	defer lock.Close()
	file, needsTrust, err := a.draft(c)
	if err == nil && !needsTrust {
		err = file.Trust(c)
	}
	if err != nil {
		return Saved{}, err
	}
	target := file.Path
	if resolved, err := filepath.EvalSymlinks(target); err == nil {
		target = resolved
	}
	if err := safefs.Save(target, file.Content); err != nil {
		return Saved{}, fmt.Errorf("cannot save to the workload file: %w", err)
	}
	return Saved{Path: file.Path, Trusted: !needsTrust}, nil
}

// CheckSave returns the error that Save would, short of one in writing. It changes nothing.
func (a *Allowance) CheckSave(c Caller) error {
	_, _, err := a.draft(c)
	return err
}

// draft returns the file as it would be saved, and whether it needs trust as it is now.
func (a *Allowance) draft(c Caller) (file *File, needsTrust bool, err error) {
	old, err := a.policy.currentFile()
	if err != nil {
		return nil, false, err
	}
	if needsTrust, err = old.NeedsTrust(c); err != nil {
		return nil, false, err
	}
	file, err = a.addTo(old, c)
	return file, needsTrust, err
}

// currentFile reads the workload file again, as a later run would find it, or drafts a first one.
func (p *Policy) currentFile() (*File, error) {
	if p.File != "" {
		return readFile(nil, p.File, true)
	}
	if file, err := Open("", p.Workspace); file != nil || err != nil {
		return file, err
	}
	// With a default, a bare command does not come to run as the preset.
	draft := "version: " + fileVersion + "\nworkloads:\n  " + defaultWorkload + ": {}\n"
	if p.Preset != "" {
		draft += "  " + p.Preset + ":\n    extends: " + p.Preset + "\n"
	}
	return Parse(filepath.Join(p.Workspace, FileName), []byte(draft))
}

func (a *Allowance) addTo(old *File, c Caller) (*File, error) {
	name := cmp.Or(a.policy.Name, defaultWorkload)
	if !old.has(name) {
		// A new workload would shed the protections that the unit now takes from the others.
		return nil, fmt.Errorf("%s has no workload %q to save to; add one, and run the unit as that", old.Path, name)
	}
	if err := a.checkSavedPaths(old, name, c); err != nil {
		return nil, err
	}
	content := string(old.Content)
	for _, add := range a.additions {
		add.keys = append([]string{"workloads", name}, add.keys...)
		var err error
		if content, err = add.apply(old.Path, content); err != nil {
			return nil, err
		}
	}
	file, err := Parse(old.Path, []byte(content))
	if err != nil {
		return nil, err
	}
	p, err := file.Check(Request{Workload: name, Workspace: a.policy.Workspace}, c)
	if err != nil {
		return nil, err
	}
	for _, host := range a.Hosts {
		if !slices.ContainsFunc(p.Network.Allow, func(h Host) bool { return h.Name == host.Name && h.Port == host.Port }) {
			return nil, fmt.Errorf("%s would not reach %s even if it were saved; change its network.mode or network.disallow in %s", name, host.Name, old.Path)
		}
	}
	return file, nil
}
