# The models of recall on needles in filler, at up to four times their training length.
# Run: retentia sweep hope-haystack, or with vars.task.name=babi
name: hope-haystack
extends: recall.yaml
without: [sweep.objectives]

vars:
  task: {name: needle}
  steps: 300

sweep:
  objectives: {evaluate.length_1x: max, evaluate.length_4x: max}
