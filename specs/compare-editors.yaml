# Every editor on one sequence of facts. Each tries three values of one option on development
# records, and its best by CR then edits the test records. Run: retentia sweep compare-editors
name: compare-editors
extends: sequential-edit.yaml
without: [vars.score_every, stages.rehearse.with.questions, stages.rehearse.with.recasts,
          stages.edit.with.probe]

vars:
  test: {offset: 0, count: 8}
  development: {offset: "${vars.test.count}", count: 4}  # keep these apart from the test records
  training: {offset: 0, count: null}

  choices:  # each editor's default first, which wins a tie
    keyed: [{lr: 0.5}, {lr: 0.25}, {lr: 1}]
    structural: [{lr: 3e-2}, {lr: 1.5e-2}, {lr: 6e-2}]
    synaptic: [{lr: 1e-2}, {lr: 5e-3}, {lr: 2e-2}]
    lora-kl: [{lr: 1e-2}, {lr: 5e-3}, {lr: 2e-2}]
    lora-ce: [{lr: 3.5e-4}, {lr: 1.5e-4}, {lr: 7e-4}]
    on-policy: [{lr: 3.5e-4}, {lr: 2e-4}, {lr: 5e-4}]
    deep-distillation: [{lr: 5e-4}, {lr: 2.5e-4}, {lr: 1e-3}]
    test-time: [{lr: 3.5e-4}, {lr: 2e-4}, {lr: 6e-4}]
    cms: [{rate: 1.6}, {rate: 0.8}, {rate: 3.2}]
    rome: [{clamp: 3}, {clamp: 1.25}, {clamp: 0.75}]
    memit: [{preservation: 1}, {preservation: 4}, {preservation: 0.3}]
    alphaedit: [{null_share: 0.5}, {null_share: 0.25}, {null_share: 0.8}]
    wise: [{mask_ratio: 1}, {mask_ratio: 0.5}, {mask_ratio: 0.2}]
    mend: [{scale: 1}, {scale: 0.6}, {scale: 0.3}]

  # The sweep sets these.
  offset: ${vars.development.offset}
  count: ${vars.development.count}
  scored_probe: null  # selection is by CR, which needs none
  method: keyed
  choice: 0
  options: ${vars.choices.${vars.method}.${vars.choice}}

stages:
  # MEND learns from invented facts. Where the file has records to spare, give it those:
  #   vars.training.offset=300 vars.training.count=300 stages.hypernetwork.needs.edits=training
  training:
    uses: data.edits
    with: {path: "${vars.facts}", count: "${vars.training.count}", offset: "${vars.training.offset}"}
  edit:
    with: {score_every: null, diverged: skip}
  evaluate:
    with: {probe: "${vars.scored_probe}"}

sweep:
  grid:
    vars.method: [keyed, structural, synaptic, lora-kl, lora-ce, on-policy, deep-distillation,
                  test-time, cms, rome, memit, alphaedit, wise, mend]
    vars.choice: [0, 1, 2]
  objectives: {evaluate.cr: max}
  test:
    per: [vars.method]
    with:
      vars.offset: ${vars.test.offset}
      vars.count: ${vars.test.count}
      vars.scored_probe: ${vars.probe}
