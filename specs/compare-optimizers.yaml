# The optimizers of Nested Learning (arXiv 2512.24695) beside Muon and AdamW, on a small ViT.
# Run: retentia sweep compare-optimizers
# Each rate had the lowest validation loss of five, on the digits; docs/results.md has the rest.
name: compare-optimizers

vars:
  images: null  # a folder with a subfolder for each class; null is scikit-learn's digits
  vit: {image_size: 8, patch_size: 4, width: 32, layers: 2, heads: 2}
  steps: 150
  optimizer: {name: m3, options: {}}
  lr: 1e-2  # AdamW's, which under any other optimizer trains all but the hidden matrices
  seed: 0

stages:
  train:
    uses: train.image_classifier
    with:
      images: ${vars.images}
      vit: ${vars.vit}
      steps: ${vars.steps}
      optimizer: ${vars.optimizer}
      lr: ${vars.lr}
      seed: ${vars.seed}

sweep:
  grid:
    vars.optimizer:
      - {name: adamw}
      - {name: muon, options: {lr: 1e-2}}
      - {name: m3, options: {mode: ema, lr: 1e-5}}
      - {name: m3, options: {mode: literal, lr: 1e-4}}
      - {name: delta-momentum, options: {lr: 0.1}}
      - {name: deep-momentum, options: {lr: 0.03}}
      - {name: dgd, options: {lr: 1e-4}}
      - {name: dgd, options: {erase: 0, lr: 3}}
  seeds: [0, 1, 2]
  objectives: {train.val_loss: min}
