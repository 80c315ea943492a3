package preset

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
)

const (
	choicesVersion = 1
	choicesName    = "choices.json"
	// maxChoiceSize and maxChoices bound what a unit can have kept.
	maxChoiceSize = 64 << 10
	maxChoices    = 1024
	maxLost       = 8
)

// choice is a harmless setting that was made in a unit, such as the model.
type choice struct {
	File string   `json:"file"`
	Key  []string `json:"key"`
	// Value is null for a setting that was taken back. Of a list, it holds what was added to the user's own.
	Value any `json:"value"`
	// Over is what the user's own settings said at the time. Once they say something else, that wins.
	Over any `json:"over,omitempty"`
}

// choices is the stored form.
type choices struct {
	V       int      `json:"v"`
	Choices []choice `json:"choices"`
	// Lost names the settings that the last unit made and that were not kept.
	Lost []string `json:"lost,omitempty"`
}

func (c choice) apply(f agents.SettingsFile, own, settings table) {
	if c.File != f.Name || len(c.Key) == 0 {
		return
	}
	mine := get(own, c.Key...)
	if added, isList := c.Value.([]any); isList {
		list, _ := mine.([]any)
		set(settings, c.Key, append(slices.Clone(list), without(added, list)...))
	} else if same(mine, c.Over) {
		set(settings, c.Key, c.Value)
	}
}

// readChoices returns those of all units and of this workspace's.
func (p *planner) readChoices() []choice {
	var all []choice
	for _, local := range []bool{false, true} {
		stored, err := p.loadChoices(local)
		if err != nil {
			p.notef("the choices that earlier units made are not used: %v", err)
		}
		if len(stored.Lost) > 0 {
			p.notef("the last unit changed %s, and that ended with it; change such settings on the host", strings.Join(stored.Lost, ", "))
		}
		all = append(all, stored.Choices...)
	}
	return all
}

func (p *planner) choicesPath(local bool) string {
	if local {
		return p.keptHere(choicesName)
	}
	return p.kept(choicesName)
}

// loadChoices falls back on the settings files that version 0.1 kept whole.
func (p *planner) loadChoices(local bool) (choices, error) {
	stored, path := choices{V: choicesVersion}, p.choicesPath(local)
	content, err := readFile(path)
	if absent(err) {
		for _, f := range p.agent.Settings {
			stored.Choices = append(stored.Choices, p.changes(f, local, p.writtenSettings(p.old(), f.Name), nil)...)
		}
		return stored, nil
	} else if err != nil {
		return choices{}, err
	}
	decoder := json.NewDecoder(bytes.NewReader(content))
	decoder.UseNumber()
	if err := decoder.Decode(&stored); err != nil {
		return choices{}, fmt.Errorf("%s is damaged: %w", path, err)
	}
	if err := state.CheckVersion(path, stored.V, choicesVersion); err != nil {
		return choices{}, err
	}
	return stored, nil
}

// writtenSettings reads a file that a unit wrote. It is nil if nothing can be made of it.
func (p *planner) writtenSettings(dir, name string) table {
	content, err := readWritten(dir, name)
	if err != nil {
		return nil
	}
	settings, err := parseTable(name, content)
	if err != nil {
		return nil
	}
	return settings
}

// changes lists the harmless settings that differ from what the unit was given.
func (p *planner) changes(f agents.SettingsFile, local bool, after, given table) []choice {
	keys := f.Shared
	if local {
		keys = f.Local
	}
	var found []choice
	for _, key := range append(find(after, keys), find(given, keys)...) {
		c := choice{File: f.Name, Key: key, Value: get(after, key...), Over: get(p.own[f.Name], key...)}
		list, isList := c.Value.([]any)
		if isList {
			own, _ := c.Over.([]any)
			c.Value, c.Over = without(list, own), nil
		}
		// A unit may add an approval, but not undo the user's approval of a guard hook, or their distrust of a folder.
		overrules := local && c.Over != nil && c.Over != false
		elsewhere := key[0] == "projects" && !p.concerns(key[1])
		if after != nil && !same(get(after, key...), get(given, key...)) && isPlain(c.Value) && !overrules && !elsewhere {
			found = append(found, c)
		}
	}
	return found
}

// isPlain says whether a value is small, and holds no settings of its own.
func isPlain(value any) bool {
	encoded, err := json.Marshal(value)
	list, isList := value.([]any)
	_, isTable := value.(table)
	return err == nil && len(encoded) <= maxChoiceSize && !isTable && (!isList || len(texts(list)) == len(list))
}

func (p *planner) keepChoices() error {
	var shared, local []choice
	var lost []string
	for _, f := range p.agent.Settings {
		given, ok := p.given[f.Name]
		if !ok || f.Shared == nil && f.Local == nil {
			continue
		}
		_, unit := p.place(f.Name)
		after := p.writtenSettings(p.scratch("/"), unit[1:])
		if f.Unsaved != nil && after != nil {
			addUnsaved(f, filepath.Dir(p.scratch(unit)), after)
		}
		shared = append(shared, p.changes(f, false, after, given)...)
		local = append(local, p.changes(f, true, after, given)...)
		lost = append(lost, lostSettings(f, after, given)...)
	}
	return p.saveChoices(shared, local, lost[:min(len(lost), maxLost)])
}

func addUnsaved(f agents.SettingsFile, dir string, settings table) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return
	}
	defer root.Close()
	for _, unsaved := range f.Unsaved(root.FS()) {
		merge(settings, unsaved)
	}
}

// lostSettings names what a unit changed besides the harmless choices.
func lostSettings(f agents.SettingsFile, after, given table) []string {
	rest := func(t table) table {
		copied := table{}
		merge(copied, t)
		for _, key := range find(copied, slices.Concat(f.Shared, f.Local)) {
			set(copied, key, nil)
		}
		if f.Only != nil {
			copied = pick(copied, f.Only)
		}
		return prune(copied)
	}
	changed, before := rest(after), rest(given)
	var names []string
	for _, name := range slices.Sorted(maps.Keys(changed)) {
		if !same(changed[name], before[name]) {
			names = append(names, fmt.Sprintf("%.40q in %s", name, f.Name))
		}
	}
	return names
}

// saveChoices adds to the stored ones. Other units may be doing the same.
func (p *planner) saveChoices(shared, local []choice, lost []string) error {
	lock, err := safefs.Lock(p.kept(), safefs.Exclusive)
	if err != nil {
		return err
	}
	defer lock.Close()
	for isLocal, made := range map[bool][]choice{false: shared, true: local} {
		stored, err := p.loadChoices(isLocal)
		if err != nil {
			continue // The plan has said so, and the file is left as it is.
		}
		for _, c := range made {
			stored.Choices = slices.DeleteFunc(stored.Choices, func(old choice) bool { return old.File == c.File && slices.Equal(old.Key, c.Key) })
			if c.Value != nil || c.Over != nil {
				stored.Choices = append(stored.Choices, c)
			}
		}
		stored.Choices = stored.Choices[max(len(stored.Choices)-maxChoices, 0):]
		if isLocal {
			stored.Lost = lost
		}
		content, err := json.Marshal(stored)
		if err == nil {
			err = replace(p.choicesPath(isLocal), append(content, '\n'))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
