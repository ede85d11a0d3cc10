# What the manual of version 0.1.0 showed. Specs that follow it must keep working.

specs: [class-incremental, compare-editors, compare-optimizers, compare-residuals,
  continual-translation, cortex-ablations, counterfact, formal-languages, gate-predictability,
  hope-ablations, hope-language-model, lifelong, long-context, paper/cortex-14b, paper/hope-1.3b,
  paper/hope-760m, paper/m3-vit, paper/simplehc-15b, paper/simplehc-30b, paper/simplehc-stress,
  pretrain, recall, residual-ablations, residual-stress, retention, sequential-edit,
  suppress-knowledge, sweep-facts, teach-api, teach-document, teach-experience, teach-facts,
  teach-persona, zero-shot]

# The inputs of each stage, then its options.
stages:
  cortex.consolidate:
    needs: [model, rehearsal]
    with: [write, width, layers, init, whiten, experts, attention, fit, ridge, protocol, optimizer,
      lr, warmup, weight_decay, clip, steps, rounds, fact_batch, nearby_batch, generic_batch,
      temperature, top_k, tail, alpha, beta, retention_weight, opening_share, silence, loss_on,
      average, seed, dtype, activation_checkpointing, pack_tokens]
  cortex.rehearse:
    needs: [model, edits]
    with: [contexts, questions, recasts, proposals, temperature, same_subject, other_subjects,
      fragments, nearby_tokens, given_answers, generic, generic_tokens, probe, seed, dtype]
  data.api:
    needs: []
    with: [path, columns]
  data.biographies:
    needs: []
    with: [residents, size, vocabulary, seed]
  data.corpus:
    needs: []
    with: [text, dataset, column, tokenizer, vocabulary, validation, validation_bytes,
      validation_text, shard_tokens, seed]
  data.document:
    needs: []
    with: [path, questions, columns, part_words]
  data.edits:
    needs: []
    with: [path, count, offset, seed, keep_last, columns, sheet]
  data.experience:
    needs: []
    with: [environment, trajectories, columns, training_tasks, test_tasks, offset, shown]
  data.intents:
    needs: []
    with: [path, test, groups, classes, offset, examples, tests, seed, columns, sheet]
  data.languages:
    needs: []
    with: [path, examples, tests, seed, columns, sheet]
  data.newcomers:
    needs: [people]
    with: [count, offset, locality]
  data.persona:
    needs: []
    with: [path, example_turns, choices, questions, count, offset, columns]
  data.suite:
    needs: []
    with: [suite, path, dataset, count, seed, shots, examples, columns, name]
  data.suppression:
    needs: []
    with: [path, count, offset, probes, columns]
  data.task:
    needs: []
    with: [task, train, test, validation, seed]
  diagnose.gates:
    needs: [model, corpus]
    with: [group, steps, batch, length, lr, validation_tokens, seed]
  diagnose.gradient_spread:
    needs: [model]
    with: [window]
  diagnose.paths:
    needs: [model, corpus]
    with: [batch, length]
  diagnose.saved_activations:
    needs: []
    with: [residual, width, layers, tokens]
  edit.batch:
    needs: [model, edits, rehearsal, statistics, hypernetwork]
    with: [method, seed, dtype]
  edit.hypernetwork:
    needs: [model, edits]
    with: [layers, rank, steps, edit_batch, locality_batch, locality_weight, lr, step_size_lr,
      invented, generic, seed, dtype]
  edit.sequential:
    needs: [model, edits, rehearsal, statistics, hypernetwork]
    with: [method, rehearsed_by, diverged, score_every, score_facts, probe, reply_tokens, seed,
      dtype]
  edit.single:
    needs: [model, edits, rehearsal, statistics, hypernetwork]
    with: [method, diverged, seed, dtype]
  edit.statistics:
    needs: [model]
    with: [layers, text, tokens, seed, dtype]
  eval.api:
    needs: [before, data, after, rehearsal]
    with: [run_code, samples, k, temperature, reply_tokens, seconds, memory_mb, probe, plain_tasks,
      seed, dtype]
  eval.babi:
    needs: [model]
    with: [stories, tasks, lengths, count, filler, chat, dtype, seed]
  eval.class_incremental:
    needs: [model, classes]
    with: [method, dtype, seed]
  eval.consolidation:
    needs: [before, after, edits, rehearsal]
    with: [probe, reply_tokens, min_gap, dtype]
  eval.context_perplexity:
    needs: [model]
    with: [text, lengths, targets, count, dtype]
  eval.counterfact:
    needs: [before, after, edits]
    with: [dtype]
  eval.document:
    needs: [before, data, after, rehearsal]
    with: [retrieved, reply_tokens, probe, min_gap, dtype]
  eval.experience:
    needs: [before, data, after, rehearsal]
    with: [environment, turns, action_tokens, probe, dtype]
  eval.harness:
    needs: [before, after, rehearsal]
    with: [tasks, folder, count, shots, chat, metric, batch_size, seed, run_code, dtype]
  eval.long_qa:
    needs: [model]
    with: [path, format, count, longest, reply_tokens, chat, dtype, seed]
  eval.mean:
    needs: [scores]
    with: [metrics]
  eval.needle:
    needs: [model]
    with: [kinds, lengths, count, filler, chat, dtype, seed]
  eval.persona:
    needs: [before, data, after, rehearsal, judge]
    with: [endpoint, trait, opposite, reply_tokens, probe, min_gap, dtype]
  eval.retention:
    needs: [before, suites, after, rehearsal]
    with: [chat, repeats, temperature, seed, reply_tokens, truncate, run_code, dtype]
  eval.suppression:
    needs: [before, data, after, rehearsal]
    with: [probe, reply_tokens, min_gap, dtype]
  eval.task:
    needs: [model, task]
    with: [batch, samples, dtype]
  eval.translation:
    needs: [model, languages]
    with: [levels, prompt_tokens, into, dtype]
  hope.convert:
    needs: [model]
    with: [periods, rate, rates, clip, meta, layers, layer_periods]
  model.export:
    needs: [model, scores]
    with: [at, record, adapter, multiple, dtype]
  model.pretrained:
    needs: []
    with: [name]
  model.rewind:
    needs: [model]
    with: [at]
  rehearse.api:
    needs: [model, data]
    with: [run_code, proposals, variations, nearby, temperature, reply_tokens, seconds, memory_mb,
      generic, generic_tokens, probe, seed, dtype]
  rehearse.document:
    needs: [model, data, writer]
    with: [answers, passage_words, questions, keywords, corrected, held_out, unrelated, generic,
      generic_tokens, probe, seed, dtype]
  rehearse.experience:
    needs: [model, data]
    with: [targets, generic, generic_tokens, probe, dtype]
  rehearse.persona:
    needs: [model, data]
    with: [prompts, proposals, temperature, generic, reply_tokens, probe, seed, dtype]
  rehearse.suppression:
    needs: [model, data]
    with: [prompts, neighbours, nearby, nearby_tokens, temperature, given_answers, generic,
      generic_tokens, probe, seed, dtype]
  train.image_classifier:
    needs: []
    with: [images, vit, steps, batch, accumulate, optimizer, lr, weight_decay, schedule, clip,
      validate_every, dtype, seed]
  train.language_model:
    needs: [corpus, model]
    with: [backbone, steps, batch, length, accumulate, optimizer, lr, weight_decay, schedule, clip,
      validate_every, validation_tokens, separate_documents, dtype, compile, checkpointing, sharded,
      seed]
  train.task:
    needs: [task]
    with: [backbone, steps, batch, optimizer, lr, weight_decay, schedule, clip, validate_every,
      dtype, seed]

