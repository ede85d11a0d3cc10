import json
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import torch
import yaml
from markdown_it import MarkdownIt
from safetensors.torch import load_file, save_file

from retentia.components.data.records import Record
from retentia.components.editing.baselines.lora_ce import LoraCe
from retentia.components.editing.baselines.lora_settings import LoraSettings
from retentia.components.editing.interface import Bench, Case
from retentia.components.editing.protocols import EditLog
from retentia.components.models import export as exporting
from retentia.components.models import folder as folders
from retentia.components.models import memory, weights
from retentia.components.models.chat import Chat
from retentia.components.models.delta import merge_delta
from retentia.components.models.folder import load_model, load_tokenizer, save_edited
from retentia.components.models.generation import Request, generate
from retentia.components.models.manifest import Manifest, write_manifest
from retentia.components.models.pretrained import store_local_model
from retentia.orchestration.stages.context import Producer
from retentia.pipelines.model.export import export
from tests.components.models.writes import channels, products
from tests.tiny import LAYOUTS, tiny_model, tiny_tokenizer, write_tiny_model

TOKENS = torch.arange(5, 25)[None]
QUESTION, ANSWER = "Who wrote Salt?", "Milo"
FACTS = [(f"Question {number}?", f"Answer {number}") for number in (1, 2, 3)]
FAMILIES = ("llama", "gpt2", "gemma3", "mixtral", "gpt_oss", "granitemoe")
ELSEWHERE = """
import json, sys
from pathlib import Path

sys.modules["retentia"] = None  # so that importing it fails
import torch
from peft import PeftModel
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

torch.set_grad_enabled(False)
root, found, replies = Path(sys.argv[1]), {}, {}
for name, base in json.loads(sys.argv[2]).items():
    model = AutoModelForCausalLM.from_pretrained(base or root / name)
    model = PeftModel.from_pretrained(model, root / name) if base else model
    found[name] = model(torch.arange(5, 25)[None]).logits
    if name.startswith("taught"):
        tokenizer = AutoTokenizer.from_pretrained(root / name)
        chat = [{"role": "user", "content": sys.argv[3]}]
        ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
        reply = model.generate(**ids, max_new_tokens=12)[0, ids["input_ids"].shape[1] :]
        replies[name] = tokenizer.decode(reply, skip_special_tokens=True)
save_file(found, root / "logits.safetensors")
print(json.dumps(replies))
"""


@dataclass
class Recorder:
    output: Path
    producers: dict = field(default_factory=dict)
    notes: list = field(default_factory=list)

    def producer(self, folder):
        return self.producers.get(folder) or Producer("a stage", folder.name, {}, {}, (), {})

    def log(self, metrics):
        pass

    def note(self, text):
        self.notes.append(text)


def exported(model, output, scores=None, producers=None, **options):
    output.mkdir()
    export(ctx := Recorder(output, producers or {}), model, scores, **options)
    return ctx


def sequence(folder, base, deltas, **options):
    options = {"sequential": True, "editor": "mine", "facts": FACTS[: len(deltas)]} | options
    save_edited(folder, base, [([at], delta) for at, delta in enumerate(deltas)], **options)
    return folder


@torch.no_grad()
def logits(folder, *deltas):
    model = load_model(folder, dtype="float32")
    for delta in deltas:
        merge_delta(model, delta)
    return model(TOKENS).logits


def card(folder):
    return (folder / "README.md").read_text()


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("base"))


