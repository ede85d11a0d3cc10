# The methods of class-incremental. Hope-Attention is converted and then trained further, on 15,000
# tokens where arXiv 2512.24695 has 15B, and the baselines' model is trained on the same text. Each
# method gets its options on 30 classes, and is scored on three other sets of 30, so it needs 120.
# Run: retentia sweep compare-incremental vars.data=data_full.json vars.text=my-corpus.txt
name: compare-incremental
extends: class-incremental.yaml
without: [vars.hope, vars.icl, vars.ewc, vars.inca, stages.hope, stages.icl, stages.ewc, stages.inca]

vars:
  text: data/document/reference.md  # a file, a folder, a URL or a list of them
  steps: 20
  length: 768  # more than the longest period
  examples: 5
  tests: 5
  method: hope
  rate: 0.3  # of Hope's levels, in training and afterwards
  lr: 3e-4
  strength: 1e4
  shortlist: 3
  methods:
    hope: {name: hope, options: {rate: "${vars.rate}"}}
    hope-rate-0: {name: hope, options: {rate: 0}}
    icl: icl
    ewc: {name: ewc, options: {lr: "${vars.lr}", strength: "${vars.strength}"}}
    inca: {name: inca, options: {shortlist: "${vars.shortlist}"}}
  starts: {hope: convert, hope-rate-0: base, icl: base, ewc: base, inca: base}

stages:
  corpus:
    uses: data.corpus
    with: {text: "${vars.text}", tokenizer: "${vars.model}"}
  convert:
    uses: hope.convert
    needs: {model: base}
    with: {layers: "60%:90%", rate: "${vars.rate}"}  # as the method `hope` has them
  train:
    uses: train.language_model
    needs: {model: "${vars.starts.${vars.method}}", corpus: corpus}
    with:
      steps: ${vars.steps}
      batch: 1
      length: ${vars.length}
      checkpointing: true  # or Hope keeps every segment's offsets, and needs 14 GB
      lr: 2e-5
      validate_every: ${vars.steps}
      validation_tokens: 2048
      seed: ${vars.seed}
  evaluate:
    uses: eval.class_incremental
    needs: {model: train, classes: classes}
    with: {method: "${vars.methods.${vars.method}}", seed: "${vars.offset}"}

sweep:
  grid:
    vars.classes: [30]
    # A method ignores the others' keys. Trials that differ only in those share all their stages.
    vars.method: [hope, hope-rate-0, icl, ewc, inca]
    vars.rate: [0.1, 0.3, 1]
    vars.lr: [1e-4, 3e-4, 1e-3]
    vars.shortlist: [1, 3, 9]
    vars.strength: [1e3, 1e4, 1e5]
  zip: [[vars.rate, vars.lr, vars.shortlist]]
  seeds: {vars.offset: [0]}  # which classes, of one order
  objectives: {evaluate.accuracy: max, evaluate.forgetting: min}
  test: {per: [vars.method], seeds: [30, 60, 90], with: {vars.tests: 10}}
