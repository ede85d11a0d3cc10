# The ablations of Hope (arXiv 2512.24695, table 6) and the number of CMS levels, on the model of
# hope-language-model. Run: retentia sweep hope-ablations vars.text=my-corpus.txt
name: hope-ablations
extends: hope-language-model.yaml
without: [vars.architectures]

vars:
  architectures:
    hope: {mixer: "${vars.hope}", channel: "${vars.cms}"}
    no_dgd:
      mixer: {name: hope, options: {chunk: 16, read: written, rule: delta}}
      channel: ${vars.cms}
    no_momentum:
      mixer: {name: hope, options: {chunk: 16, read: written, momentum: 0}}
      channel: ${vars.cms}
    no_decay:
      mixer: {name: hope, options: {chunk: 16, read: written, decay: false}}
      channel: ${vars.cms}
    fixed_k:
      mixer: {name: hope, options: {chunk: 16, read: written, adaptive: [v, q, eta, alpha, main]}}
      channel: ${vars.cms}
    fixed_v:
      mixer: {name: hope, options: {chunk: 16, read: written, adaptive: [k, q, eta, alpha, main]}}
      channel: ${vars.cms}
    fixed_q:
      mixer: {name: hope, options: {chunk: 16, read: written, adaptive: [k, v, eta, alpha, main]}}
      channel: ${vars.cms}
    rate_0: {mixer: "${vars.hope}", channel: "${vars.frozen_cms}"}
    no_cms: {mixer: "${vars.hope}", channel: swiglu}
    one_level: {mixer: "${vars.hope}", channel: {name: cms, options: {periods: [128]}}}
    three_levels: {mixer: "${vars.hope}", channel: {name: cms, options: {periods: [32, 64, 128]}}}

sweep:
  grid:
    vars.architecture: [hope, no_dgd, no_momentum, no_cms, fixed_k, fixed_v, fixed_q, one_level,
                        three_levels, no_decay, rate_0]
