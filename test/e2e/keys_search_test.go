package e2e

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/internal/rig"
	"agent-supervisor/test/internal/githost"
)

// keySearch looks, from the host, into a running unit for some values, by their names.
type keySearch struct {
	values map[string]string
	// found has each name, with the kind of place.
	found map[string]bool
	read  int
}

func (s *keySearch) in(place string, content []byte) {
	s.read += len(content)
	for name, value := range s.values {
		if bytes.Contains(content, []byte(value)) {
			s.found[name+" in "+place] = true
		}
	}
}

// inUnit reads every process of a namespace, such as "pid:[1]", and every file but the host's programs.
func (s *keySearch) inUnit(r *rig.Rig, namespace string) (programs []string) {
	links, _ := filepath.Glob("/proc/[0-9]*/ns/pid")
	var root string
	for _, link := range links {
		process := strings.TrimSuffix(link, "/ns/pid")
		if own, _ := os.Readlink(link); own != namespace {
			continue
		}
		for _, name := range []string{"environ", "cmdline"} {
			content, _ := os.ReadFile(process + "/" + name) // A process may have ended.
			s.in("environment", content)
		}
		s.inMemory(process)
		name, _ := os.ReadFile(process + "/comm")
		if programs = append(programs, strings.TrimSpace(string(name))); len(programs) == 1 || string(name) == "init\n" {
			root = process + "/root"
		}
	}
	for _, dir := range []string{"/etc", "/home", "/opt", "/run", "/tmp", "/var", "/dev/shm", r.Workspace} {
		_ = filepath.WalkDir(root+dir, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				content, _ := os.ReadFile(path)
				s.in("files", content)
			}
			return nil
		})
	}
	return programs
}

// inMemory reads the writable pages that are in use. Runtimes reserve far more.
func (s *keySearch) inMemory(process string) {
	regions, _ := os.ReadFile(process + "/smaps")
	memory, _ := os.Open(process + "/mem")
	defer memory.Close()
	pages, _ := os.Open(process + "/pagemap")
	defer pages.Close()
	size := int64(os.Getpagesize())
	var start, end int64
	var rights string
	for line := range strings.Lines(string(regions)) {
		if strings.Contains(strings.Fields(line)[0], "-") {
			_, _ = fmt.Sscanf(line, "%x-%x %s", &start, &end, &rights)
		}
		if !strings.HasPrefix(line, "Rss:") || strings.Fields(line)[1] == "0" || !strings.HasPrefix(rights, "rw") {
			continue
		}
		entries := make([]byte, (end-start)/size*8)
		_, _ = pages.ReadAt(entries, start/size*8)
		var used []byte
		for i := int64(0); i < int64(len(entries))/8; i++ {
			if present := entries[i*8+7]&0x80 != 0; present {
				used = append(used, make([]byte, size)...)
				_, _ = memory.ReadAt(used[int64(len(used))-size:], start+i*size)
			}
		}
		s.in("memory", used)
	}
}

// pause says where the unit is, and waits until it has been searched.
const pause = "readlink /proc/self/ns/pid >pausing; mv pausing paused; while [ -e paused ]; do sleep 0.05; done"

// searchRun searches a unit at its pause, and then its output.
func searchRun(r *rig.Rig, values map[string]string, args ...string) (found, programs []string, result rig.Result) {
	s := keySearch{values: values, found: map[string]bool{}}
	run := r.Background(r.Command(args...))
	rig.Must(r.T, run.Input.Close())
	r.Eventually("the unit pauses", func() bool { _, err := os.Stat(r.Workspace + "/paused"); return err == nil })
	programs = s.inUnit(r, strings.TrimSpace(r.Read("paused")))
	rig.Must(r.T, os.Remove(r.Workspace+"/paused"))
	result = run.Finish().Want(0)
	s.in("output", []byte(result.Stdout+result.Stderr))
	r.T.Logf("read %d MiB of %q", s.read>>20, programs)
	return slices.Sorted(maps.Keys(s.found)), programs, result
}

