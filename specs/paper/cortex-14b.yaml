# The 50-edit sequence of Cortex (arXiv 2610.20399) with the paper's settings. It has not run above
# 135M. The card holds two copies of the model, whose weights take 30 GB each.
#
#   retentia sweep paper/cortex-14b vars.facts=ZsRE-test-all.json vars.write=structural \
#     vars.mmlu=mmlu/data vars.simpleqa=simple_qa_test_set.csv vars.gsm8k=test.jsonl
#
# The paper's CR is `evaluate.cr_with_portability`, and its RR `rr.mean`. Lines marked "ours" are
# our choices; docs/cortex.md lists them.
name: cortex-14b
extends: ../_sequence.yaml
without: [stages.rehearse.with.fragments]

vars:
  model: Qwen/Qwen2.5-14B-Instruct
  judge: Qwen/Qwen2.5-14B-Instruct  # ours; the paper's is Gemini 3 Pro, which takes an endpoint
  facts: ???  # KnowEdit's zsRE file
  count: 50
  mmlu: ???
  simpleqa: ???
  gsm8k: ???
  probe: ../data/general-probe.csv
  seed: 43
  gpu: 1
  write: structural  # or synaptic
  writes:
    synaptic: &recipe
      width: 1
      layers: all
      lora_scale: 2
      init: linear
      silence: 0
      guard: false
      epochs: 30
      epoch_batch: 4
      generic_per_edit: 16
      kept_tokens: null
      replay: queries
      replay_store: 100
      replay_per_edit: 2
      replayed: 50
      lr: 5e-4
      warmup: 0.1
      weight_decay: 0
      clip: 0
      temperature: 2
      top_k: 1024
      renormalise: true
      beta: 1
      alpha: 1
      mse_after_norm: true
      loss_on: answer
      average: token
      retention_weight: 1
      opening_share: 0
      certain_end: false
      certain_answer: false
      activation_checkpointing: true
    structural: {<<: *recipe, init: sample, whiten: false}

stages:
  mmlu:
    uses: data.suite
    with: {suite: mmlu, path: "${vars.mmlu}", count: 342, seed: 42}
  simpleqa:
    uses: data.suite
    with: {suite: simpleqa, path: "${vars.simpleqa}", count: 1000, seed: 42}
  gsm8k:
    uses: data.suite
    with: {suite: gsm8k, path: "${vars.gsm8k}", count: 300, seed: 42}

  rehearse:
    with:
      teacher: system
      questions: 2
      retries: 10
      temperature: 0.7  # ours
      answer_tokens: 512  # ours
      generic_tokens: 512  # ours
      proposals: 0
      recasts: 0
      same_subject: 0
      other_subjects: 0
      attributes: null
      chats: null
      seed: ${vars.seed}
    resources: &card {gpu: "${vars.gpu}"}
  edit:
    with:
      method: {name: "${vars.write}", options: "${vars.writes.${vars.write}}"}
      rehearsed_by: previous
      score_every: 1  # ours: these curves take one greedy reply, and RR from `probe`
      score_facts: null
      probe: ${vars.probe}
    resources: *card

  evaluate:
    with:
      teacher: system
      repeats: 7
      temperature: 0.7
      seed: 42
      whole_replies: true
      reply_tokens: 512
      judge_locality: true
      probe: null
      chats: null
      near_questions: 0
    resources: *card
  knowledge:
    uses: eval.retention
    needs: {before: base, after: edit, suites: [mmlu, simpleqa]}
    with: {temperature: 0.7, seed: 42, reply_tokens: 512, judged_by: "${vars.judge}"}
    resources: *card
  mathematics:
    uses: eval.retention
    needs: {before: base, after: edit, suites: [gsm8k]}
    with: {repeats: 3, temperature: 0.7, seed: 42, reply_tokens: 2048}
    resources: *card
  rr:
    uses: eval.mean
    needs: {scores: [evaluate, knowledge, mathematics]}
    with:
      metrics: [updated_locality, updated_mmlu, updated_simpleqa, updated_gsm8k]
      over: [vanilla_locality, vanilla_mmlu, vanilla_simpleqa, vanilla_gsm8k]

sweep:
  seeds: [43, 44, 45]
  objectives: {evaluate.cr_with_portability: max, rr.mean: max}
