package doctor

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"time"

	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
)

// recentUnits is how many are looked at for a failure of the notification command.
const recentUnits = 10

// notifications names only the command's program, since its arguments may hold a token.
func notifications(dir state.Dir) Finding {
	const check = "notifications"
	c, err := policy.LocalCaller()
	if err != nil {
		return fault(check, Failed, err)
	}
	settings, err := policy.ReadSettings(c)
	if err != nil {
		return fault(check, Failed, err)
	}
	if len(settings.Notify) == 0 {
		return Finding{Check: check, Level: OK, Detail: "none but the bell; \"notify\" in " + c.SettingsFile + " would name a command"}
	}
	remedy := fmt.Sprint("correct the command at ", settings.NotifyOrigin)
	path, err := exec.LookPath(settings.Notify[0])
	if err != nil {
		return Finding{check, Warning, settings.Notify[0] + " is not installed, or cannot be run", "install it, or " + remedy}
	}
	if failure := lastFailure(dir, c.SettingsFile); failure != "" {
		return Finding{check, Warning, failure, remedy}
	}
	return Finding{Check: check, Level: OK, Detail: fmt.Sprintf("%s is run, as %s says", path, settings.NotifyOrigin)}
}

// lastFailure passes over those from before the settings were last changed.
func lastFailure(dir state.Dir, settingsFile string) string {
	info, err := os.Stat(settingsFile)
	if err != nil {
		return ""
	}
	units, _ := dir.Units() // What is damaged is for "supervisor audit" to report.
	for _, unit := range slices.Backward(units[max(len(units)-recentUnits, 0):]) {
		if f, _ := state.LoadNotifyFailure(unit.Dir); f != nil && unit.Started.After(info.ModTime()) {
			return text.Line(fmt.Sprintf("the command failed for unit %s, at %s: %s", unit.ID, f.Time.Local().Format(time.DateTime), f.Error))
		}
	}
	return ""
}
