package main

import (
	"testing"

	"agent-supervisor/cmd/internal/clitest"
)

func TestTheManualShowsOnlyCommandsAndFlagsThatExist(t *testing.T) {
	clitest.Manual(t, "../..", "(?:supervisor )?kube", newRoot())
}
