# Teach a model Python packages from their documentation, then run tests on the code that it writes.
# Try: retentia run teach-api vars.packages=my-package/
name: teach-api
extends: _lesson.yaml

vars:
  packages: data/api  # a folder with README.md, the source and tasks.csv, or a folder of those
  # The model's code and the packages' run on your machine, confined as docs/limits.md says.
  run_code: true
  writer: null  # a larger model or an endpoint, to write the rehearsal's questions
  method:
    name: structural
    options:
      width: 32
      layers: "50%:"
      lr: 1e-2
      steps: 64  # for up to `fact_batch` packages
      init: linear
      fact_batch: 8
      nearby_batch: 2
      generic_batch: 2
      replay_batch: 3
      kept_tokens: 16

stages:
  data:
    uses: data.api
    with: {path: "${vars.packages}"}
  rehearse:
    uses: rehearse.api
    with: {run_code: "${vars.run_code}", written_by: "${vars.writer}", seed: "${vars.seed}"}
  evaluate:
    uses: eval.api
    with: {run_code: "${vars.run_code}", seed: "${vars.seed}"}
