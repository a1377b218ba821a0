"""Each family's real processor around a small tokenizer, and tiny random models for some. Nothing is downloaded."""

from pathlib import Path

import transformers as t
import trl
from conftest import SAMPLES
from tokenizers import processors

TEMPLATES = Path(trl.__file__).with_name("chat_templates")
# It writes no BOS, and prints only lists of parts.
PARTS = (
    "{% for m in messages %}{{ m.role | upper }}: {% for part in m.content %}"
    "{{ 'PLACEHOLDER\\n' if part.type == 'image' else part.text }}{% endfor %}</s>{% endfor %}"
    "{% if add_generation_prompt %}ASSISTANT: {% endif %}"
)
QWEN_TOKENS = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
TEXT = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
TEXT |= {"num_key_value_heads": 2, "head_dim": 16, "initializer_range": 0.5}
TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}


def tokenizer_with(tokens, **named):
    settings = {"bos_token": "<s>", "extra_special_tokens": named} if named else {"bos_token": "<s>"}
    tokenizer = t.AutoTokenizer.from_pretrained(SAMPLES / "tokenizer", **settings)
    tokenizer.add_tokens(["</s>", *tokens], special_tokens=True)
    tokenizer.chat_template = None
    return tokenizer


def adding_bos(tokenizer):
    bos = [("<s>", tokenizer.bos_token_id)]
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=bos)
    return tokenizer


def template(name):
    return (TEMPLATES / f"{name}.jinja").read_text()


def qwen(kind, name, patch, **size):
    images, videos = t.Qwen2VLImageProcessor(patch_size=patch, **size), t.Qwen2VLVideoProcessor()
    return kind(images, tokenizer_with(QWEN_TOKENS), videos, chat_template=template(name))


def llava(kind, images, chat_template):
    settings = {"patch_size": 14, "vision_feature_select_strategy": "default", "num_additional_image_tokens": 1}
    tokenizer = adding_bos(tokenizer_with(["<image>"]))
    return kind(images, tokenizer, chat_template=chat_template, **settings)


def gemma():
    named = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>", "image_token": "<image_soft_token>"}
    tokenizer = tokenizer_with(["<start_of_turn>", "<end_of_turn>"], **named)
    images = t.Gemma3ImageProcessor(size={"height": 56, "width": 56})
    return t.Gemma3Processor(images, tokenizer, template("gemma3"), image_seq_length=4)


def idefics(kind, images, name, longest, *videos):
    tokens = ["<image>", "<fake_token_around_image>", "<end_of_utterance>", "<|begin_of_text|>"]
    images = images(size={"longest_edge": longest}, max_image_size={"longest_edge": 56})
    return kind(images, tokenizer_with(tokens), *videos, image_seq_len=4, chat_template=template(name))


def internvl():
    named = {"start_image_token": "<img>", "end_image_token": "</img>", "context_image_token": "<IMG_CONTEXT>"}
    tokenizer = tokenizer_with([], video_token="<video>", **named)
    images, videos = t.GotOcr2ImageProcessor(size={"height": 112, "width": 112}), t.InternVLVideoProcessor()
    return t.InternVLProcessor(images, tokenizer, videos, 8, PARTS.replace("PLACEHOLDER", "<IMG_CONTEXT>"))


def pixtral(merge):
    images = t.PixtralImageProcessor(size={"longest_edge": 512})
    tokenizer = adding_bos(tokenizer_with(["[IMG]", "[IMG_BREAK]", "[IMG_END]"]))
    return t.PixtralProcessor(images, tokenizer, 16, merge, PARTS.replace("PLACEHOLDER", "[IMG]"))


CROPPED = {"size": {"shortest_edge": 56}, "crop_size": {"height": 56, "width": 56}}
GRIDS = [[56, 112], [112, 56], [112, 112], [168, 56], [56, 168]]
PROCESSORS = {
    "qwen2_vl": lambda: qwen(t.Qwen2VLProcessor, "qwen2_5_vl", 14),
    "qwen2_5_vl": lambda: qwen(t.Qwen2_5_VLProcessor, "qwen2_5_vl", 14, min_pixels=3136, max_pixels=200_000),
    "qwen3_vl": lambda: qwen(t.Qwen3VLProcessor, "qwen3_vl", 16, min_pixels=4096, max_pixels=500_000),
    "qwen3_5": lambda: qwen(t.Qwen3VLProcessor, "qwen3_5_nothink", 16, min_pixels=65_536, max_pixels=300_000),
    "llava": lambda: llava(t.LlavaProcessor, t.CLIPImageProcessor(**CROPPED), PARTS.replace("PLACEHOLDER", "<image>")),
    "llava_next": lambda: llava(
        t.LlavaNextProcessor, t.LlavaNextImageProcessor(image_grid_pinpoints=GRIDS, **CROPPED), template("llava_next")
    ),
    "gemma3": gemma,
    "idefics3": lambda: idefics(t.Idefics3Processor, t.Idefics3ImageProcessor, "idefics3", 224),
    "smolvlm": lambda: idefics(t.SmolVLMProcessor, t.SmolVLMImageProcessor, "smolvlm", 150, t.SmolVLMVideoProcessor()),
    "internvl": internvl,
    "pixtral": lambda: pixtral(1),
    "mistral3": lambda: pixtral(2),
}


def config_of(family, tokenizer):
    text, id_of = TEXT | {"vocab_size": len(tokenizer), "pad_token_id": 0}, tokenizer.convert_tokens_to_ids
    if family.startswith("qwen"):
        text["rope_parameters"] = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 3, 3]}
        tower = {"depth": 2, "num_heads": 2, "hidden_size": 16, "intermediate_size": 16, "out_hidden_size": 32}
        tower |= {
            "qwen2_vl": {"embed_dim": 16, "hidden_size": 32},
            "qwen2_5_vl": {"fullatt_block_indexes": [1]},
            "qwen3_vl": {"deepstack_visual_indexes": [0], "num_position_embeddings": 16},
        }[family]
        names = ["vision_start_token_id", "vision_end_token_id", "image_token_id", "video_token_id"]
        ids = dict(zip(names, id_of(QWEN_TOKENS), strict=True))
        return t.AutoConfig.for_model(family, text_config=text, vision_config=tower, **ids)
    tower = TOWER | {"image_size": 56, "patch_size": 14}
    if family == "gemma3":
        ids = {"image_token_index": id_of("<image_soft_token>"), "mm_tokens_per_image": 4}
        return t.Gemma3Config(text_config=text, vision_config=tower, **ids)
    text["model_type"] = "llama"
    if family == "llava":
        tower["model_type"] = "clip_vision_model"
        return t.LlavaConfig(text_config=text, vision_config=tower, image_token_index=id_of("<image>"))
    ids = {"image_token_id": id_of("<image>"), "pad_token_id": 0}
    return t.AutoConfig.for_model(family, text_config=text, vision_config=tower, scale_factor=2, **ids)


def saved(family, with_model=False):
    """Writes the folder `model`, and returns its processor as a user would load it."""
    import torch

    processor = PROCESSORS[family]()
    processor.save_pretrained("model")
    if with_model:
        torch.manual_seed(0)
        model = t.AutoModelForImageTextToText.from_config(config_of(family, processor.tokenizer))
        # Gemma's projector starts as zeros, which would hide the images.
        for weight in (weight for weight in model.parameters() if not weight.any()):
            torch.nn.init.normal_(weight, std=0.1)
        model.save_pretrained("model")
    return t.AutoProcessor.from_pretrained("model")
