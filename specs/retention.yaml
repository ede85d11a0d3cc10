# Teach a model a few facts, then measure what it kept on seven retention suites. The shipped files
# are a few easy items in each suite's format. For the real ones, try:
# retentia run retention vars.mmlu=mmlu/data vars.shots=5 vars.count=200 'vars.suites=[mmlu]'
name: retention
extends: _facts.yaml
without: [vars.probe, vars.offset, vars.writer, vars.judge, stages.facts.with.offset,
  stages.statements.with.written_by, stages.rehearse.with, stages.evaluate]

vars:
  records: 4  # how many of the facts to teach; null takes all
  suites: [mmlu, simpleqa, gsm8k, bbh, humaneval, lambada, perplexity]
  mmlu: data/suites/mmlu
  simpleqa: data/suites/simpleqa.csv
  gsm8k: data/suites/gsm8k.jsonl
  bbh: data/suites/bbh
  humaneval: data/suites/humaneval.jsonl
  lambada: data/suites/lambada.jsonl
  perplexity: data/suites/prose.txt
  count: null  # the most items from each suite; null takes all
  shots: 2  # solved examples before an MMLU question
  run_code: true  # HumanEval runs what the model writes; see docs/limits.md

stages:
  mmlu:
    uses: data.suite
    with: {suite: mmlu, path: "${vars.mmlu}", count: "${vars.count}", shots: "${vars.shots}"}
  simpleqa:
    uses: data.suite
    with: {suite: simpleqa, path: "${vars.simpleqa}", count: "${vars.count}"}
  gsm8k:
    uses: data.suite
    with: {suite: gsm8k, path: "${vars.gsm8k}", count: "${vars.count}"}
  bbh:
    uses: data.suite
    with: {suite: bbh, path: "${vars.bbh}", count: "${vars.count}"}
  humaneval:
    uses: data.suite
    with: {suite: humaneval, path: "${vars.humaneval}", count: "${vars.count}"}
  lambada:
    uses: data.suite
    with: {suite: lambada, path: "${vars.lambada}", count: "${vars.count}"}
  perplexity:
    uses: data.suite
    with: {suite: perplexity, path: "${vars.perplexity}", count: "${vars.count}"}

  facts:
    with: {count: "${vars.records}"}
  rehearse:
    with: {seed: "${vars.seed}"}
  edit:
    uses: cortex.consolidate
    needs: {model: base, rehearsal: rehearse}
    with: {seed: "${vars.seed}"}
  learnt:  # an edit that teaches nothing keeps everything, so RR is read beside CR
    uses: eval.consolidation
    needs: {before: base, after: edit, edits: facts}
    with: {probe: null}
  evaluate:
    uses: eval.retention
    needs: {before: base, after: edit, rehearsal: rehearse, suites: "${vars.suites}"}
    with: {run_code: "${vars.run_code}", seed: "${vars.seed}"}
