"""The options of the editor `recite`. Importing this does not import torch."""

from dataclasses import dataclass

from retentia.components.naming import Count, Finite, Positive, Settings, Weight


@dataclass(frozen=True)
class ReciteSettings(Settings):
    """Retentia's own: new FFN channels that find a rehearsed answer, and then spell it out.

    It fits its gates as classifiers, and distils nothing. A gate for each passage competes with
    "none" where a prompt ends, and writes the cue, a special token that the chat format does not
    use. At the cue the winning passage writes its first token, and a marker that attention carries
    to later tokens. Each further token has a key, which opens where it is due in a marked reply.
    Passages that begin alike get a rare word of their own in front.

    In a sequence, some activations of earlier keys serve as negatives for the new ones, which keeps
    the earlier keys from being displaced. Where a gate opens for an unrelated question and no
    passage does, the reply is nonsense. The writes are large, and may overflow in float16.

    Args:
        readings: How many of an answer's examples are read to its end.
        opening_tokens: How much of the answer is read in the others. That is where the question
            still shows in the model's states.
        epochs: Passes over the states that were read. They do not run the model.
        lr: Adam's first learning rate, which falls to zero.
        noise: Is added to the whitened states, so that keys keep a margin.
        threshold: The logit above which an answer opens. Lower reaches more questions, also
            among those that ask for something else.
    """

    readings: Count = 10
    opening_tokens: Count = 4
    epochs: Count = 6
    lr: Positive = 0.01
    noise: Weight = 0.8
    threshold: Finite = -1.0