# The methods that a spec picks by name, with their options.
methods:
  editor:
    structural: [width, layers, attention, lr, weight_decay, clip, steps, fact_batch, nearby_batch,
      generic_batch, kept_tokens, replay, replay_store, replay_per_edit, replayed, replay_batch,
      temperature, top_k, tail, alpha, beta, opening_share, average, activation_checkpointing,
      pack_tokens, init, whiten, silence, experts, fit, ridge]
    synaptic: [width, layers, attention, lr, weight_decay, clip, steps, fact_batch, nearby_batch,
      generic_batch, kept_tokens, replay, replay_store, replay_per_edit, replayed, replay_batch,
      temperature, top_k, tail, alpha, beta, opening_share, average, activation_checkpointing,
      pack_tokens]
    recite: [readings, opening_tokens, epochs, lr, noise, threshold]
    lora-kl: [width, layers, attention, lr, weight_decay, clip, steps, fact_batch, nearby_batch,
      generic_batch, kept_tokens, replay, replay_store, replay_per_edit, replayed, replay_batch,
      temperature, top_k, tail, alpha, beta, opening_share, average, activation_checkpointing,
      pack_tokens]
    lora-ce: [rank, layers, lr, epochs, batch, stop_loss]
    on-policy: [rank, layers, lr, epochs, batch, stop_loss, questions, sampling_temperature,
      cut_below, teacher_temperature, forward_weight]
    deep-distillation: [rank, layers, lr, epochs, batch, stop_loss, questions, proposals, summaries,
      summary_tokens, hidden_weight]
    test-time: [rank, layers, lr, epochs, batch, stop_loss, form]
    cms: [periods, rate, rates, clip, meta, layers, layer_periods, readings, targets, rank]
    rome: [prompt, prefixes, contexts_per_step, steps, lr, clamp, weight_decay, essence, stop_loss,
      layer, damping]
    memit: [prompt, prefixes, contexts_per_step, steps, lr, clamp, weight_decay, essence, stop_loss,
      layers, preservation, damping]
    alphaedit: [prompt, prefixes, contexts_per_step, steps, lr, clamp, weight_decay, essence,
      stop_loss, layers, null_share, threshold, ridge]
    wise: [layer, steps, lr, whiten, stop_loss, prefixes, irrelevant, alpha, beta, gamma,
      threshold_ratio, mask_ratio, edits_per_shard, shards, density]
    mend: [scale]
  environment:
    textworld: [rooms, objects, quest_lengths, theme, goal_only]
    alfworld: [files, test_split, turns]
    shop: [turns]
  mixer:
    attention: [heads, head_size, rope_base, window, full_every, head_gates, key_heads]
    mla: [heads, head_size, rope_base, window, full_every, head_gates, query_rank, key_rank,
      rope_size]
    hope: [heads, head_size, form, expansion, rule, chunk, read, step, clip, anchor, momentum,
      decay, eta_max, eta_bias, alpha_bias, projection_chunk, adaptive]
    titans: [heads, head_size, form, expansion, rule, chunk, read, step, clip, anchor, momentum,
      decay, eta_max, eta_bias, alpha_bias]
    linear-attention: [heads, head_size, chunk]
    deltanet: [heads, head_size, chunk, beta_max]
    comba: [heads, head_size, chunk]
    rwkv7: [heads, head_size]
    lstm: [cells]
    srwm: [heads, head_size]
  channel:
    swiglu: []
    moe: [experts, active, shared, width, dense_layers, balance]
    cms: [periods, rate, rates, clip, meta, variant]
  residual:
    vanilla: []
    hc: [streams, mix]
    mhc: [streams, group, read, write, mix, reuse_gates, corrections, rounds, last_axis]
    identityhc: [streams, group, read, write, mix, reuse_gates, corrections, rounds, last_axis]
    simplehc: [streams, group, read, write, mix, reuse_gates, corrections, rounds, last_axis]
  optimizer:
    adamw: [betas, eps]
    muon: [lr, momentum, nesterov]
    m3: [lr, mode, betas, alpha, period, eps]
    dgd: [lr, erase]
    delta-momentum: [lr, momentum, erase]
    deep-momentum: [lr, momentum, hidden, orthogonalise, seed]
  task:
    parity: [bin0, bin1]
    aa: [bin0, bin1]
    abab: [bin0, bin1]
    anbn: [bin0, bin1]
    anbncn: [bin0, bin1]
    shuffle2: [bin0, bin1]
    recall: [vocabulary, length, noise_words, noise]
    noisy-recall: [vocabulary, length, noise_words, noise]
    fuzzy-recall: [vocabulary, length, span]
    selective-copy: [vocabulary, length, copied]
    compression: [vocabulary, length]
    memorisation: [vocabulary, length]
  classifier:
    hope: [periods, rate, rates, clip, meta, layers, layer_periods, targets, prompt_tokens]
    icl: [prompt_tokens]
    ewc: [strength, lr, epochs, batch, layers]
    inca: [shortlist, shrinkage, summary_tokens]
