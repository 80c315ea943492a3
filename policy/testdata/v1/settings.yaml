version: 1
notify: [curl, -fsS, -d, $SUPERVISOR_TEXT, "https://ntfy.example/agents"]
