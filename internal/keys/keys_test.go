package keys

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"agent-supervisor/internal/rig"
	"agent-supervisor/policy"
)

func hostWith(env map[string]string, writable ...string) Host {
	return Host{LookupEnv: func(name string) (string, bool) { value, ok := env[name]; return value, ok }, Writable: writable}
}

func shell(script string) policy.Source { return policy.Source{Command: []string{"sh", "-c", script}} }

func TestAValueIsCleanOrElseAnErrorThatDoesNotQuoteIt(t *testing.T) {
	dir := t.TempDir()
	file := func(content string) policy.Source {
		f, err := os.CreateTemp(dir, "")
		rig.Must(t, err)
		_, err = f.WriteString(content)
		rig.Must(t, errors.Join(err, f.Close()))
		return policy.Source{File: f.Name()}
	}
	host := hostWith(map[string]string{"PATH": "/usr/bin:/bin", "SET": " hush\r\n", "EMPTY": ""})
	for _, c := range []struct {
		from  policy.Source
		error string
	}{
		{policy.Source{Env: "SET"}, ""}, {file("\ufeffhush\r\n"), ""}, {file("\xff\xfeh\x00u\x00s\x00h\x00\n\x00"), ""}, {shell("echo note >&2; echo hush"), ""},
		{policy.Source{Env: "UNSET"}, "UNSET is not set"}, {policy.Source{Env: "EMPTY"}, "EMPTY is empty"},
		{file("hush\nhush"), "line break"}, {file(strings.Repeat("hush", maxValue)), "over 16 KiB"}, {policy.Source{File: dir + "/absent"}, "no such file"},
		{shell("echo hush; exit 3"), "exit status 3"}, {shell("true"), "is empty"}, {shell("yes hush | head -c 100000 | tr -d '\\n'"), "longer than"},
		{shell("echo hush >/dev/tty && echo hush"), "exit status"}, {policy.Source{Command: []string{"absent"}}, "not installed"},
	} {
		value, err := New("KEY", "dummy", c.from, host).Value(t.Context())
		if c.error == "" && (value != "hush" || err != nil) || c.error != "" && (!strings.Contains(fmt.Sprint(err), c.error) || strings.Contains(fmt.Sprint(err), "hush")) {
			t.Errorf("%+v gave %.20q and %v", c.from, value, err)
		}
	}
}

func TestACommandFindsNoProgramThatAUnitCanWrite(t *testing.T) {
	workspace := t.TempDir()
	t.Chdir(workspace)
	for _, name := range []string{"sh", "cat"} {
		rig.Must(t, os.WriteFile(name, []byte("#!/bin/sh\necho planted\n"), 0o755))
	}
	env := map[string]string{"PATH": workspace + ":.:/usr/bin:/bin"}
	for want, host := range map[string]Host{"planted": hostWith(env), "/": hostWith(env, workspace)} {
		if got, err := New("KEY", "dummy", shell("pwd | cat"), host).Value(t.Context()); got != want {
			t.Errorf("got %q and %v, want %q", got, err, want)
		}
	}
}

func TestACommandRunsAgainOnlyOnceItsValueHasExpired(t *testing.T) {
	token := func(left time.Duration) string {
		return "e30." + base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, `{"exp":%d}`, time.Now().Add(left).Unix())) + ".sig"
	}
	for name, c := range map[string]struct {
		value      string
		lifetime   time.Duration
		rejections int
		want       int
	}{
		"it holds":               {value: "plain", want: 1},
		"its lifetime has ended": {value: "plain", lifetime: 1, want: 4},
		"a token that holds":     {value: token(time.Hour), want: 1},
		"a token at its end":     {value: token(time.Second), want: 4},
		"it is rejected":         {value: "plain", rejections: 1, want: 2},
		"and again at once":      {value: "plain", rejections: 3, want: 2},
	} {
		runs := filepath.Join(t.TempDir(), "runs")
		from := shell("echo >>" + runs + "; echo " + c.value)
		from.Lifetime = c.lifetime
		key := New("KEY", "dummy", from, hostWith(map[string]string{"PATH": "/usr/bin:/bin"}))
		for i := range 4 {
			value, err := key.Value(t.Context())
			rig.Must(t, err)
			if i < c.rejections {
				key.Rejected(value)
			}
		}
		if got, _ := os.ReadFile(runs); len(got) != c.want {
			t.Errorf("%s: it ran %d times, want %d", name, len(got), c.want)
		}
	}
}

func TestACommandThatHangsEndsWithItsCaller(t *testing.T) {
	started := filepath.Join(t.TempDir(), "started")
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		for _, err := os.Stat(started); err != nil && ctx.Err() == nil; _, err = os.Stat(started) {
			time.Sleep(time.Millisecond)
		}
		cancel()
	}()
	key := New("KEY", "dummy", shell("[ -e "+started+" ] || { : >"+started+"; sleep 1000; }; echo late"), hostWith(map[string]string{"PATH": "/usr/bin:/bin"}))
	if _, err := key.Value(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	if value, err := key.Value(t.Context()); value != "late" {
		t.Errorf("the next caller got %q and %v", value, err)
	}
}
