# What shrinks each shipped spec. `model` and `probe` are replaced wherever a spec has them.
class-incremental:
  vars: {classes: 4, groups: 2, examples: 1, tests: 1}
compare-editors:
  vars: {facts: data/facts.csv, offset: 0, count: 2, training: {offset: 2, count: 2},
         lambada: data/suites/lambada.jsonl,
         scored_probe: probe.csv, options: &keyed {steps: 2, tag_steps: 4, similar_names: 6}}
  without: [vars.options]
  stages: {rehearse: &rehearse {with: &facts {given_answers: true, generic: generic.txt, questions: 2,
                                              same_subject: 1, other_subjects: 1, generic_tokens: 2,
                                              nearby_tokens: 2, recasts: 1, follow_ups: 1}},
           objective: {with: {metrics: [updated_efficacy, updated_general]}}}  # a random model has no CR
compare-incremental:
  vars: {classes: 4, groups: 2, examples: 1, tests: 1, steps: 1, length: 40}
  stages: {train: {with: {validation_tokens: 40}}}
compare-optimizers:
  vars: {steps: 2}
compare-residuals: &trained
  vars: &small {text: corpus.txt, steps: 4, width: 16, layers: 2}
  stages: {train: &train {with: {batch: 2, validation_tokens: 128}}}
continual-translation:
  vars: {examples: 2, tests: 1, levels: {periods: [32]}}
continue-pretraining:
  vars: {text: corpus.txt, length: 16, suites: [perplexity], count: 1}
  stages: {train: {with: {steps: 2}}}
cortex-ablations:
  vars: {count: 2, variants: {structural: {options: {steps: 2}}}}
  stages: {rehearse: *rehearse}
counterfact:
  vars: {facts: counterfact.json, text: corpus.txt, count: 1, layer: 1, layers: "0:2", steps: 2}
  stages: {statistics: &statistics {with: {tokens: 1024}}}
finetune:
  vars: {epochs: 1, suites: [lambada], count: 1}
finetune-facts:
  vars: {count: 2, epochs: 2}
  stages: {rehearse: *rehearse}
formal-languages:
  vars: {steps: 2}
  stages: {task: &task {with: {train: 32, test: 4, validation: 4}}}
gate-predictability:
  vars: *small
  stages: {train: *train, gates: {with: {validation_tokens: 128}}}
hope-ablations: &hope
  vars: {<<: *small, steps: 2, layers: 1, parameters: 20000}
  stages: {train: *train}
hope-language-model: *hope
hope-haystack:
  vars: {steps: 2}
  stages: {task: *task}
hope-positions:
  <<: *hope
  stages: {train: *train, positions: {with: {lengths: [24, 48], targets: 8, count: 1}}}
lifelong:
  vars: {steps: 2, width: 16, parameters: 20000, count: 2}
  stages:
    corpus: {with: {size: 20000, vocabulary: 300}}
    train: *train
    rehearse: *rehearse
    objective: {with: {metrics: [updated_efficacy]}}
long-context:
  vars: {lengths: [384], count: 1}
long-sequence:
  vars: {facts: data/facts.csv, count: 2, score_every: 1, options: {steps: 2, ordinary_tokens: 128}}
paper/cortex-14b: &paper
  vars: {facts: zsre.json, count: 2, judge: tiny, gpu: 0, mmlu: data/suites/mmlu,
         simpleqa: data/suites/simpleqa.csv, gsm8k: data/suites/gsm8k.jsonl,
         writes: {structural: {epochs: 2}}}
  stages:
    mmlu: &one {with: {count: 1}}
    simpleqa: *one
    gsm8k: *one
    rehearse: {with: {generic: generic.txt, generic_tokens: 2, answer_tokens: 2, retries: 0}}
    evaluate: &short {with: {reply_tokens: 2}}
    knowledge: *short
    mathematics: *short
paper/cortex-batch: *paper
pretrain: *trained
recall:
  vars: {steps: 2}
  stages: {task: *task}
residual-ablations: *trained
residual-stress: *trained
retention:
  vars: {records: 1, count: 1}
  stages:
    rehearse: *rehearse
    edit: &consolidate {with: {steps: 2}}
    evaluate: {with: {reply_tokens: 4, truncate: true}}
sequential-edit:
  vars: {count: 2, options: {steps: 2}}
  stages: {rehearse: *rehearse, statistics: *statistics}
suppress-knowledge:
  vars: {count: 1, probes: 1, method: &method {options: {steps: 2}}}
  stages:
    rehearse: {with: {given_answers: true, generic: generic.txt, prompts: 2, neighbours: 1, nearby: 2}}
    evaluate: &evaluate {with: {reply_tokens: 4}}
sweep-facts:
  vars: {count: 2}
  stages: {rehearse: *rehearse, consolidate: *consolidate}
teach-api:
  vars: {packages: data/api/brindle, method: *method}
  stages:
    rehearse: {with: {generic: generic.txt, proposals: 1, variations: 1, nearby: 1, reply_tokens: 4}}
    evaluate: *evaluate
teach-document:
  vars: {document: manual.pdf, questions: probe.csv, method: {name: study, options: {epochs: 1, width: 4}}}
  stages:
    rehearse: {with: {generic: generic.txt, generic_tokens: 2, questions: 1, keywords: 2, unrelated: 0}}
    evaluate: *evaluate
teach-experience:
  vars: {method: *method}
  stages:
    data: {with: {training_tasks: 1, test_tasks: 1, shown: 1}}
    rehearse: {with: {generic: generic.txt}}
    evaluate: {with: {turns: 1, action_tokens: 2}}
teach-facts:
  vars: {count: 2}
  stages: {rehearse: *rehearse}
teach-statements:
  vars: {count: 1, write: structural}
  stages: {rehearse: *rehearse, consolidate: {with: {steps: 2}}, questions: {with: {count: 2}}}
teach-persona:
  vars: {judge: tiny, prompts: generic.txt, method: *method}
  stages:
    data: {with: {count: 3}}
    rehearse: {with: {proposals: 0, reply_tokens: 3}}
    evaluate: *evaluate
zero-shot:
  vars: {folder: tasks, tasks: [local_lambada], averaged: [vanilla_local_lambada/acc], count: 2}
