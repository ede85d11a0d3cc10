# A thousand edits in a row, with CR and RR after every hundredth. The data are not shipped:
# retentia sweep long-sequence vars.facts=zsre_3k.json vars.tuned_on=ZsRE-test-all.json
name: long-sequence
extends: sequential-edit.yaml

vars:
  facts: ???  # `gated` needs a subject in each record
  tuned_on: null  # facts that the options were chosen on; their subjects are left out
  count: 1000
  method: gated
  best: {memit: {earlier_keys: true}}  # where `compare-editors` chose other than the defaults
  options: ${oc.select:vars.best.${vars.method},{}}
  score_every: 100
  dtype: auto  # of every stage

stages:
  facts:
    with: {unlike: "${vars.tuned_on}"}
  statistics:
    with: {dtype: "${vars.dtype}"}
  edit:
    with: {score_facts: 100, diverged: skip, dtype: "${vars.dtype}"}
  evaluate:
    with: {near_questions: 1, dtype: "${vars.dtype}"}

sweep:
  grid:
    vars.method: [gated, memit, retrieval]
  objectives: {evaluate.cr: max, evaluate.rr: max}
