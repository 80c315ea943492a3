package e2e

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
)

// nightsCommits prints the ID of each commit that it makes. Those of the host and of a teammate only pass through its hands.
const nightsCommits = `set -e
	made() { echo made $(git rev-parse "${1:-HEAD}"); }
	commit() { git commit -q --allow-empty "$@"; made; }
	commit -m 'Fix the form'
	commit --amend -m 'Fix the login form'
	echo ready; read go
	GIT_COMMITTER_DATE='2001-01-01T00:00:00Z' commit -m 'Not by an agent' --author 'A Person <person@example.com>'
	echo more >> a.txt; git stash -q; made stash; made stash^2; git stash drop -q
	git clone -q -b team team.bundle /tmp/team; git fetch -q /tmp/team team
	git checkout -q --detach FETCH_HEAD; commit -m 'On no branch'; git checkout -q main
	git merge -q --no-edit FETCH_HEAD; made
	git cat-file commit main^{/first} > /tmp/first
	git init -q --object-format=$(git rev-parse --show-object-format) /tmp/scratch; cd /tmp/scratch
	git hash-object -t commit -w /tmp/first
	commit -m 'In a repository that is gone'`

func TestAUnitIsChargedWithItsOwnCommits(t *testing.T) {
	t.Parallel()
	for mode, c := range map[string]struct{ format, flag string }{
		"direct": {"sha256", "--guard=broker"}, "staged": {"sha1", "--staged"}, "mounts": {"sha1", "--guard=mounts"},
	} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			r.Write("a.txt", "first\n")
			r.Host(`git init -q -b main --object-format=` + c.format + `; git add a.txt; git commit -qm first
				git clone -q . ../team; git -C ../team checkout -qb team; git -C ../team commit -q --allow-empty -m teammate
				git -C ../team bundle create -q "$PWD/team.bundle" team`)
			r.Unprivileged()
			unit := r.Background(r.Command("run", "--name", "coder", c.flag, "--", "sh", "-c", nightsCommits))
			unit.Await("ready")
			if mode != "staged" {
				wantInOrder(t, r.Run("audit", "--commit", "HEAD").Want(0).Stdout, "made by unit coder", "the unit still runs")
			}
			r.Run("audit", "attest", "coder").Want(1, "still runs").Prints("")
			hosts := strings.TrimSpace(r.Host("git commit -q --allow-empty -m 'By the person'; git rev-parse HEAD"))
			_, err := io.WriteString(unit.Input, "go\n")
			rig.Must(t, err)

			var made, recorded []string
			for line := range strings.Lines(unit.Finish().Want(0).Stdout) {
				if id, ok := strings.CutPrefix(strings.TrimSpace(line), "made "); ok {
					made = append(made, id)
				}
			}
			for _, e := range r.Events(audit.GitCommitted) {
				recorded = append(recorded, e.Commits...)
			}
			if !slices.Equal(slices.Sorted(slices.Values(made)), slices.Sorted(slices.Values(recorded))) || len(made) != 8 {
				t.Errorf("made     %q\nrecorded %q", made, recorded)
			}
			if activity := r.Run("audit", "--activity").Want(0).Stdout; strings.Contains(activity, ": teammate") || strings.Contains(activity, ": By the person") {
				t.Errorf("the activity has the commits of others:\n%s", activity)
			}
			wantInOrder(t, r.Run("audit", "--commit", hosts).Want(1).Stdout, "No unit is known")

			merge := "main"
			if mode == "staged" {
				r.Run("apply", "coder").Want(0)
				merge = "refs/supervisor/" + auditedUnit(r, "coder").ID + "/heads/main"
			}
			wantInOrder(t, r.Run("audit", "--commit", merge).Want(0).Stdout, "made by unit coder", fmt.Sprint("uid ", rig.Stranger), "epoch 1", "exited (0)", "log intact")
		})
	}
}

