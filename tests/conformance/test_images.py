"""Conversations with images, against each family's own processor and model."""

import base64
import io
import random
from pathlib import Path

import datasets
import numpy
import pytest
import recipe_rs as recipe
import torch
from PIL import Image, ImageOps
from PIL.PngImagePlugin import PngInfo
from transformers import AutoModelForImageTextToText, AutoProcessor
from vision_models import PROCESSORS, saved

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
dice = random.Random(0)
SIZES = [
    (640, 480),
    (480, 640),
    (5, 5),
    (4, 9),
    (14, 14),
    (42, 70),
    (56, 56),
    (57, 55),
    (112, 112),
    (168, 56),
    (300, 100),
]
SIZES += [
    (4000, 3000),
    (2048, 2047),
    (5000, 40),
    (40, 5000),
    (1990, 10),
    (1024, 1024),
    (513, 512),
    (1025, 768),
    (98, 126),
]
SIZES += [(dice.randrange(20, 1500), dice.randrange(20, 1500)) for _ in range(20)]
ENDINGS = ["jpg", "png", "webp", "jpg", "gif", "bmp"]
IMAGE = {"type": "image"}


def text(words):
    return {"type": "text", "text": words}


def picture(name, size, orientation=1):
    noise = numpy.random.default_rng(size).integers(0, 256, (4, 4, 3), "u1")
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(noise).resize(size, Image.Resampling.NEAREST).save(name, exif=exif)
    return str(Path(name).absolute())


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    return [picture(folder / f"{at}.{ENDINGS[at % 6]}", size, at % 8 + 1) for at, size in enumerate(SIZES)]


def chat(images):
    """Three images stand in two turns."""
    first = {
        0: [text("Say 你好")],
        1: [IMAGE, text("What is it?")],
        3: [text("This"), IMAGE, IMAGE, text("\nand that")],
    }
    turns = [first[len(images)], [text("A picture.")]] + [[IMAGE], [text("另一张。")]] * (len(images) == 3)
    messages = [{"role": ["user", "assistant"][at % 2], "content": parts} for at, parts in enumerate(turns)]
    return {"messages": messages, "images": images}


def reference(processor, record):
    """As the model's own documentation has it, with images turned as `datasets` turns them."""
    images = iter(ImageOps.exif_transpose(Image.open(path)).convert("RGB") for path in record["images"])
    messages = [
        message
        | {"content": [part | {"image": next(images)} if part == IMAGE else part for part in message["content"]]}
        for message in record["messages"]
    ]
    return processor.apply_chat_template(messages, tokenize=True, return_dict=True, return_tensors="pt")


def rows_of(out):
    return out.dataset().remove_columns("images").to_list()


@pytest.mark.parametrize("family", [*PROCESSORS, SMOLVLM])
def test_ids_equal_the_processors_on_forty_sizes(work, pictures, family):
    processor = AutoProcessor.from_pretrained(SMOLVLM) if family == SMOLVLM else saved(family)
    records = [chat([path]) for path in pictures[:22]] + [chat(pictures[at : at + 3]) for at in range(22, 40, 3)]
    records.append(chat([]))
    out = recipe.run(input=records, tokenizer=family if family == SMOLVLM else "model", processor="sft")
    for record, row in zip(records, rows_of(out), strict=True):
        assert row["input_ids"] == reference(processor, record)["input_ids"][0].tolist(), record["images"]
        trained = processor.decode([label for label in row["labels"] if label != -100])
        assert "A picture." in trained and not any(word in trained.lower() for word in ("imag", "img", "what", "that"))

    batch, expected = out.collator()([out.dataset()[27]]), reference(processor, records[27])
    assert all(torch.equal(batch[name], value) for name, value in expected.items()), batch.keys()


def test_every_way_to_give_an_image_gives_the_same_row(work):
    saved("qwen2_5_vl")
    Path("photos").mkdir()
    path = picture("photos/猫.jpg", (300, 100), orientation=6)
    content = Path(path).read_bytes()
    url = "data:image/jpeg;base64," + base64.b64encode(content).decode()

    def typed(part):
        return {"messages": [{"role": "user", "content": [part, text("What is it?")]}, chat([path])["messages"][1]]}

    turns = [{"from": "human", "value": "<image>\nWhat is it?"}, {"from": "gpt", "value": "A picture."}]
    records = [
        chat([path]),
        {"image": "photos/猫.jpg", "conversations": turns},
        {"images": [url], "query": "<image>What is it?", "response": "A picture."},
        {"images": [Image.open(io.BytesIO(content))], "prompt": "What is it?", "completion": "A picture."},
        {"images": [{"bytes": content, "path": "elsewhere.jpg"}], "conversations": turns},
        typed({"type": "image", "image": f"file://{path}"}),
        typed({"type": "image_url", "image_url": {"url": url}}),
    ]
    keys = {"tokenizer": "model", "processor": "sft"}
    out = recipe.run(input=records, **keys)
    first = rows_of(out)[0]
    assert rows_of(out) == [first] * len(records)
    assert recipe.Tokenizer("model").encode_chat(records[-1]["messages"])["labels"] == first["labels"]
    assert [row["images"][0].size for row in out.dataset()] == [(100, 300)] * len(records)

    table = datasets.Dataset.from_list([{"image": {"bytes": content}, "conversations": turns}])
    table.cast_column("image", datasets.Image()).to_parquet("in.parquet")
    assert rows_of(recipe.run(input="in.parquet", **keys)) == [first]
    with pytest.raises(recipe.DataError, match="`photo` holds an image"):
        recipe.run(input=table.rename_column("image", "photo"), **keys)
    recipe.run(input=records[:1], **keys, output={"path": "moved", "images": "bytes"})
    Path(path).unlink()
    assert datasets.load_dataset("moved", split="train")[0]["images"][0].size == (100, 300)