func TestAnAgentPushesAndCallsAndNeverHoldsAKey(t *testing.T) {
	t.Parallel()
	const fileKey, commandKey = "fk-made-up-Lw5Xc3Zr7Tn4Vb9Hq2", "ck-made-up-Vb9Hq2Lw5Xc3Zr7Tn4"
	claude := realClaude()
	model := newScriptedModel(t, claude.shell(`git switch -qc fix && echo hello >greeting.txt && git commit -qam 'Mend the greeting' && git push -q web fix:copy &&
		replies=$(curl -sS -H "Authorization: Bearer $TOKEN" https://api.corp.test/v1/echo; curl -sS -u "me:$FILED" https://file.test/v1/echo
			curl -sS -H "Authorization: Bearer $RUN" https://command.test/v1/echo) && git push -u origin fix && echo "$replies"`))
	r := rig.New(t)
	web := r.NewWeb()
	web.Mux.Handle("api.anthropic.com/", &vendor{model: model})
	newTicketServer(web)
	web.Mux.Handle("file.test/", &ticketServer{key: fileKey})
	web.Mux.Handle("command.test/", &ticketServer{key: commandKey})
	server := newGitServer(r, web, githost.SSH)
	installed(r, claude, `{}
    credentials:
      api: {hosts: [api.corp.test], from: {env: REAL}, env: TOKEN, allow: ["GET /v1/**"]}
      filed: {hosts: [file.test], from: {file: ~/filed}, env: FILED, allow: ["GET /v1/**"]}
      run: {hosts: [command.test], from: {command: [cat, ~/printed]}, env: RUN, allow: ["GET /v1/**"]}`)
	writeInHome(r, "filed", fileKey)
	writeInHome(r, "printed", commandKey)
	writeInHome(r, ".claude/settings.json", `{"permissions": {"allow": ["Bash"]}}`)
	r.Env = append(r.Env, claude.env[0], "REAL="+apiKey)
	r.Host(`git push -q; git remote add web ` + githost.HTTPS + `team/app.git
		g="git config --global"; $g user.name Test; $g user.email test@example.com; $g gpg.format ssh; $g user.signingKey ~/.ssh/id_ed25519
		printf '#!/bin/sh\n[ $1 = web ] || { %s; }\n' '` + pause + `' >.git/hooks/pre-push; chmod +x .git/hooks/pre-push`)
	values := map[string]string{
		"the model's key": agentKey, "the variable": apiKey, "the file": fileKey, "the command's": commandKey, "the password": githost.Password,
		"the SSH key": strings.Split(r.Host("cat ~/.ssh/id_ed25519"), "\n")[4], "the file as Basic": base64.StdEncoding.EncodeToString([]byte("me:" + fileKey)),
	}

	found, programs, result := searchRun(r, values, slices.Concat([]string{"run", "claude-code", "--remote", "push", "--sign", "--"}, claude.command)...)
	if len(found) > 0 {
		t.Errorf("the unit had %q", found)
	}
	wantInOrder(t, strings.Join(slices.Sorted(slices.Values(programs)), " "), "claude", "git", "git-remote")
	result.Want(0, "pushed fix to origin", "pushed copy to web")
	hears(t, model, 1, "Bearer [REDACTED:TOKEN]", "[REDACTED:FILED]", "Bearer [REDACTED:RUN]")
	wantInOrder(t, server.Do("git -C team/app.git cat-file commit fix"), "BEGIN SSH SIGNATURE", "Mend the greeting")
	wantNotStored(t, r, slices.Collect(maps.Values(values))...)
	wantInOrder(t, r.Run("audit").Want(0).Stdout, "clean", "pushed    copy to web, fix to origin")
	wantInOrder(t, r.Run("audit", "--activity").Want(0).Stdout, "sign ", "to refs/heads/copy at web", "GET command.test/v1/echo: 200", "to refs/heads/fix at origin")

	// The control is the old way, in which the unit is handed the keys.
	r.Write("../old.yaml", "{version: 1, workloads: {old: {secrets: [{env: REAL}], mounts: [{source: ~/.ssh/id_ed25519, target: /opt/key}]}}}")
	found, _, _ = searchRun(r, values, "run", "-f", "../old.yaml", "--workspace", ".", "--", "sh", "-c", "key=$(cat /opt/key); "+pause)
	if want := []string{"the SSH key in files", "the SSH key in memory", "the variable in environment", "the variable in memory"}; !slices.Equal(found, want) {
		t.Errorf("the control found %q, want %q", found, want)
	}
}
