# Formal languages (arXiv 2512.24695, table 5): train on lengths up to 50, test up to 100.
# Run: retentia run formal-languages vars.mixer=hope vars.language=parity
name: formal-languages
extends: _task.yaml

vars:
  language: parity  # or aa, abab, anbn, anbncn, shuffle2
  mixer: hope
  draw: 0  # the seed of the strings
  lr: 2e-2
  mixers:
    hope:  # its main memory alone adapts, and there is no CMS; see docs/results.md
      layers: 1
      mixer:
        name: hope
        options: {heads: 8, chunk: 1, momentum: 0, step: literal, eta_bias: 1,
                  form: matrix, anchor: zero, adaptive: [main]}
    attention: {layers: 2, mixer: {name: attention, options: {rope_base: null, convolution: true}}}
    deltanet: {layers: 2, mixer: deltanet}
    deltanet-negative: {layers: 2, mixer: {name: deltanet, options: {beta_max: 2}}}
    titans: {layers: 2, mixer: {name: titans, options: {chunk: 8}}}
    linear-attention: {layers: 2, mixer: linear-attention}
    comba: {layers: 2, mixer: comba}
    rwkv7: {layers: 2, mixer: rwkv7}
    lstm: {layers: 1, mixer: lstm}
    srwm: {layers: 1, mixer: srwm}

stages:
  task:
    with: {task: "${vars.language}", seed: "${vars.draw}"}
  train:
    with:
      backbone:
        parameters: 25000
        layers: ${vars.mixers.${vars.mixer}.layers}
        mixer: ${vars.mixers.${vars.mixer}.mixer}
      weight_decay: 0

sweep:
  grid:
    vars.mixer: [hope, attention, deltanet, deltanet-negative, lstm]
    vars.language: [parity, aa, abab]
    vars.lr: [1e-2, 2e-2]
  widen: vars.lr
  seeds: [0]
  # Most languages have one string of each length, so the longer ones take no part in the choice.
  objectives: {train.val_loss: min, evaluate.bin1: max}
  test: {per: [vars.mixer, vars.language], seeds: [1, 2, 3], with: {vars.draw: 1}}