def test_sizes_are_pillows_in_files_that_hide_them(work):
    saved("qwen2_5_vl")
    image, exif, chunks = Image.new("RGB", (200, 90)), Image.Exif(), PngInfo()
    exif[0x0112] = 6
    chunks.add_text("Raw profile type exif", f"\nexif\n{len(exif.tobytes())}\n{exif.tobytes().hex()}\n", zip=True)
    image.save("magick.png", pnginfo=chunks)
    image.save("xmp.jpg", xmp=b'<rdf:Description tiff:Orientation="8"/>')
    image.save("padded.jpg", exif=exif, icc_profile=bytes(200_000), progressive=True)
    image.save("screen.gif")
    Path("screen.gif").write_bytes(b"GIF89a\x1e\0\x1e\0" + Path("screen.gif").read_bytes()[10:])
    names = ["magick.png", "xmp.jpg", "padded.jpg", "screen.gif"]
    keys = {"tokenizer": "model", "processor": "sft", "limit": len(names)}
    for name, shown in zip(names, recipe.preview(input=[chat([name]) for name in names], **keys), strict=True):
        width, height = ImageOps.exif_transpose(Image.open(name)).size
        assert f"image {width}×{height}," in shown["rows"][0]["columns"][0]["text"], name


def test_max_pixels_reaches_the_collator_which_notices_a_changed_image(work):
    processor, record = saved("qwen2_5_vl"), chat([picture("a.png", (640, 480))])
    out = recipe.run(input=[record], tokenizer={"path": processor, "max_pixels": 28 * 28 * 12}, processor="sft")
    assert out.collator()(out.dataset().select([0]))["image_grid_thw"].tolist() == [[1, 6, 8]]
    picture("a.png", (640, 100))
    with pytest.raises(recipe.Error, match="a row has 12 image tokens"):
        recipe.open(out.path).collator(processor)([out.dataset()[0]])


def small_records():
    paths = [picture(f"{at}.png", size) for at, size in enumerate([(90, 60), (60, 120), (56, 56), (130, 70)])]
    return [chat(paths[:1]), chat([]), chat(paths[1:]), chat(paths[3:])]


def trained_by_printed_lines(out, **names):
    model = AutoModelForImageTextToText.from_pretrained("model")
    before = {name: weight.clone() for name, weight in model.named_parameters()}
    names["model"] = model
    exec(out.loading_lines.replace('"run"', '"run", max_steps=1' + names.pop("settings", "")), names)  # noqa: S102
    moved = [name for name, weight in model.named_parameters() if not torch.equal(weight, before[name])]
    assert any("patch_embed" in name for name in moved), moved
    return names["trainer"]


@pytest.mark.parametrize("family", ["qwen2_vl", "qwen2_5_vl", "qwen3_vl", "llava", "idefics3", "smolvlm", "gemma3"])
def test_the_printed_lines_train_the_vision_tower_with_the_loss_of_each_sample_alone(work, family):
    processor, records = saved(family, with_model=True), small_records()
    keys = {"input": records, "tokenizer": "model", "processor": "sft"}
    model, total, count = AutoModelForImageTextToText.from_pretrained("model"), 0.0, 0
    for record, row in zip(records, rows_of(recipe.run(**keys)), strict=True):
        trained = sum(label != -100 for label in row["labels"])
        total += trained * model(**reference(processor, record), labels=torch.tensor([row["labels"]])).loss.item()
        count += trained

    packings = [{"pack": "best_fit", "max_length": 2048}, {"pack": "best_fit", "max_length": 1024, "pad": "max_length"}]
    if family == "gemma3":
        with pytest.raises(recipe.RecipeError, match="not known to stay apart"):
            recipe.run(**keys, **packings[0])
        packings = []
    for packing in [{}, *packings]:
        out = recipe.run(**keys, **packing, output={"format": "parquet"})
        assert len(out.dataset()) < 4 or not packing
        loss = trained_by_printed_lines(out).state.log_history[-1]["train_loss"]
        assert loss == pytest.approx(total / count, 1e-5), packing


def test_pairs_and_prompts_train_by_their_printed_lines(work):
    processor, records = saved("qwen2_5_vl", with_model=True), small_records()
    pairs = [
        {"images": each["images"], "prompt": each["messages"][:-1], "chosen": "Yes", "rejected": "不"}
        for each in records
    ]
    out = recipe.run(input=pairs, tokenizer="model", processor="dpo")
    batch = trained_by_printed_lines(out).data_collator([out.dataset()[2]])
    shown = recipe.preview(input=pairs[2:], tokenizer="model", processor="dpo")[0]["rows"][0]["columns"][0]
    assert batch["input_ids"][0][batch["attention_mask"][0] == 1].tolist() == shown["ids"]

    out = recipe.run(input=records, tokenizer="model", processor="ppo")
    assert out.dataset()[0]["prompt"][0]["content"][0]["type"] == "image"
    banned = processor.tokenizer.convert_tokens_to_ids(["<|image_pad|>", "<|video_pad|>", "<|vision_start|>"])
    settings = f", max_completion_length=4, num_generations=2, generation_kwargs={{'suppress_tokens': {banned}}}"
    trained_by_printed_lines(out, settings=settings, reward=lambda completions, **_: list(range(len(completions))))
