# The methods of class-incremental, compared as in arXiv 2512.24695: Hope-Attention is converted and
# then trained further, and the baselines' model is trained on the same text. Each method gets its
# options on 30 classes, and is scored on three other sets of 30.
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
  options: {}
  starts: {hope: convert, icl: base, ewc: base, inca: base}

stages:
  corpus:
    uses: data.corpus
    with: {text: "${vars.text}", tokenizer: "${vars.model}"}
  convert:
    uses: hope.convert
    needs: {model: base}
    with: {layers: "60%:90%", rate: 0.3}  # as the method `hope` has them
  train:
    uses: train.language_model
    needs: {model: "${vars.starts.${vars.method}}", corpus: corpus}
    with:
      steps: ${vars.steps}
      batch: 1
      length: ${vars.length}
      lr: 2e-5
      validate_every: ${vars.steps}
      validation_tokens: 2048
      seed: ${vars.seed}
  evaluate:
    uses: eval.class_incremental
    needs: {model: train, classes: classes}
    with: {method: {name: "${vars.method}", options: "${vars.options}"}, seed: "${vars.offset}"}

sweep:
  grid:
    vars.classes: [30]
    vars.method: [hope, hope, hope, ewc, ewc, ewc, ewc, ewc, icl, inca, inca]
    vars.options: [{rate: 0.1}, {rate: 0.3}, {rate: 1},
                   {strength: 1e3}, {strength: 1e4}, {strength: 1e5}, {lr: 1e-4}, {lr: 1e-3},
                   {}, {shortlist: 1}, {shortlist: 3}]
  zip: [[vars.method, vars.options]]
  seeds: {vars.offset: [0]}  # which classes, of one order
  objectives: {evaluate.accuracy: max, evaluate.forgetting: min}
  test: {per: [vars.method], seeds: [30, 60, 90], with: {vars.tests: 10}}
