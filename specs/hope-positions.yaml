# What the models of hope-language-model gain from more context, also beyond the training length.
# Run: retentia sweep hope-positions vars.text=my-corpus.txt vars.test_text=a-book.txt
name: hope-positions
extends: hope-language-model.yaml

stages:
  positions:
    uses: eval.context_perplexity
    needs: {model: train}
    with: {text: "${vars.test_text}", lengths: [96, 256, 1024], count: 32}

sweep:  # the inherited train.val_loss comes first, and so chooses each model's rate
  objectives: {positions.bits_per_byte_96: min, positions.bits_per_byte_1024: min}
