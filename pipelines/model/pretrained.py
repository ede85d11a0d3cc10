"""The stage `model.pretrained`."""

from retentia.orchestration import Context, ModelSource, stage


@stage
def pretrained(ctx: Context, *, name: ModelSource) -> None:
    """A pretrained decoder, dense or a mixture of experts, from the Hugging Face hub or a folder.

    The architecture and the tokenizer are checked before any weights are fetched.

    `name` may also be a PEFT adapter. It is merged into the model beside it, or else into the one
    that `adapter_config.json` names, and keeps its own tokenizer and new tokens. The merged weights
    are stored in float32, and checked against the logits with the adapter attached. Learnt prompts,
    and adapters that do not fit, are refused.

    Args:
        name: `owner/name`, `owner/name@revision`, or a Transformers folder. The weights must be
            safetensors, and a model's own code is never run.
    """
    from retentia.components.models.pretrained import store_hub_model, store_local_model

    if name.folder is None:
        parameters = store_hub_model(name.name, name.revision, ctx.output)
    else:
        parameters = store_local_model(name.folder, ctx.output)
    ctx.log({"parameters": parameters})
