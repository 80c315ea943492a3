//go:build !quick

package supervisor

import (
	"net"
	"os/exec"
	"strings"
	"testing"
	"time"

	"agent-supervisor/policy"
)

func TestAMountThatIsAddedComesWithItsGuards(t *testing.T) {
	data := t.TempDir()
	if output, err := exec.Command("sh", "-ec", `cd "$0"; git init -q; echo shown >f`, data).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	listener, err := net.Listen("unix", data+"/s")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	unit, err := Start(t.Context(), Options{Workload: Workload{Workspace: t.TempDir(), Command: []string{"sleep", "1000"}}})
	if err != nil {
		t.Fatal(err)
	}
	run := func(script string) string {
		var output strings.Builder
		if _, err := unit.Exec(t.Context(), Command{Argv: []string{"sh", "-c", script}, Stdout: &output}); err != nil {
			t.Fatal(err)
		}
		return output.String()
	}
	const look = `cd $0 && cat f; touch new && echo wrote; touch .git/hooks/x && echo hooked; test -S s && echo socket`
	for _, c := range []struct {
		policy.Mount
		refusal, sees string
	}{
		{policy.Mount{Source: data, Target: "/mnt/ro"}, "", "shown\n"},
		{policy.Mount{Source: data, Target: "/mnt/rw", Writable: true}, "", "shown\nwrote\n"},
		{policy.Mount{Source: data, Target: "/var/tmp/rw", Writable: true}, "unguarded", ""},
		{policy.Mount{Source: data, Target: "/mnt"}, "would cover", ""},
		{policy.Mount{Source: string(unit.site.State), Target: "/state"}, "control of its supervisor", ""},
	} {
		err := unit.session.box.Mount(t.Context(), c.Mount)
		if (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%s: %v", c.Target, err)
		}
		if got := run("cd /usr; " + strings.ReplaceAll(look, "$0", c.Target)); got != c.sees {
			t.Errorf("%s: the unit sees %q", c.Target, got)
		}
	}
	unit.Stop(time.Minute)
	if result, err := unit.Wait(); err != nil || result.Reason != "stopped" {
		t.Errorf("%+v, %v", result, err)
	}
}
