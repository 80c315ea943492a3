package agent

import (
	"slices"
	"testing"
	"time"
)

func TestAProcessIsTiedToItsPodByItsCgroup(t *testing.T) {
	const uid = "0a1b-2c3d"
	for listing, want := range map[string][]string{
		"0::/kubepods/burstable/pod0a1b-2c3d/c\n":                  {"/kubepods/burstable/pod0a1b-2c3d/c"},
		"0::/kubepods.slice/kubepods-pod0a1b_2c3d.slice/c.scope\n": {"/kubepods.slice/kubepods-pod0a1b_2c3d.slice/c.scope"},
		"3:name=systemd:/pod0a1b-2c3d/c\n2:cpu,cpuacct:/pod0a1b-2c3d/c\n1:misc:/\n0::/pod0a1b-2c3d/c\n": {
			"/systemd/pod0a1b-2c3d/c", "/cpu,cpuacct/pod0a1b-2c3d/c", "/unified/pod0a1b-2c3d/c",
		},
		"0::/kubepods/pod0a1b-2c3d4/c\n": nil,
		"0::/system.slice/cron\n":        nil,
	} {
		if got := podCgroups(listing, uid); !slices.Equal(got, want) {
			t.Errorf("%q: got %q, want %q", listing, got, want)
		}
	}
}

func TestOneTenantDoesNotPushOutAnother(t *testing.T) {
	now := time.Now()
	ended := func(namespace string, age time.Duration, size int64) *run {
		return &run{Owner: owner{Namespace: namespace}, Ended: now.Add(-age), Size: size}
	}
	runs := []*run{ended("modest", 99*time.Hour, 1), ended("modest", 9*time.Hour, 10), ended("greedy", time.Hour, 50), ended("greedy", 2*time.Hour, 50)}
	doomed, kept := surplus(runs, 100, now.Add(-24*time.Hour))
	if !slices.Equal(doomed, []*run{runs[0], runs[3]}) || kept != 60 {
		t.Errorf("kept %d, and doomed %v", kept, doomed)
	}
}

func TestWhatAnEarlierAgentLeftOpens(t *testing.T) {
	var r run
	if err := load("testdata/v1/run.json", &r, &r.V); err != nil || r.Owner.Job != "job" || r.Relayed != 812 || r.Ended.IsZero() {
		t.Errorf("%+v, %v", r, err)
	}
	var v volume
	if err := load("testdata/v1/volume.json", &v, &v.V); err != nil || v.Owner != r.Owner || v.Secrets["TOKEN"] != "made-up" {
		t.Errorf("%+v, %v", v, err)
	}
}
