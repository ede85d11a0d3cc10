# Teach a model a document, and ask about it with the document out of view.
# Try: retentia run teach-document vars.document=manual.pdf
name: teach-document
extends: _lesson.yaml

vars:
  writer: ${vars.model}  # writes the rehearsal; it may be a larger one
  document: data/document/example.md  # text, Markdown, HTML, PDF, DOCX, or a folder of them
  questions: null  # your own, with the columns question,answer; else generated ones are held out
  corrected: null  # an earlier run's rehearsal.csv, as you changed it
  method: recite  # see `retentia stages recite`

stages:
  data:
    uses: data.document
    with: {path: "${vars.document}", questions: "${vars.questions}"}
  writer:
    uses: model.pretrained
    with: {name: "${vars.writer}"}
  rehearse:
    uses: rehearse.document
    needs: {writer: writer}
    with: {corrected: "${vars.corrected}", seed: "${vars.seed}"}
  evaluate:
    uses: eval.document
