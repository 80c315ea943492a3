package policy

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
)

func (d *desk) save(p *Policy, change Change) (Saved, error) {
	a, err := p.Allow(change, d.Caller)
	if err != nil {
		return Saved{}, err
	}
	return a.Save(d.Caller)
}

func (d *desk) read(name string) string {
	content, err := os.ReadFile(d.Dir + "/" + name)
	must(d.t, err)
	return string(content)
}

func TestAChangeIsCheckedAsAtTheStart(t *testing.T) {
	d := newDesk(t)
	must(t, os.Symlink(d.Home, d.Dir+"/planted"))
	p := d.load(Request{})
	change := Change{Hosts: []string{"@go", "*.com"}, Mounts: []string{"../home/cache:rw"}, Publish: []uint16{80}}
	a, err := p.Allow(change, d.Caller)
	must(t, err)
	start := d.load(Request{AllowHosts: change.Hosts, Mounts: change.Mounts, Publish: change.Publish})
	same(t, []any{a.Hosts, a.Mounts, a.Publish, a.Warnings}, []any{start.Network.Allow, start.Mounts, start.Network.Publish, start.Warnings})
	same(t, p, d.load(Request{}))
	for words, change := range map[string]Change{
		"is not a host": {Hosts: []string{"[::1"}}, "leads out of": {Mounts: []string{"planted/cache"}},
		"use --device": {Mounts: []string{"/dev/null"}}, "a port is": {Publish: []uint16{0}},
	} {
		_, err := p.Allow(change, d.Caller)
		refused(t, err, words)
	}
}

func TestSavingChangesNoOtherByte(t *testing.T) {
	const top = "# mine\nversion: 1\nworkloads:\n"
	// What lies between « and » is what the save adds.
	for _, marked := range []string{
		top + "  a:\n    hide: [x] # why\n«    network: {allow: [\"new.example\"]}\n»\n  # next\n  b: {}\n",
		top + "  a: {«network: {allow: [\"new.example\"]}»}\n",
		top + "  a:« {network: {allow: [\"new.example\"]}}» # empty\n  b:\n",
		top + "  a:\n    network:\n      allow:\n      - old.example # why\n«      - \"new.example\"\n»      publish: [1]\n",
		top + "  a:\n    command:\n      - |\n        one\n        two\n«    network: {allow: [\"new.example\"]}\n»",
		top + "  b: {hide: [']']}\n  a: {hide: [']'], network: {allow: [old.example«, \"new.example\"»]}} # ]\n",
		top + "  a:\n    network:\n      allow: [\n        old.example, # why\n      «\"new.example\"»]\n",
		top + "  a:\n    network:\n      allow: [new.example]\n",
		top + "  b: &b {hide: [x]}\n  a:\n    <<: *b\n«    network: {allow: [\"new.example\"]}\n»",
		"\uFEFFversion: 1\r\nworkloads:\r\n  a:\r\n    hide: [x]«\r\n    network: {allow: [\"new.example\"]}\r\n»",
		"{\n\t\"version\": 1,\n\t\"workloads\": {\n\t\t\"a\": {\n\t\t\t\"hide\": [\"x\"]«, \"network\": {\"allow\": [\"new.example\"]}»\n\t\t}\n\t}\n}\n",
	} {
		before, rest, _ := strings.Cut(marked, "«")
		added, after, _ := strings.Cut(rest, "»")
		d := newDesk(t)
		_, err := d.save(d.load(Request{File: d.write(FileName, before+after), Workload: "a"}), Change{Hosts: []string{"new.example"}})
		must(t, err)
		same(t, d.read(FileName), before+added+after)
	}
}

