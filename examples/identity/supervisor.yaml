version: 1
workloads:
  billing:
    command: [sh, agent.sh]
    identity:
      agent: billing-bot
      values: [SOUL.md]
      goals: [identity/goals.md]
      commitments: [identity/commitments.md]
      capabilities: [skills]
      architecture: [identity/model.yaml, agent.sh]
      memory: [notes]
