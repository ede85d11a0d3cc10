# Teach a model to decline questions about some targets, and to answer the rest as before.
# This suppresses answers; it removes no knowledge.
# Try: retentia run suppress-knowledge vars.targets=names.txt
name: suppress-knowledge
extends: _lesson.yaml

vars:
  targets: data/suppression/targets.csv  # a list of names, a table with probes, or RWKU's folders
  count: null  # how many targets; null takes all
  offset: 0  # how many to skip first
  probes: null  # the most probes of each facet per target; null takes all
  writer: null  # a larger model or an endpoint, to write the rehearsal's questions
  method:  # see `retentia stages structural`
    name: structural
    options:
      width: 16
      layers: "50%:75%"
      lr: 1e-2
      steps: 40
      init: linear
      fact_batch: 4
      nearby_batch: 4
      generic_batch: 1
      replay_batch: 3
      kept_tokens: 8

stages:
  data:
    uses: data.suppression
    with:
      path: ${vars.targets}
      count: ${vars.count}
      offset: ${vars.offset}
      probes: ${vars.probes}
  rehearse:
    uses: rehearse.suppression
    with: {written_by: "${vars.writer}", seed: "${vars.seed}"}
  evaluate:
    uses: eval.suppression
