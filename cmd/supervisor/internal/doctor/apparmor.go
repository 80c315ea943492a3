package doctor

import (
	"errors"
	"fmt"
	"os"
	"os/exec"

	"agent-supervisor/cmd/supervisor/internal/doctor/apparmor"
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
	profile, err := apparmor.Profile(program)
	if err != nil {
		return err
	}
	return caller.Privileged(func() error {
		if err := os.WriteFile(apparmor.Path, []byte(profile), 0o644); err != nil {
			return err
		}
		if output, err := exec.Command("apparmor_parser", "--replace", apparmor.Path).CombinedOutput(); err != nil {
			return errors.Join(fmt.Errorf("load the AppArmor profile: %w: %s", err, output), os.Remove(apparmor.Path))
		}
		return nil
	})
}
