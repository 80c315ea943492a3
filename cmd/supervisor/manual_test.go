package main

import (
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/cmd/internal/clitest"
)

func TestTheManualShowsOnlyCommandsAndFlagsThatExist(t *testing.T) {
	clitest.Manual(t, "../..", "supervisor", newRoot(), "why", "request")
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	pages := clitest.Pages(t, "../..")
	link := regexp.MustCompile(`\]\(([^):#]*)#?([^):]*)\)`)
	for name, page := range pages {
		for _, match := range link.FindAllStringSubmatch(page, -1) {
			target, section := name, match[2]
			if match[1] != "" {
				target = path.Join(path.Dir(name), match[1])
			}
			if _, err := os.Stat("../../" + target); err != nil {
				t.Errorf("%s: %v", name, err)
			} else if section != "" && !slices.Contains(sections(pages[target]), section) {
				t.Errorf("%s: %s has no section %s", name, target, section)
			}
		}
		if name != "README.md" && !strings.Contains(pages["README.md"], "("+name+")") {
			t.Errorf("the README does not list %s", name)
		}
	}
}

var heading, punctuation = regexp.MustCompile(`(?m)^#+ (.*)`), regexp.MustCompile(`[^\w -]`)

// sections gives the names by which a link reaches a page's headings.
func sections(page string) []string {
	var names []string
	for _, match := range heading.FindAllStringSubmatch(page, -1) {
		words := punctuation.ReplaceAllString(strings.ToLower(match[1]), "")
		names = append(names, strings.ReplaceAll(words, " ", "-"))
	}
	return names
}
