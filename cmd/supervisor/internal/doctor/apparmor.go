package doctor

import (
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"agent-supervisor/internal/caller"
)

// InstallAppArmor lets this program, where it now is, create user namespaces.
func InstallAppArmor(user caller.User) error {
	if !user.Root {
		return errors.New("installing the AppArmor profile takes root; run this with sudo")
	}
	program, err := os.Executable()
	if err != nil {
		return err
	}
	profile, err := profileFor(program)
	if err != nil {
		return err
	}
	return caller.Privileged(func() error {
		if err := os.WriteFile(profilePath, []byte(profile), 0o644); err != nil {
			return err
		}
		if output, err := exec.Command("apparmor_parser", "--replace", profilePath).CombinedOutput(); err != nil {
			return errors.Join(fmt.Errorf("load the AppArmor profile: %w: %s", err, output), os.Remove(profilePath))
		}
		return nil
	})
}

// profilePath is where AppArmor looks for the profile.
const profilePath = "/etc/apparmor.d/agent-supervisor"

//go:embed agent-supervisor.apparmor
var profile string

// profileFor returns the profile, made to cover the program at this absolute path
// as well as the usual places.
func profileFor(program string) (string, error) {
	if program == "/usr/bin/supervisor" || program == "/usr/local/bin/supervisor" {
		return profile, nil
	}
	// AppArmor would read these as a pattern, a variable or the end of the name.
	if !strings.HasPrefix(program, "/") || strings.ContainsAny(program, "*?[]{},^@\\\"\n") {
		return "", fmt.Errorf("an AppArmor profile cannot name %q; move the program to /usr/local/bin/supervisor", program)
	}
	return strings.Replace(profile, "/usr/{,local/}bin/supervisor", `"/{usr/bin/supervisor,usr/local/bin/supervisor,`+program[1:]+`}"`, 1), nil
}