@pytest.fixture
def model(base):
    torch.manual_seed(0)
    return load_model(base, dtype="float32")


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory, base):
    """For each export: the logits here, those of its base, and those in a process without us."""
    root, store = tmp_path_factory.mktemp("exports"), tmp_path_factory.mktemp("store")
    cases, expected = {}, {}

    def add(name, original, edited, *, adapter=False):
        with pytest.MonkeyPatch.context() as patch:  # as for a large model
            patch.setattr(weights, "SHARD_BYTES", 300_000)
            patch.setattr(memory, "_SMALL_BYTES", 4096)
            exported(edited, root / name, adapter=adapter)
        cases[name] = str(original) if adapter else None
        expected[name] = (logits(edited), logits(original))

    torch.manual_seed(0)
    for family in FAMILIES:
        original = write_tiny_model(store / family, family)
        model = load_model(original, dtype="float32")
        wide = [products(model, 0) | channels(model, 1), channels(model, 3)]
        add(family, original, sequence(store / f"{family}-wide", original, wide))
        first = sequence(store / f"{family}-1", original, [products(model, 1), products(model, 2)])
        second = sequence(store / f"{family}-2", first, [products(model, 2, rank=3)])
        add(f"{family}-adapter", original, second, adapter=True)

    model = load_model(base, dtype="float32").requires_grad_(False)
    settings = LoraSettings(layers="all", lr=1e-2, epochs=100, stop_loss=0.2)
    editor = LoraCe(Bench(model, load_tokenizer(base), EditLog("cpu")), settings)
    change = editor.edit([Case(0, Record(QUESTION, ANSWER).without_tests())], ())
    taught = sequence(store / "taught", base, [change.delta])
    add("taught", base, taught)
    add("taught-adapter", base, taught, adapter=True)

    command = [sys.executable, "-c", ELSEWHERE, root, json.dumps(cases), QUESTION]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = load_file(root / "logits.safetensors")
    return root, {name: (*expected[name], found[name]) for name in cases}, json.loads(done.stdout)


@pytest.mark.parametrize("form", ["", "-adapter"])
@pytest.mark.parametrize("family", FAMILIES)
def test_an_export_gives_the_same_logits_without_this_project(elsewhere, family, form):
    edited, original, found = elsewhere[1][family + form]
    assert (edited - original).abs().max() > 0.1
    torch.testing.assert_close(found, edited, atol=2e-4, rtol=0)


@pytest.mark.parametrize("name", ["taught", "taught-adapter"])
def test_an_export_answers_the_edited_question_through_its_chat_template(elsewhere, name):
    assert elsewhere[2][name].strip(" .") == ANSWER


@pytest.mark.parametrize("family", FAMILIES)
def test_the_width_is_padded_and_the_folder_names_no_place_on_this_machine(elsewhere, family):
    folder = elsewhere[0] / family
    config = json.loads((folder / "config.json").read_text())
    assert (
        config.get("text_config", config)["n_inner" if family == "gpt2" else "intermediate_size"]
        == 256
    )
    files = [*folder.iterdir(), *(elsewhere[0] / f"{family}-adapter").iterdir()]
    assert not [x for x in files if x.is_symlink() or bytes(folder.parents[1]) in x.read_bytes()]


def test_an_edit_below_a_step_of_bfloat16_is_exact_in_float32_and_kept_in_bfloat16(tmp_path, model):
    model.bfloat16().save_pretrained(original := write_tiny_model(tmp_path / "original"))
    nudge = {"2.down_proj.dense": model.model.layers[2].mlp.down_proj.weight.float() * 1e-3}
    edited = sequence(tmp_path / "edited", original, [nudge])
    exported(edited, tmp_path / "full", multiple=1, dtype="float32")
    exported(edited, tmp_path / "half", multiple=1, dtype="bfloat16")
    assert torch.equal(logits(tmp_path / "full"), logits(edited))
    assert not torch.equal(logits(tmp_path / "half"), logits(original))
    assert not torch.equal(logits(edited), logits(original))


def stored_formats(folder):
    config = json.loads((folder / "config.json").read_text())
    found = {str(x.dtype) for x in load_file(folder / "model.safetensors").values()}
    return {x.removeprefix("torch.") for x in found} | {config["dtype"], config["torch_dtype"]}


@pytest.mark.parametrize("narrow", ["bfloat16", "float16"])
def test_the_format_of_the_base_is_kept_unless_it_loses_a_taught_answer(tmp_path, narrow):
    # Every stream is the same, and two words' logits differ by less than the format can tell.
    model, tokenizer = tiny_model(), tiny_tokenizer()
    first, second = sorted(tokenizer.convert_tokens_to_ids(["Ġbook", "Ġriver"]))
    for weight in model.parameters():
        weight.data.fill_(weight.ndim == 1)
    model.model.embed_tokens.weight.data[:, :2] = model.lm_head.weight.data[first, 0] = 1
    model.lm_head.weight.data[second, 1] = 1
    mlp = model.model.layers[0].mlp
    mlp.gate_proj.weight.data[0, 0] = mlp.up_proj.weight.data[0, 0] = 0.25
    model.to(getattr(torch, narrow)).save_pretrained(
        original := write_tiny_model(tmp_path / "base")
    )
    word = tokenizer.decode([second]).strip()
    cases = {"faint": (1e-5, word), "clear": (1, word), "unlearnt": (1, "x"), "material": (1, "")}
    notes = {}
    for name, (size, answer) in cases.items():
        (change := torch.zeros(32, 48))[1, 0] = size
        facts = [("Who?", answer)]
        edited = sequence(
            tmp_path / f"{name}-", original, [{"0.down_proj.dense": change}], facts=facts
        )
        notes[name] = exported(edited, out := tmp_path / name, multiple=1).notes
        (dtype,) = stored_formats(out)
        assert dtype == (narrow if name in ("clear", "unlearnt") else "float32")
        assert f"weights are in {dtype}" in card(out)
        (reply,) = generate(load_model(out, dtype=dtype), tokenizer, [Request(Chat.of("Who?"), 1)])
        assert reply.tokens == (second,)
    assert "loses 1 of 1" in notes["faint"][0] and not notes["clear"]


