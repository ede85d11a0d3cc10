# Hope and its baselines on a MAD task (arXiv 2403.17844), at equal parameters and tokens.
# Each gets its own rate on one draw of the task, and is scored on another with three seeds.
# Run: retentia sweep recall
name: recall
extends: _task.yaml

vars:
  # Or fuzzy-recall, noisy-recall, selective-copy, compression or memorisation.
  task: {name: recall, options: {length: 64}}
  draw: 0  # the seed of the examples
  steps: 400
  lr: 1e-2
  architecture: hope
  architectures:
    hope: {mixer: "${vars.hope}", channel: {name: cms, options: {periods: [16, 32]}}}
    hope-fixed-rate:
      mixer: ${vars.hope}
      channel: {name: cms, options: {periods: [16, 32], learn_rate: false}}
    hope-rate-0: {mixer: "${vars.hope}", channel: {name: cms, options: {periods: [16, 32], rate: 0}}}
    transformer: {mixer: {name: attention, options: {convolution: true}}, channel: swiglu}
    titans: {mixer: {name: titans, options: "${vars.memory}"}, channel: swiglu}
    deltanet: {mixer: deltanet, channel: swiglu}
  hope: {name: hope, options: "${vars.memory}"}
  memory: {chunk: 4, read: written}  # 16 chunks, and the read that the other baselines have

stages:
  task:
    with: {task: "${vars.task}", seed: "${vars.draw}"}
  train:
    with:
      backbone:
        layers: 2
        parameters: 48000
        mixer: ${vars.architectures.${vars.architecture}.mixer}
        channel: ${vars.architectures.${vars.architecture}.channel}

sweep:
  grid:
    vars.architecture: [hope, hope-rate-0, transformer, titans, deltanet]
    vars.lr: [1e-2, 2e-2]
  widen: vars.lr
  seeds: [0]
  objectives: {evaluate.accuracy: max}
  test: {per: [vars.architecture], seeds: [1, 2, 3], with: {vars.draw: 1}}
