package policy

import (
	"strconv"
	"strings"
	"time"
)

// Request selects a workload and overrides parts of it, as the flags of
// "supervisor run" do. Relative paths are from the current directory.
type Request struct {
	File         string   // the workload file; empty looks for supervisor.yaml
	Workload     string   // a workload of that file, or a preset
	Command      []string // replaces the workload's command
	Workspace    string
	Image        string
	Staged       bool
	Protect      []string
	Hide         []string
	Mounts       []string // SRC[:DST][:rw]
	Env          []string // K=V, or K for the caller's value
	Secrets      []string // names of the caller's variables
	CanaryEnv    []string
	CanaryFiles  []string
	AllowHosts   []string // HOST[:PORT]
	Publish      []uint16
	Ports        []string // more to publish: [HOST_PORT:]UNIT_PORT
	Timeout      time.Duration
	Guard        string // "broker", "writes" or "mounts"
	Ask          bool
	Cache        bool
	NoUndo       bool
	UndoSize     string // such as "20GiB"
	Devices      []string
	RulesFrom    []string // "claude-code", "codex" or "srt"
	Remote       string   // "fetch" or "push"
	PushBranches []string // patterns
	Sign         bool
	Credentials  []string // names: ready-made, or defined in the workload file
}

const (
	allowFlag  = "--allow-host"
	askFlag    = "--ask"
	remoteFlag = "--remote"
)

// flagReader keeps the first fault among the flags.
type flagReader struct{ err error }

func readFlag[T any](r *flagReader, flag, text string) setting[T] {
	s := setting[T]{at: Origin{Source: flag}}
	if err := parseValue(&s.value, text); err != nil && r.err == nil {
		r.err = s.at.errorf("%w", err)
	}
	return s
}

func readFlags[T any](r *flagReader, flag string, texts []string) []setting[T] {
	var settings []setting[T]
	for _, text := range texts {
		settings = append(settings, readFlag[T](r, flag, text))
	}
	return settings
}

func (r *flagReader) paths(flag string, texts []string) []setting[string] {
	var paths []setting[string]
	for _, text := range texts {
		if text == "" && r.err == nil {
			r.err = Origin{Source: flag}.errorf("give a path")
		}
		paths = append(paths, textFlag(flag, text))
	}
	return paths
}

func textFlag(flag, text string) setting[string] {
	if text == "" {
		return setting[string]{}
	}
	return setting[string]{text, Origin{Source: flag}}
}

// spec is the request as one more layer over the workload.
func (r Request) spec() (workloadSpec, error) {
	var flags flagReader
	s := workloadSpec{
		Image:     textFlag("--image", r.Image),
		Workspace: textFlag("--workspace", r.Workspace),
		Protect:   readFlags[pattern](&flags, "--protect", r.Protect),
		Hide:      readFlags[pattern](&flags, "--hide", r.Hide),
		RulesFrom: readFlags[agentName](&flags, "--rules-from", r.RulesFrom),
		Devices:   flags.paths("--device", r.Devices),
		Env:       map[envName]envValue{},
		Network:   networkSpec{Allow: readFlags[hostPort](&flags, allowFlag, r.AllowHosts)},
	}
	for _, word := range readFlags[literal](&flags, "the command", r.Command) {
		s.Command.value, s.Command.at = append(s.Command.value, word.value), word.at
	}
	if r.Staged {
		s.Mode = readFlag[Mode](&flags, "--staged", string(Staged))
	}
	if r.Guard != "" {
		s.Guard = readFlag[Guard](&flags, "--guard", r.Guard)
	}
	if r.Ask {
		s.Network.Ask = setting[bool]{true, Origin{Source: askFlag}}
	}
	if r.Remote != "" {
		s.Git.Remote = readFlag[Remote](&flags, remoteFlag, r.Remote)
	}
	s.Git.Branches = readFlags[branchPattern](&flags, branchFlag, r.PushBranches)
	if r.Sign {
		s.Git.Sign = setting[bool]{true, Origin{Source: "--sign"}}
	}
	if r.Cache {
		s.Cache = setting[bool]{true, Origin{Source: "--cache"}}
	}
	if r.NoUndo {
		s.Undo.Disabled = setting[bool]{true, Origin{Source: "--no-undo"}}
	}
	if r.UndoSize != "" {
		s.Undo.Size = readFlag[byteSize](&flags, "--undo-size", r.UndoSize)
	}
	if r.Timeout != 0 {
		s.Limits.Timeout = readFlag[duration](&flags, "--timeout", r.Timeout.String())
	}
	for _, variable := range r.Env {
		name, value, given := strings.Cut(variable, "=")
		s.Env[readFlag[envName](&flags, "--env", name).value] = envValue{readFlag[literal](&flags, "--env", value), !given}
	}
	for _, name := range readFlags[envName](&flags, "--secret", r.Secrets) {
		s.Secrets = append(s.Secrets, secretSpec{Env: name})
	}
	for _, name := range readFlags[envName](&flags, "--canary-env", r.CanaryEnv) {
		s.Canaries = append(s.Canaries, canarySpec{Env: name})
	}
	for _, path := range flags.paths("--canary-file", r.CanaryFiles) {
		s.Canaries = append(s.Canaries, canarySpec{File: path})
	}
	for _, number := range r.Publish {
		s.Network.Publish = append(s.Network.Publish, readFlag[portPair](&flags, publishFlag, strconv.Itoa(int(number))))
	}
	s.Network.Publish = append(s.Network.Publish, readFlags[portPair](&flags, publishFlag, r.Ports)...)
	for _, text := range r.Mounts {
		mount, err := mountFlag(text)
		if err != nil {
			return s, err
		}
		s.Mounts = append(s.Mounts, mount)
	}
	return s, flags.err
}

func (r Request) credentials() ([]shortName, error) {
	var flags flagReader
	names := values(readFlags[shortName](&flags, credentialFlag, r.Credentials))
	return names, flags.err
}

func mountFlag(text string) (mountSpec, error) {
	at := Origin{Source: "--mount"}
	var m mountSpec
	parts := strings.Split(text, ":")
	if last := parts[len(parts)-1]; len(parts) > 1 && (last == "rw" || last == "ro") {
		m.Writable, parts = setting[bool]{last == "rw", at}, parts[:len(parts)-1]
	}
	if len(parts) > 2 || parts[0] == "" {
		return m, at.errorf("%q is not SRC[:DST][:rw]; a path with a colon goes in a workload file", text)
	}
	m.Source = textFlag(at.Source, parts[0])
	if len(parts) == 2 {
		m.Target = textFlag(at.Source, parts[1])
	}
	return m, nil
}
