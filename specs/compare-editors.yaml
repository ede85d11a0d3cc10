# The editors on one sequence of facts. Each gets three trials on development records, and its best
# by the harmonic mean of CR and RR then edits the test records. The data are not shipped:
# retentia sweep compare-editors vars.facts=ZsRE-test-all.json vars.lambada=lambada_test.jsonl
name: compare-editors
extends: sequential-edit.yaml
without: [vars.score_every, stages.edit.with.probe]

vars:
  facts: ???  # KnowEdit's zsRE
  lambada: ???  # a retention suite on which even a small model is far above chance
  dtype: auto  # of every stage
  # Keep the three apart. Fewer than 20 development edits do not show how damage adds up.
  development: {offset: 200, count: 20}
  training: {offset: 400, count: 200}  # for MEND's hypernetwork
  test: {offset: 700, count: 50}

  choices:  # each editor's defaults first, which win a tie
    keyed: [{}, {threshold: 0.45}, {reach: 0}]
    gated: [{}, {steps: 25, lr: 1}, {essence: 1}]
    structural: [{}, {alpha: 1}, {lr: 1.5e-2}]
    synaptic: [{}, {lr: 5e-3}, {lr: 2e-2}]
    lora-kl: [{}, {lr: 5e-3}, {lr: 2e-2}]
    lora-ce: [{}, {lr: 1.5e-4}, {lr: 7e-4}]
    on-policy: [{}, {lr: 2e-4}, {lr: 5e-4}]
    deep-distillation: [{}, {lr: 2.5e-4}, {lr: 1e-3}]
    test-time: [{}, {keep_weight: 0.3}, {keep_weight: 3}]
    cms: [{}, {rate: 0.8}, {rate: 3.2}]
    rome: [{}, {clamp: 2}, {clamp: 8}]
    memit: [{}, {earlier_keys: true}, {earlier_keys: true, preservation: 4}]
    alphaedit: [{}, {null_share: 0.25}, {null_share: 0.8}]
    wise: [{}, {threshold_ratio: 0.95}, {mask_ratio: 0.5}]
    mend: [{}, {scale: 0.6}, {scale: 0.3}]
    ft-m: [{}, {layer: 10%}, {layer: 30%}]
    locft: [{}, {stop_loss: 0.3}, {layer: 30%, stop_loss: 0.3}]
    ultraedit: [{}, {lr: 5e-6}, {lr: 1e-4, layers: "80%:"}]
    retrieval: [{}, {overlap: 0.65}, {shown: 3}]

  # The sweep sets these.
  offset: ${vars.development.offset}
  count: ${vars.development.count}
  scored_probe: data/development-probe.csv  # so that no choice is made on the questions of `probe`
  chats: null  # the objective reads neither chats, near questions nor passages, so only the test pays
  near_questions: 0
  passages: 1
  method: keyed
  choice: 0
  options: ${vars.choices.${vars.method}.${vars.choice}}

stages:
  training:
    uses: data.edits
    with: {path: "${vars.facts}", count: "${vars.training.count}", offset: "${vars.training.offset}"}
  statistics:
    with: {dtype: "${vars.dtype}"}
  hypernetwork:
    needs: {edits: training}
    with: {most_edits: "${vars.test.count}", dtype: "${vars.dtype}"}
  rehearse:
    with: {probe: "${vars.scored_probe}", dtype: "${vars.dtype}"}
  edit:
    with: {score_every: null, diverged: skip, dtype: "${vars.dtype}"}
  evaluate:
    with:
      probe: ${vars.scored_probe}
      chats: ${vars.chats}
      near_questions: ${vars.near_questions}
      dtype: ${vars.dtype}
  lambada:
    uses: data.suite
    with: {suite: lambada, path: "${vars.lambada}", count: "${vars.passages}"}
  suite:
    uses: eval.retention
    needs: {before: base, after: edit, suites: [lambada]}
    with: {dtype: "${vars.dtype}"}
  objective:
    uses: eval.mean
    needs: {scores: evaluate}
    with: {metrics: [cr, rr], kind: harmonic}

sweep:
  grid:
    vars.method: [keyed, gated, structural, synaptic, lora-kl, lora-ce, on-policy,
                  deep-distillation, test-time, cms, rome, memit, alphaedit, wise, mend, ft-m,
                  locft, ultraedit, retrieval]
    vars.choice: [0, 1, 2]
  objectives: {objective.mean: max}
  test:
    per: [vars.method]
    with:
      vars.offset: ${vars.test.offset}
      vars.count: ${vars.test.count}
      vars.scored_probe: ${vars.probe}
      vars.chats: {}
      vars.near_questions: 4
      vars.passages: 200