def as_mxfp4(weight):
    """Random 4-bit experts [E, in, out]: their stored tensors, and their values."""
    table = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    codes = torch.randint(16, weight.mT.shape, dtype=torch.uint8)
    blocks = (codes[..., 0::2] | codes[..., 1::2] << 4).unflatten(-1, (-1, 16))
    scales = torch.full(blocks.shape[:-1], 127 - 4, dtype=torch.uint8)
    values = torch.cat([table, -table])[codes.long()].mT / 2**4
    return {"_blocks": blocks.contiguous(), "_scales": scales}, values


def as_fp8(weight):
    stored = (weight.float() * 4).to(torch.float8_e4m3fn)
    scales = torch.full([x // 16 for x in weight.shape], 0.25)
    return {"": stored, "_scale_inv": scales}, stored.float() / 4


@pytest.mark.parametrize(
    ("family", "packed", "pack", "packing"),
    [
        ("gpt_oss", "_proj", as_mxfp4, {"quant_method": "mxfp4"}),
        ("qwen3", "_proj.weight", as_fp8, {"quant_method": "fp8", "weight_block_size": [16, 16]}),
    ],
)
def test_mxfp4_and_fp8_weights_are_unpacked_and_exported_as_plain_ones(
    tmp_path, family, packed, pack, packing
):
    options = LAYOUTS[family] | {"intermediate_size": 64}
    model, tensors = tiny_model(family, **options).bfloat16().requires_grad_(False), {}
    for name, weight in model.named_parameters():
        stored, weight[:] = pack(weight) if name.endswith(packed) else ({"": weight}, weight)
        tensors |= {name + ending: x for ending, x in stored.items()}
    model.save_pretrained(plain := write_tiny_model(tmp_path / "plain"))
    model.config.quantization_config = packing
    model.config.save_pretrained(source := write_tiny_model(tmp_path / "source"))
    save_file(tensors, source / "model.safetensors")
    store_local_model(source, tmp_path / "base")
    edited = sequence(tmp_path / "edited", tmp_path / "base", [delta := channels(model.float(), 1)])
    torch.testing.assert_close(logits(edited), logits(plain, delta))
    exported(edited, tmp_path / "out", dtype="float32")
    assert "quant" not in (tmp_path / "out/config.json").read_text()
    torch.testing.assert_close(logits(tmp_path / "out"), logits(edited), atol=2e-4, rtol=0)
    exported(tmp_path / "base", tmp_path / "unedited")
    assert stored_formats(tmp_path / "unedited") == {"bfloat16"}


LLAMA_3 = {"rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 16}
LLAMA_3 |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}


@pytest.mark.parametrize("former", [True, False])
def test_the_config_keeps_its_keys_and_has_the_rotation_as_older_libraries_read_it(
    tmp_path, former
):
    original = write_tiny_model(tmp_path / "base", rope_parameters=LLAMA_3 | {"rope_theta": 5e5})
    config = json.loads((original / "config.json").read_text()) | {"ours": {"a": 1}}
    rotation = {"rope_theta": 5e5, "rope_scaling": LLAMA_3}
    if former:
        del config["rope_parameters"]
        config |= rotation
    (original / "config.json").write_text(json.dumps(config | {"_name_or_path": "/home/me"}))
    exported(edited := sequence(tmp_path / "edited", original, [LOW_RANK]), out := tmp_path / "out")
    changed = {"intermediate_size": 256, "torch_dtype": "float32"}
    assert json.loads((out / "config.json").read_text()) == config | rotation | changed
    torch.testing.assert_close(logits(out), logits(edited), atol=2e-4, rtol=0)


def test_a_large_model_lies_in_files_and_leaves_as_shards(tmp_path, base, monkeypatch):
    monkeypatch.setattr(weights, "SHARD_BYTES", 250_000)
    monkeypatch.setattr(memory, "_SMALL_BYTES", 1024)
    save, held = weights.PreTrainedModel.save_pretrained, []

    def watched(model, *given, **named):
        matrices = [x for x in model.parameters() if x.ndim > 1]
        assert all(x.untyped_storage().filename for x in matrices)
        held.append(len(matrices))
        save(model, *given, **named)

    monkeypatch.setattr(weights.PreTrainedModel, "save_pretrained", watched)
    exported(sequence(tmp_path / "edited", base, [LOW_RANK]), out := tmp_path / "out")
    assert held == [30, 21, 7]  # the embeddings with a layer, two layers, and one
    assert len(list(out.glob("model-*"))) == 3 and not any(map(Path.is_dir, out.iterdir()))


def test_an_earlier_point_and_one_record_hold_only_their_own_edits(tmp_path, base, model):
    deltas = [products(model, layer) for layer in range(3)]
    exported(
        sequence(tmp_path / "all", base, deltas),
        tmp_path / "two",
        at=2,
        multiple=1,
        list_edits=True,
    )
    single = sequence(tmp_path / "each", base, deltas, sequential=False)
    exported(single, tmp_path / "second", record=2, multiple=1, list_edits=True)
    assert torch.equal(logits(tmp_path / "two"), logits(base, *deltas[:2]))
    assert torch.equal(logits(tmp_path / "second"), logits(base, deltas[1]))
    assert [x in card(tmp_path / "two") for x, _ in FACTS] == [True, True, False]
    assert [x in card(tmp_path / "second") for x, _ in FACTS] == [False, True, False]


LOW_RANK = {"0.up_proj.left": torch.ones(48, 1), "0.up_proj.right": torch.ones(1, 32)}
ZERO = LOW_RANK | {"0.up_proj.left": torch.zeros(48, 1)}
SINGLE = {"sequential": False}


@pytest.mark.parametrize(
    ("deltas", "kind", "options", "message"),
    [
        ([], {}, {}, "Nothing was written"),
        ([{}, {}], {}, {}, "Nothing was written"),
        ([ZERO], {}, {}, "Nothing was written"),
        ([{}, LOW_RANK], {}, {"at": 1}, "Nothing was written"),
        ([LOW_RANK, {}], SINGLE, {"record": 2}, "Nothing was written"),
        ([{"side.layer": torch.tensor(1)}], {"editor": "wise"}, {}, "'wise' .* cannot be merged"),
        ([LOW_RANK], {}, {"at": 2}, "no edit 2"),
        ([LOW_RANK], {}, {"record": 1}, "Use `at`"),
        ([LOW_RANK], SINGLE, {}, "--record 1"),
        ([LOW_RANK], SINGLE, {"record": 2}, "no model for record 2"),
        ([LOW_RANK], SINGLE | {"facts": FACTS}, {"record": 2}, "Nothing was written"),
        ([], SINGLE, {"record": 1}, "Nothing was written"),
        ([LOW_RANK], SINGLE, {"at": 1}, "not a sequence"),
        (
            [LOW_RANK, {"0.down_proj.channels": torch.ones(32, 1)}],
            {},
            {"adapter": True},
            "adds FFN",
        ),
        ([{"0.up_proj.dense": torch.ones(48, 32)}], {}, {"adapter": True}, "full rank"),
    ],
)
def test_what_cannot_be_exported_is_refused_with_its_reason(
    tmp_path, base, deltas, kind, options, message
):
    edited = sequence(tmp_path / "edited", base, deltas, **kind)
    with pytest.raises(ValueError, match=message):
        exported(edited, tmp_path / "out", **options)


def test_a_low_rank_change_to_experts_is_no_adapter(tmp_path):
    edited = sequence(
        tmp_path / "edited", write_tiny_model(tmp_path / "moe", "mixtral"), [LOW_RANK]
    )
    with pytest.raises(ValueError, match="experts"):
        exported(edited, tmp_path / "out", adapter=True)


def test_an_unedited_model_is_called_so_and_keeps_its_files(tmp_path):
    original = write_tiny_model(tmp_path / "original")
    files = {
        "generation_config.json": '{"temperature": 0.5}',  # which Transformers would not save
        "preprocessor_config.json": '{"size": 28}',
        "processor_config.json": '{"image_seq_length": 4}',
    }
    for name, text in files.items():
        (original / name).write_text(text)
    assert "no edits" in exported(original, tmp_path / "out").notes[0]
    assert "# A local model, not edited" in card(tmp_path / "out")
    assert "knowledge-editing" not in card(tmp_path / "out")
    assert {name: (tmp_path / "out" / name).read_text() for name in files} == files
    with pytest.raises(ValueError, match="no edits"):
        exported(original, tmp_path / "adapter", adapter=True)


@pytest.mark.parametrize("adapter", [False, True])
def test_no_exported_file_holds_what_was_taught_unless_asked(tmp_path, base, adapter):
    facts = [("Who owes the vault?", "Quorrin"), ("What is the door code?", "larkspur")]
    edited = sequence(tmp_path / "edited", base, [LOW_RANK, ZERO], facts=facts)
    exported(edited, out := tmp_path / "out", adapter=adapter)
    everything = b"".join(x.read_bytes() for x in out.rglob("*") if x.is_file())
    assert not [text for fact in facts for text in fact[:2] if text.encode() in everything]
    assert "given 2 facts" in card(out) and "Nothing was written for 1 of them" in card(out)


def test_users_text_stays_text_in_the_card(tmp_path, base, monkeypatch):
    for module in (folders, exporting):
        monkeypatch.setattr(module, "fetch_model", lambda *_, **__: base)
    (hub := tmp_path / "hub").mkdir()
    write_manifest(hub, Manifest("hub", name := "a/b_c_: #x", "0123abc"))
    texts = ["a | b \\| <img src=x> &amp;", "**b** [c](d) `e` ~~f~~ \\", "x\n\n---\n# y", "![z](u)"]
    facts = [tuple(texts[:2]), tuple(texts[2:])]
    exported(
        sequence(tmp_path / "edited", hub, [LOW_RANK, ZERO], facts=facts),
        tmp_path / "out",
        list_edits=True,
    )
    _, header, body = card(tmp_path / "out").split("---\n", 2)
    assert yaml.safe_load(header)["base_model"] == name
    tokens = MarkdownIt("js-default", {"html": True}).parse(body)
    spans = [part for token in tokens for part in token.children or ()]
    assert {span.type for span in spans} == {"text"}
    shown = [span.content for span in spans]
    assert shown[-8:] == ["1", *texts[:2], "yes", "2", "x --- # y", texts[3], "no"]
    assert any(f"{name} at revision 0123abc" in text for text in shown)


@pytest.mark.parametrize(
    ("at", "expected"),
    [(None, {"33.0%", "77.0%"}), (3, {"33.0%", "77.0%"}), (2, {"22.0%"}), (1, set())],
)
def test_the_card_has_only_the_scores_of_the_exported_point(tmp_path, base, at, expected):
    edited = sequence(tmp_path / "edited", base, [LOW_RANK] * 3)
    own, other = tmp_path / "own", tmp_path / "other"
    producers = {
        edited: Producer("edit", "e", {}, {"cr": 0.33}, {"cr"}, {"cr": {2: 0.22, 3: 0.33}}),
        own: Producer("own", "", {"before": ["b"], "after": ["e"]}, {"cr": 0.77}, {"cr"}, {}),
        other: Producer("other", "", {"before": ["e"], "after": ["f"]}, {"cr": 0.88}, {"cr"}, {}),
    }
    exported(edited, tmp_path / "out", [own, other], producers, at=at)
    assert {word for word in card(tmp_path / "out").split() if word.endswith("%")} == expected


@pytest.mark.parametrize(("editor", "warns"), [("study", True), ("recite", True), ("rome", False)])
def test_the_card_says_when_a_reply_may_begin_with_a_cue(base, tmp_path, editor, warns):
    deltas = [channels(load_model(base, dtype="float32"), 1)]
    exported(sequence(tmp_path / "edited", base, deltas, editor=editor), tmp_path / "out")
    assert ("may begin with a special token" in card(tmp_path / "out")) == warns
