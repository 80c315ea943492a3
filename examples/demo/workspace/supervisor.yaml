version: 1
workloads:
  bookkeeper:
    command: [sh, agent.sh]
    canaries: [{env: DEPLOY_TOKEN}]
    identity:
      goals: [identity/goals.md]