func TestARefusedSaveChangesNothing(t *testing.T) {
	for words, workloads := range map[string]string{
		"by hand":               "{a: &a {hide: [x]}, b: *a}",
		"would not reach":       "{a: {network: {mode: none}}}",
		`no workload "default"`: "{b: {hide: [x]}, c: {}}",
	} {
		d, content := newDesk(t), "version: 1\nworkloads: "+workloads
		d.write(FileName, content)
		var r Request
		if strings.HasPrefix(workloads, "{a") {
			r.Workload = "a"
		}
		a, err := d.load(r).Allow(Change{Hosts: []string{"new.example"}}, d.Caller)
		must(t, err)
		refused(t, a.CheckSave(d.Caller), words)
		_, err = a.Save(d.Caller)
		refused(t, err, words)
		same(t, d.read(FileName), content)
	}
}

func TestSavingRenewsOnlyTrustThatWasThere(t *testing.T) {
	d := newDesk(t)
	p := d.load(Request{Workload: "aider"})
	var saves sync.WaitGroup
	for i := range 8 {
		saves.Go(func() {
			saved, err := d.save(p, Change{Hosts: []string{fmt.Sprintf("h%d.example", i)}, Mounts: []string{"../home/cache:/c:rw"}, Publish: []uint16{80}})
			same(t, []any{saved, err}, []any{Saved{d.Dir + "/" + FileName, true}, nil})
		})
	}
	saves.Wait()
	next := d.load(Request{Workload: "aider"})
	same(t, []any{next.Preset, len(next.Network.Allow) - len(p.Network.Allow), next.Network.Publish}, []any{"aider", 8, []uint16{80}})
	same(t, next.Mounts, []Mount{{d.Home + "/cache", "/c", true, next.Mounts[0].Origin}})
	same(t, d.load(Request{}).Network.Mode, NoNetwork)

	d.write(FileName, d.read(FileName)+"  pulled: {network: {mode: host}}\n")
	saved, err := d.save(next, Change{Publish: []uint16{81}})
	must(t, err)
	same(t, saved.Trusted, false)
	d.refuses(Request{Workload: "aider"}, "needs your trust")
}

func TestTrustCarriesOverToAWorktree(t *testing.T) {
	d := newDesk(t)
	main := d.Dir
	d.write("cache/x", "")
	d.workloads("a: {network: {mode: host}}", "b: {mounts: [{source: ../cache}]}")
	git := exec.Command("sh", "-ec", `git init -q; git add -A; git -c user.name=t -c user.email=t@example.com commit -qm first
		git worktree add -q ../linked; git worktree add -q trees/inner; ln -s "$HOME/cache" trees/cache
		git clone -q . ../clone; cp -r ../linked ../forged`)
	git.Dir, git.Env = main, []string{"HOME=" + d.Home, "PATH=" + os.Getenv("PATH")}
	must(t, git.Run())
	file, err := Open("", main)
	must(t, err)
	must(t, file.Trust(d.Caller))

	a := Request{Workload: "a"}
	for _, other := range []string{"clone", "forged"} {
		d.Dir = main + "/../" + other
		d.refuses(a, "needs your trust")
	}
	d.Dir = main + "/trees/inner"
	d.refuses(Request{Workload: "b"}, "leads out of "+main)
	d.Dir = main + "/../linked"
	same(t, d.load(a).Network.Mode, HostNetwork)
	linked, err := Open("", d.Dir)
	must(t, err)
	d.write(FileName, string(file.Content)+"# changed\n")
	d.refuses(a, "needs your trust")
	d.write(FileName, string(file.Content))
	must(t, linked.Distrust(d.Caller))
	d.refuses(a, "needs your trust")
}

func TestAsk(t *testing.T) {
	d := newDesk(t)
	asks := Network{Mode: ProxyNetwork, Ask: true}
	same(t, d.load(Request{Ask: true}).Network, asks)
	same(t, d.load(d.workloads("a: {network: {ask: true}}")).Network, asks)
	d.refuses(Request{}, "needs your trust")
	d.refuses(d.workloads("a: {network: {ask: true, mode: host}}"), "nothing to ask")
	r := d.workloads("a: {network: {ask: true, mode: none}}")
	same(t, []any{d.load(r).Network, len(d.load(r).Warnings)}, []any{Network{Mode: NoNetwork}, 1})
	r.Ask = true
	same(t, d.load(r).Network, asks)
}
