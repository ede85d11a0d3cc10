# Teach a model a document, and ask about it with the document out of view.
# Try: retentia run teach-document vars.document=manual.pdf
name: teach-document
extends: _lesson.yaml

vars:
  writer: null  # a larger model or an endpoint, to write the rehearsal's questions
  judge: null  # a larger model or an endpoint, to judge the replies
  document: data/document/example.md  # text, Markdown, HTML, PDF, DOCX, or a folder of them
  questions: null  # your own, with the columns question,answer; else generated ones are held out
  corrected: null  # an earlier run's rehearsal.csv, as you changed it
  method: study  # see `retentia stages study`
  answers: teacher  # short ones that the model writes; or passage, for the editor recite

stages:
  data:
    uses: data.document
    with: {path: "${vars.document}", questions: "${vars.questions}"}
  rehearse:
    uses: rehearse.document
    with:
      answers: ${vars.answers}
      corrected: ${vars.corrected}
      written_by: ${vars.writer}
      seed: ${vars.seed}
  evaluate:
    uses: eval.document
    with: {judged_by: "${vars.judge}"}
