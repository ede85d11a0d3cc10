# Teach facts that come as plain sentences, and score them on questions of your own.
# Try: retentia run teach-statements vars.facts=mine.txt vars.questions=mine.csv
name: teach-statements
extends: teach-facts.yaml
without: [stages.evaluate.needs.rehearsal]

vars:
  facts: data/statements.txt  # a sentence on each line
  questions: data/statements-questions.csv  # question, answer, and the sentence as context

stages:
  questions:  # only scored, and never shown to the rehearsal
    uses: data.edits
    with: {path: "${vars.questions}"}
  evaluate:
    needs: {edits: questions}
