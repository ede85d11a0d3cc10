# The three papers in one graph. Small Transformer and Hope models, with vanilla and SimpleHC
# residuals, are pretrained on biographies and then edited in sequence, with Cortex and with a CMS.
# Each editor's option is chosen by CR and RR, on other people and another seed than it is tested on.
# Run: retentia sweep lifelong
name: lifelong
extends: _language-model.yaml
without: [vars.text, stages.corpus]

vars:
  steps: 800
  layers: 2
  lr: 7e-3
  parameters: 120000
  residual: simplehc
  architecture: transformer
  architectures:
    transformer: {mixer: {name: attention, options: {convolution: true}}, channel: swiglu}
    hope:
      mixer: {name: hope, options: {chunk: 32, read: token, eta_bias: -1}}
      channel: {name: cms, options: {periods: [32]}}

  # RR asks about half of the people whom pretraining taught, and the rehearsal has the other half.
  # The files name the residents of the default corpus.
  test: {offset: 0, count: 30, residents: [0, 8], generic: data/residents-8-to-15.txt}
  development: {offset: 500, count: 15, residents: [8, 8], generic: data/residents-0-to-7.txt}
  editor: cortex
  editors:  # the candidates for each
    cortex:
      - {name: structural, options: {layers: all, width: 16, steps: 40, init: linear, guard: false}}
      - {name: structural, options: {layers: all, width: 16, steps: 40}}
      - {name: structural}
    cms:
      - {name: cms, options: {layers: all, rate: 1.6}}
      - {name: cms, options: {layers: all, rate: 0.4}}
      - {name: cms, options: {layers: all, rate: 0.4, targets: answer}}

  # The sweep sets these.
  phase: development
  offset: ${vars.${vars.phase}.offset}
  count: ${vars.${vars.phase}.count}
  choice: 0

stages:
  corpus:
    uses: data.biographies
  train:
    with:
      backbone:
        parameters: ${vars.parameters}
        tie_embeddings: true
        mixer: ${vars.architectures.${vars.architecture}.mixer}
        channel: ${vars.architectures.${vars.architecture}.channel}
        residual: ${vars.residual}
      optimizer: muon
  facts:
    uses: data.newcomers
    needs: {people: corpus}
    with:
      count: ${vars.count}
      offset: ${vars.offset}
      residents: ${vars.${vars.phase}.residents}
  rehearse:
    uses: cortex.rehearse
    needs: {model: train, edits: facts}
    with:
      contexts: sequential
      # Further rewordings, other attributes and chats are unlike any text that these models know.
      questions: 2
      recasts: 0
      attributes: null
      chats: null
      generic: ${vars.${vars.phase}.generic}
      same_subject: 8
      other_subjects: 12
      nearby_tokens: 4
      generic_tokens: 4
      dtype: float32
    resources: {cpu: 1}
  edit:
    uses: edit.sequential
    needs: {model: train, edits: facts, rehearsal: rehearse}
    with:
      method: ${vars.editors.${vars.editor}.${vars.choice}}
      score_every: null
      diverged: skip
      dtype: float32
      seed: ${vars.seed}
    resources: {cpu: 1}
  evaluate:
    uses: eval.consolidation
    needs: {before: train, after: edit, edits: facts}
    with: {probe: null, reply_tokens: 1, dtype: float32}
    resources: {cpu: 1}
  objective:
    uses: eval.mean
    needs: {scores: evaluate}
    with: {metrics: [cr, rr], kind: harmonic}

sweep:
  grid:
    vars.architecture: [transformer, hope]
    vars.residual: [vanilla, simplehc]
    vars.editor: [cortex, cms]
    vars.choice: [0, 1, 2]
  seeds: [0]
  objectives: {objective.mean: max, evaluate.cr: max, evaluate.rr: max}
  test:
    seeds: [1, 2, 3]
    per: [vars.architecture, vars.residual, vars.editor]
    with: {vars.phase: test}
