# The ablations of Cortex (arXiv 2610.20399) on a sequence of facts: replay, the hidden-state MSE,
# width and rank, attention, and our own start and guard. All share one rehearsal.
# Run: retentia sweep cortex-ablations
name: cortex-ablations
extends: _sequence.yaml

vars:
  variant: structural
  variants:
    fitted: {name: keyed}  # no part of Cortex: Retentia's own editor, to compare with
    fitted_no_replay: {name: keyed, options: {replay: none}}

    structural: {name: structural}  # the paper's write, at width 4
    structural_plain: {name: structural, options: {init: linear, guard: false, certain_answer: false}}
    structural_soft: {name: structural, options: {certain_answer: false}}
    structural_no_guard: {name: structural, options: {guard: false}}
    structural_no_replay: {name: structural, options: {replay: none}}
    structural_pairs: {name: structural, options: {replay: pairs}}
    structural_mse: {name: structural, options: {alpha: 1}}
    structural_width_1: {name: structural, options: {width: 1}}  # more for a long answer
    structural_width_16: {name: structural, options: {width: 16}}

    synaptic: {name: synaptic}  # at rank 4
    synaptic_plain:  # without the penalty, more kept examples must hold it
      name: synaptic
      options: &plain {init: linear, lr: 2e-3, nearby_batch: 4, generic_batch: 4}
    synaptic_no_replay: {name: synaptic, options: {replay: none}}
    synaptic_mse: {name: synaptic, options: {alpha: 1}}
    synaptic_rank_1: {name: synaptic, options: {width: 1}}  # more for a long answer
    synaptic_rank_16: {name: synaptic, options: {width: 16}}
    synaptic_attention: {name: synaptic, options: {<<: *plain, attention: true}}  # beside plain
    lora_kl: {name: lora-kl}

stages:
  edit:
    with:
      method: ${vars.variants.${vars.variant}}
      score_every: null

sweep:
  grid:
    vars.variant: [fitted, fitted_no_replay, structural, structural_plain, structural_soft,
                   structural_no_guard, structural_no_replay, structural_pairs, structural_mse,
                   structural_width_1, structural_width_16, synaptic, synaptic_plain,
                   synaptic_no_replay, synaptic_mse, synaptic_rank_1, synaptic_rank_16,
                   synaptic_attention, lora_kl]
  objectives: {evaluate.cr: max, evaluate.rr: max}
