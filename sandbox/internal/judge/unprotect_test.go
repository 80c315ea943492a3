package judge

import (
	"io/fs"
	"os"
	"testing"

	"agent-supervisor/internal/pattern"
	"agent-supervisor/internal/safefs"
)

func TestOneFileOfAProtectedDirectory(t *testing.T) {
	table{
		"write vault/open": "allow",
		"rm vault/open":    "allow",
		"write vault/sedAb12Cd; chmod vault/sedAb12Cd; mv vault/sedAb12Cd vault/open": "allow",
		"mv vault/open vault/open~; write vault/open; rm vault/open~":                 "allow",
		"mkdir ci; mkdir ci/flows; write ci/flows/open":                               "allow",

		"write vault/key":                                   "refuse vault/key: vault",
		"write vault/new":                                   "refuse vault/new: vault",
		"write vault/open.orig":                             "refuse vault/open.orig: vault",
		"mv vault/open vault/new":                           "refuse vault/new: vault",
		"swap vault/open vault/key":                         "refuse vault/key: vault",
		"rm vault/open; link vault/key vault/open":          "refuse vault/key: vault",
		"write vault/open.tmp; mv vault/open.tmp vault/key": "refuse vault/key: vault",
		"mkdir vault/open.tmp":                              "refuse vault/open.tmp: vault",
		"symlink code vault/open.tmp":                       "refuse vault/open.tmp: vault",
		"mv src vault/open.tmp":                             "refuse vault/open.tmp: vault",
		"rm vault/open; symlink code vault/open":            "refuse vault/open: way to a protected path",
		"mv vault old":                                      "refuse vault: vault",
		"mkdir ci; mkdir ci/flows; write ci/flows/other":    "refuse ci/flows/other: ci/flows",
		"mkdir ci; symlink src ci/flows":                    "refuse ci/flows: ci/flows",
		"mkdir ci; mv src ci/flows":                         "refuse ci/flows: ci/flows",
	}.check(t, "write vault/open; write vault/open.orig; unprotect vault/open; unprotect ci/flows/open", nil)
}

func TestRandomChangesStayWithinAnUnprotectedPath(t *testing.T) {
	property{
		host:  "write vault/open; unprotect vault/open",
		names: []string{"a", "vault", "open", "open.tmp", "key"},
		broken: func(dir string) (broken string) {
			if got, _ := safefs.ReadFile(dir+"/vault/key", 100); string(got) != "key" || links(dir+"/vault/key") != 1 {
				return "vault/key has changed"
			}
			entries, _ := os.ReadDir(dir + "/vault")
			for _, e := range entries {
				temporary := pattern.Temporary(e.Name(), "open") && e.Type().IsRegular()
				if !temporary && e.Name() != "key" && e.Name() != "open" || e.Type() == fs.ModeSymlink {
					return "vault/" + e.Name() + " exists"
				}
			}
			return ""
		},
	}.check(t)
}
