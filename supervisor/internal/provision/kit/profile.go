package kit

import (
	"bytes"
	"io/fs"
	"regexp"
)

// Profile is what a unit on another machine gets of the user's. It was vetted where it
// was taken, but whoever sends one may have written anything in it.
type Profile struct {
	V       int          `json:"v"`
	Secrets []Secret     `json:"secrets,omitempty"`
	Agent   AgentProfile `json:"agent,omitzero"`
	Tools   ToolProfile  `json:"tools,omitzero"`
}

// Secret is a value to redact. The unit is not given it.
type Secret struct {
	Name  string `json:"name"`
	Value []byte `json:"value"`
}

// AgentProfile is the user's set-up of a preset's agent.
type AgentProfile struct {
	// Home and Dir are where the user has their home and the agent's directory, since settings name them so.
	Home string `json:"home"`
	Dir  string `json:"dir"`
	// Settings are by the agent's names for them, and Files by their paths in the unit.
	Settings map[string][]byte `json:"settings,omitempty"`
	Files    map[string]File   `json:"files,omitempty"`
	Env      map[string]string `json:"env,omitempty"`
	// Programs and Scripts are those of guard hooks that the unit must find by itself.
	Programs []string `json:"programs,omitempty"`
	Scripts  []string `json:"scripts,omitempty"`
}

// File is a directory, a link, or else content.
type File struct {
	Mode    fs.FileMode `json:"mode,omitempty"`
	Link    string      `json:"link,omitempty"`
	Content []byte      `json:"content,omitempty"`
}

// ToolProfile is the user's settings for package managers and other tools.
type ToolProfile struct {
	// Files are by their paths in the unit.
	Files map[string][]byte `json:"files,omitempty"`
	Env   map[string]string `json:"env,omitempty"`
}

// Move is the change of the workspace's path between here and where a profile goes.
type Move struct {
	here  *regexp.Regexp
	there string
}

// MoveTo takes the workspace's path on the other machine.
func (s Site) MoveTo(there string) *Move {
	names := regexp.QuoteMeta(s.Policy.Workspace)
	if link := s.Policy.WorkspaceLink; link != "" {
		names += "|" + regexp.QuoteMeta(link)
	}
	// The longer names of other directories stay as they are.
	return &Move{regexp.MustCompile(`(^|[\s"'(\[=:,|/])(?:` + names + `)($|[^\w.-])`), there}
}

// Content respells the workspace's paths in a file, if that is text.
func (m *Move) Content(content []byte) []byte {
	if bytes.IndexByte(content, 0) >= 0 {
		return content
	}
	return m.here.ReplaceAll(content, []byte("${1}"+m.there+"${2}"))
}

// Text does the same for a string.
func (m *Move) Text(text string) string { return string(m.Content([]byte(text))) }
