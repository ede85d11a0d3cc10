# Teach a model an agent's successful trajectories, then let it play held-out tasks.
# Try: retentia run teach-experience vars.environment=shop
name: teach-experience
extends: _lesson.yaml

vars:
  environment: textworld  # shop, alfworld or your own module:name; or {name, options, files}
  trajectories: null  # your agent's logs; null takes the environment's own solutions
  method:
    name: structural
    options: {width: 32, layers: "50%:", lr: 1e-2, steps: 8, init: linear, fact_batch: 4,
              nearby_batch: 2, generic_batch: 2, replay_batch: 3, kept_tokens: 8}

stages:
  data:
    uses: data.experience
    with:
      environment: ${vars.environment}
      trajectories: ${vars.trajectories}
  rehearse:
    uses: rehearse.experience
  evaluate:
    uses: eval.experience
    with: {environment: "${vars.environment}"}
