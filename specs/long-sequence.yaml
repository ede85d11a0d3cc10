# A thousand edits in a row, with CR and RR after every hundredth. The data are not shipped:
# retentia sweep long-sequence vars.facts=zsre_3k.json
name: long-sequence
extends: sequential-edit.yaml

vars:
  facts: ???  # `gated` needs a subject in each record
  count: 1000
  method: gated
  score_every: 100
  dtype: auto  # of every stage

stages:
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