func TestCommitsAreListedInRepositoriesThatTheUnitCreates(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Unprivileged()
	r.Shell(`set -e; export GIT_AUTHOR_NAME=A GIT_AUTHOR_EMAIL=a@example.com GIT_COMMITTER_NAME=A GIT_COMMITTER_EMAIL=a@example.com
		commit() { git commit -q --allow-empty "$@"; }
		git init -q -b main; commit -m dropped; commit --amend -m one; commit -m two
		git clone -q . lib; cd lib; commit -m three`, "--name", "coder").Want(0)
	wantInOrder(t, r.Run("audit", "coder").Want(0).Stdout, "3 commits", " one\n", " two\n", " three (on lib:refs/heads/main)")
	wantInOrder(t, r.Run("audit", "--activity").Want(0).Stdout, "on refs/heads/main: two", "on lib:refs/heads/main: three")
}

func TestAnAttestationIsCheckedOnAnotherMachine(t *testing.T) {
	t.Parallel()
	r := nightRig(t)
	r.Write("AGENTS.md", "rules\n")
	r.Shell(`echo no > AGENTS.md; echo "$TOKEN"; git commit -q --allow-empty -m "Use $TOKEN"; git tag -am v1 v1`, "--name", "coder", "--secret", "TOKEN").Want(0)
	commit := strings.TrimSpace(r.Host("git rev-parse HEAD"))
	answer := decodeAuditLines[struct {
		Commit, Unit, Level string
		StateDigest         string `json:"state_digest"`
		Policy              struct{ Digest string }
	}](t, r.Run("audit", "--commit", "v1", "--json").Want(0).Stdout)[0]
	start, exit := r.Events(audit.UnitStart)[0], r.Events(audit.UnitExit)[0]
	if answer.Commit != commit || answer.Unit != start.Unit || answer.Level != "stumble" || answer.StateDigest != exit.StateDigest || answer.Policy.Digest != start.Start.Policy.Digest {
		t.Errorf("%+v", answer)
	}
	r.Run("audit", "--commit", "nothing").Want(125, "names no commit")
	r.Host("supervisor audit attest coder > ../coder.json; supervisor audit key > ../audit.pem; git commit -q --allow-empty --amend -m Reworded")
	wantInOrder(t, r.Run("audit", "--commit", "HEAD").Want(1).Stdout, "No unit is known", "A guess", commit[:12], "coder")

	// There is no home there, no state directory and no repository.
	elsewhere := func(args string) rig.Result {
		return r.Finish(r.Program("sh", "-c", "cd ..; env -i "+rig.Binary+" audit verify --key audit.pem "+args))
	}
	wantInOrder(t, elsewhere("coder.json --commit "+commit).Want(0).Stdout, "verified", "coder", "stumble", commit)
	wantInOrder(t, elsewhere("--json - < coder.json").Want(0).Stdout, `"status":"verified"`, commit)
	wantInOrder(t, r.Run("audit", "verify", "../coder.json", "--commit", "HEAD").Want(1).Stdout, "does not name commit")
	r.Host("SUPERVISOR_STATE_DIR=$PWD/../other supervisor audit key > ../other.pem")
	wantInOrder(t, elsewhere("--key other.pem coder.json").Want(1).Stdout, "unverified", "claims key")

	// OpenSSL checks it by the words of the specification.
	var envelope struct {
		PayloadType string
		Payload     []byte
		Signatures  []struct{ Sig string }
	}
	rig.Must(t, json.Unmarshal([]byte(r.Read("../coder.json")), &envelope))
	signature, err := base64.StdEncoding.DecodeString(envelope.Signatures[0].Sig)
	rig.Must(t, err)
	r.Write("sig", string(signature))
	r.Write("signed", fmt.Sprintf("DSSEv1 28 application/vnd.in-toto+json %d %s", len(envelope.Payload), envelope.Payload))
	r.Host("openssl pkeyutl -verify -pubin -inkey ../audit.pem -rawin -in signed -sigfile sig")
	wantInOrder(t, string(envelope.Payload), `"_type":"https://in-toto.io/Statement/v1","subject":[{"digest":{"gitCommit":"`+commit+`"}}],"predicateType"`)
	if strings.Contains(string(envelope.Payload), nightSecret) {
		t.Errorf("it holds a secret: %s", envelope.Payload)
	}
}
