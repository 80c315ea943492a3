package remote

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/safefs"
)

// noServer keeps Git LFS in the unit from trying ssh.
const noServer = "https://" + transport + ".invalid/"

// show writes the settings that lead the unit's git to the helper. They set remote.NAME.vcs, which
// unlike a rewritten URL shows nowhere, and only where there is such a remote, since git would list it.
func (s *Server) show() error {
	helper, transfer := filepath.Join(s.Shown, helperName), filepath.Join(s.Shown, transferName)
	config := gitdir.Settings{
		// As an alias it is found whatever a shell makes of the PATH.
		{Key: "alias.remote-" + transport, Value: "!" + helper},
		{Key: "protocol." + transport + ".allow", Value: "always"},
		{Key: "lfs.customtransfer." + transport + ".path", Value: transfer},
	}
	err := errors.Join(os.Symlink(s.Program, filepath.Join(s.Dir, helperName)), os.Symlink(s.Program, filepath.Join(s.Dir, transferName)))
	files := map[string]string{}
	lead := func(condition, name string) {
		if files[name] == "" {
			files[name] = fmt.Sprint("remote", len(files))
			err = errors.Join(err, os.WriteFile(filepath.Join(s.Dir, files[name]), gitdir.FormatConfig(leading(name)), 0o644))
		}
		if include := (gitdir.Setting{Key: "includeif." + condition + ".path", Value: files[name]}); !slices.Contains(config, include) {
			config = append(config, include)
		}
	}
	literal := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, "\n", "?").Replace
	// With a condition on addresses anywhere, git refuses an address in any included file.
	byAddress := s.Site.User.Config().All().Subsections("remote.url") == nil
	for _, p := range s.places.all {
		common := "gitdir:" + literal(string(p.top.CommonDir))
		if p.repo != nil {
			lead(common, p.name)
			lead(common+"/worktrees/*", p.name)
		}
		if len(p.addresses.Pinned) > 0 || p.repo == nil {
			lead(common+"/modules/**", defaultName)
			lead(common+"/worktrees/*/modules/**", defaultName)
		}
		// A clone calls its remote origin.
		if byAddress && (p.repo == nil || p.settings.Get("remote."+defaultName+".url") != "") {
			for _, url := range p.seen {
				for _, end := range []string{"", ".git", "/"} {
					lead("hasconfig:remote.*.url:"+literal(url+end), defaultName)
				}
			}
		}
	}
	return errors.Join(err, safefs.WriteCache(filepath.Join(s.Dir, "config"), gitdir.FormatConfig(config), 0o644))
}

func leading(name string) gitdir.Settings {
	return gitdir.Settings{
		{Key: "remote." + name + ".vcs", Value: transport},
		{Key: "remote." + name + ".lfsurl", Value: noServer},
		{Key: "lfs.standalonetransferagent", Value: transport},
		{Key: "lfs.locksverify", Value: "false"},
	}
}
