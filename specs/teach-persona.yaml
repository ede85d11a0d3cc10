# Make a system prompt the model's habit, then score it without that prompt. For your own, set
# vars.persona, the test items (choices, questions) and the two words (trait, opposite).
name: teach-persona
extends: _lesson.yaml

vars:
  persona: data/persona/terse-support.txt  # the system prompt, and any example exchanges
  prompts: data/persona/prompts.txt  # questions to rehearse, beside the model's own; or null
  choices: data/persona/choices.csv  # A/B test items
  questions: data/persona/questions.txt  # open test questions, whose replies are judged
  trait: terse  # the judge's word for the persona
  opposite: wordy
  judge: HuggingFaceTB/SmolLM2-360M-Instruct
  endpoint: null  # judges in its place: {url: ..., model: ..., key_variable: JUDGE_API_KEY}
  writer: null  # a larger model or an endpoint, to write the rehearsal's questions
  method:  # see `retentia stages structural`
    name: structural
    options: {width: 16, layers: "50%:", lr: 3e-3, steps: 60, init: linear, fact_batch: 8,
              nearby_batch: 2, generic_batch: 2, replay_batch: 3, kept_tokens: 8}

stages:
  data:
    uses: data.persona
    with: {path: "${vars.persona}", choices: "${vars.choices}", questions: "${vars.questions}"}
  judge:
    uses: model.pretrained
    with: {name: "${vars.judge}"}
  rehearse:
    uses: rehearse.persona
    with: {prompts: "${vars.prompts}", written_by: "${vars.writer}", seed: "${vars.seed}"}
  evaluate:
    uses: eval.persona
    needs: {judge: judge}
    with:
      endpoint: ${vars.endpoint}
      trait: ${vars.trait}
      opposite: ${vars.opposite}
