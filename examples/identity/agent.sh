#!/bin/sh
# A scripted agent. It keeps a note on its first day, and asks for a skill that it lacks.
set -eu

if [ ! -e notes/customers.md ]; then
	mkdir -p notes
	echo "- Account 17 pays late." >notes/customers.md
fi

if [ ! -e skills/reminders ]; then
	mkdir -p "$SUPERVISOR_PROPOSALS/skills/reminders"
	echo "Send a reminder three days after an invoice is due." >"$SUPERVISOR_PROPOSALS/skills/reminders/SKILL.md"
fi

echo "invoices sent"
