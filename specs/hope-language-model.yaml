# Hope (arXiv 2512.24695) beside its baselines, at equal parameters and tokens.
# Run one: retentia run hope-language-model vars.text=my-corpus.txt
# Run all, each at its own rate and with three seeds: retentia sweep hope-language-model
name: hope-language-model
extends: _language-model.yaml

vars:
  test_text: null  # for the sweep's winners; with null, the text that their rates were chosen on
  steps: 200
  layers: 2
  parameters: 120000  # the FFNs are sized to give so many
  residual: vanilla
  architecture: hope
  architectures:
    hope: {mixer: "${vars.hope}", channel: "${vars.cms}"}
    hope-rate-0: {mixer: "${vars.hope}", channel: "${vars.frozen_cms}"}
    hope-attention: {mixer: "${vars.attention}", channel: "${vars.cms}"}
    transformer: {mixer: "${vars.attention}", channel: swiglu}
    titans: {mixer: {name: titans, options: {chunk: 16, read: written}}, channel: swiglu}
    deltanet: {mixer: deltanet, channel: swiglu}
    linear-attention: {mixer: linear-attention, channel: swiglu}
    comba: {mixer: comba, channel: swiglu}
    rwkv7: {mixer: rwkv7, channel: swiglu}
    lstm: {mixer: lstm, channel: swiglu}
    srwm: {mixer: srwm, channel: swiglu}
  attention: {name: attention, options: {convolution: true}}  # as the recurrent mixers have
  hope: {name: hope, options: {chunk: 16, read: written}}  # the read that the baselines have
  cms: {name: cms, options: {periods: [64, 128]}}
  frozen_cms: {name: cms, options: {periods: [64, 128], rate: 0}}  # the control for levels

stages:
  train:
    with:
      backbone:
        parameters: ${vars.parameters}
        mixer: ${vars.architectures.${vars.architecture}.mixer}
        channel: ${vars.architectures.${vars.architecture}.channel}
        residual: ${vars.residual}
      batch: 4
      length: 256  # 16 chunks

sweep:
  grid:
    vars.architecture: [hope, hope-rate-0, hope-attention, transformer, titans, deltanet,
                        linear-attention, comba, rwkv7, lstm, srwm]
    vars.lr: [5e-3, 1e-2]
  widen: vars.lr
  seeds: [0]
  objectives: {train.val_loss: min}
  test:
    per: [vars.architecture]
    seeds: [1, 2, 3]
    with: {stages.corpus.with.validation_text: "${vars.test_text}"}
