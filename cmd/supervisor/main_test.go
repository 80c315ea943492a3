package main

import (
	"testing"

	"agent-supervisor/cmd/internal/clitest"
)

func TestEveryCommandRefusesEmptyMissingAndExtraArguments(t *testing.T) { clitest.Walk(t, newRoot) }
