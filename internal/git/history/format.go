package history

import (
	"fmt"
	"slices"
	"strings"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/text"
)

// extensions are those of git-config(1) under which a repository is read truly, with the values that are. Nil stands for any.
var extensions = map[string][]string{
	"noop": nil, "noop-v1": nil, "partialclone": nil, "preciousobjects": nil,
	"relativeworktrees": nil, "submodulepathconfig": nil, "worktreeconfig": nil,
	"objectformat": {"sha1", "sha256"}, "compatobjectformat": {"sha1", "sha256"},
	"refstorage": {"files", "reftable"},
}

// checkFormat refuses a repository whose refs or objects git may find where we do not look.
func (s Site) checkFormat(common string) error {
	refuse := func(what, remedy string) error {
		return fmt.Errorf("commits in %s cannot be checked, because the supervisor does not understand %s; %s", text.Line(common), text.Line(what), remedy)
	}
	if value := s.User.Getenv("GIT_REFERENCE_BACKEND"); value != "" {
		return refuse("GIT_REFERENCE_BACKEND="+value, "unset it")
	}
	const clone = "work in a plain clone of it"
	settings, _ := gitdir.ReadConfig(common + "/config") // git cannot use a broken one either
	version := gitdir.Settings(settings).Get("core.repositoryformatversion")
	if !slices.Contains([]string{"", "0", "1"}, version) {
		return refuse("core.repositoryFormatVersion="+version, clone)
	}
	for _, setting := range settings {
		name, isExtension := strings.CutPrefix(setting.Key, "extensions.")
		values, known := extensions[name]
		// In version 0, git passes over the extensions that it does not know.
		if isExtension && (!known && version == "1" || values != nil && !slices.Contains(values, setting.Value)) {
			return refuse(setting.Key+"="+setting.Value, clone)
		}
	}
	return nil
}
