"""The curation steps against datatrove, fastText and warcio, on made-up text."""

import io
import json
import random
import re
import sys

import pytest
from conftest import BUILD, ROOT, SAMPLES, command, read_jsonl

sys.path.insert(0, str(ROOT / "bench"))
from curation_peers import families, judged  # noqa: E402

REASONS = {
    "empty": "empty",
    "dup_para_frac": "max_duplicate_paragraphs",
    "dup_para_char_frac": "max_duplicate_paragraph_chars",
    "dup_line_frac": "max_duplicate_lines",
    "dup_line_char_frac": "max_duplicate_line_chars",
    **{f"top_{size}_gram": f"max_top_{size}gram" for size in (2, 3, 4)},
    **{f"duplicated_{size}_n_grams": f"max_duplicate_{size}grams" for size in range(5, 11)},
    "gopher_short_doc": "min_words",
    "gopher_long_doc": "max_words",
    "gopher_below_avg_threshold": "min_word_length",
    "gopher_above_avg_threshold": "max_word_length",
    "gopher_too_many_hashes": "max_hashes",
    "gopher_too_many_ellipsis": "max_ellipses",
    "gopher_too_many_bullets": "max_bullet_lines",
    "gopher_too_many_end_ellipsis": "max_ellipsis_lines",
    "gopher_below_alpha_threshold": "min_alphabetic_words",
    "gopher_enough_stop_words": "min_stop_words",
    "lorem_ipsum": "lorem_ipsum",
    "curly_bracket": "curly_bracket",
    "too_few_sentences": "min_sentences",
    "line_punct_ratio": "min_punctuated_lines",
    "short_line_ratio": "max_short_lines",
    "char_dup_ratio": "max_duplicate_line_chars",
    "list_ratio": "max_line_breaks",
}
MARKS = ["#", "...", "…", "•", "-", "《", "——", "{", "。", "!", "?", "\x07", "[3]", "[edit]", "[]"]
ODD_WORDS = [*MARKS, "42", "１", "JavaScript", "Lorem ipsum", "privacy policy", "é", "汉字", "Ⅷ"]
BREAKS = ["\n"] * 6 + ["\n\n", "\n\n\n", "\r\n", " \n", "\u2028", "\x0c", "\x1d", "\x85", "\n\xa0\n", "\n\u3000"]


def sample_text(language):
    return "".join(
        re.findall("<p>(.*?)</p>", "".join(r["html"] for r in read_jsonl(SAMPLES / f"web/pages_{language}.jsonl")[:3]))
    )


def made_up(dice, vocabulary, gap):
    """A document whose faults are of random strength, so that some fall on each side of each threshold."""

    def sometimes(most):
        return dice.random() * most if dice.random() < 0.2 else 0

    stretch = dice.choice([lambda word: word] * 12 + [lambda word: word[:2], lambda word: word * 3])
    words = [stretch(word) for word in dice.sample(vocabulary, dice.choice([40] + [len(vocabulary)] * 5))]
    odd, odd_share = dice.choice(ODD_WORDS), sometimes(0.3)
    phrase, phrase_share = dice.choices(words, k=dice.randint(2, 11)), sometimes(0.1)
    repeats, bullets, trailing, unfinished = sometimes(0.6), sometimes(4), sometimes(0.7), sometimes(4)
    longest, breaks, lines = dice.choice([4, 9, 30, 30, 30]), dice.sample(BREAKS, 2), []
    for _ in range(dice.randint(1, 40)):
        line = []
        for _ in range(dice.randint(1, longest)):
            line += (
                phrase if dice.random() < phrase_share else [odd if dice.random() < odd_share else dice.choice(words)]
            )
        ending = "..." if dice.random() < trailing else "" if dice.random() < unfinished else "." if gap else "。"
        line = "- " * (dice.random() < bullets) + gap.join(line) + ending
        lines.append(dice.choice(lines) if lines and dice.random() < repeats else line)
    return "".join(line + dice.choice(breaks) for line in lines)


def documents(language, count):
    import jieba

    dice, text = random.Random(0), sample_text(language)
    vocabulary = text.replace(".", " ").split() if language == "en" else list(jieba.cut(text))
    return [made_up(dice, vocabulary, " " if language == "en" else "") for _ in range(count)]


def verdicts(work, texts, step, **keys):
    result = work.run([{"text": text} for text in texts], "text", None, steps=[step], **keys)
    kept = iter(read_jsonl(f"{result['output']}/{result['splits']['train']['shards'][0]}"))
    dropped = {
        each["line"] - 1: each["reason"].split(".")[1] for each in read_jsonl(f"{result['output']}/rejects.jsonl")
    }
    return [{"reason": dropped[number]} if number in dropped else next(kept) for number in range(len(texts))]


def expected(filters, texts):
    found = [judged(filters, text) for text in texts]
    return [{"reason": REASONS[each["reason"]]} if "reason" in each else each for each in found]


@pytest.mark.parametrize(("family", "rules"), [("gopher_repetition", 14), ("gopher_quality", 10), ("fineweb", 5)])
def test_given_the_same_words_each_rule_agrees_exactly(work, family, rules):
    from datatrove.utils.word_tokenizers import WordTokenizer

    class Spaces(WordTokenizer):
        word_tokenize = staticmethod(str.split)
        sent_tokenize = span_tokenize = None

    texts = documents("en", 4000) + ["", " \n", "ab c d e f x a bc d e f " * 2, "the and " * 50_001]
    wanted = expected([families("fineweb", Spaces())[family]], texts)
    assert verdicts(work, texts, {family: "spaces"}) == wanted
    assert len({each["reason"] for each in wanted if "reason" in each}) == rules


@pytest.mark.parametrize("unfinished_lines", [False, True])
def test_c4_removes_the_same_lines(work, unfinished_lines):
    from datatrove.pipeline.filters import C4QualityFilter

    texts = documents("en", 1000) + [sample_text("en") + "\na b " + "é" * length + "." for length in (999, 1000)]
    wanted = expected([C4QualityFilter(filter_no_terminal_punct=unfinished_lines)], texts)
    assert verdicts(work, texts, {"c4": {"unfinished_lines": unfinished_lines}}) == wanted
    assert len({each["reason"] for each in wanted if "reason" in each}) == 3


@pytest.mark.parametrize(("preset", "language"), [("fineweb", "en"), ("fineweb2_zh", "zh")])
def test_the_presets_agree_linked_and_loaded(work, preset, language):
    texts = documents(language, 800)
    wanted = expected(list(families(preset).values()), texts)
    assert verdicts(work, texts, {"quality": preset}) == wanted
    assert verdicts(work, texts, {"quality": preset}, plugins=[BUILD / "exported_curate"]) == wanted
    assert 100 < sum("text" in each for each in wanted) < 700


@pytest.mark.parametrize("loss", ["softmax", "hs", "ova", "ns"])
@pytest.mark.parametrize("features", [{"wordNgrams": 3, "dim": 21}, {"minn": 1, "maxn": 4, "dim": 16}, {"dim": 7}])
def test_fasttext_labels_and_scores_equal_the_librarys(work, tmp_path, loss, features):
    import fasttext

    dice, words = random.Random(1), sample_text("en").split() + sample_text("zh").split("，")
    # A quantized output layer needs 256 labels.
    topics = [dice.sample(words, 6) for _ in range(300)]
    lessons = [
        (label, " ".join(dice.choices(topics[label], k=8))) for label in range(300) for _ in range(3 + label % 7)
    ]
    dice.shuffle(lessons)
    (tmp_path / "lessons.txt").write_text("".join(f"__label__{label} {text}\n" for label, text in lessons))
    # On fewer than eleven threads, the library leaves part of its first matrix unset.
    model = fasttext.train_supervised(
        "lessons.txt", loss=loss, lr=0.5, epoch=20, bucket=2000, thread=11, verbose=0, **features
    )
    texts = [text for _, text in lessons[:150]] + [
        "",
        "unseen 𠮷字\twords\r\nhere",
        "a __label__3 b",
        "a </s> b",
        sample_text("en") * 9,
    ]
    for form in ("plain", "quantized", "pruned"):
        if form != "plain":
            model = fasttext.load_model("plain.bin")
            model.quantize(**({"cutoff": 260, "qnorm": True, "qout": True, "dsub": 4} if form == "pruned" else {}))
        model.save_model(f"{form}.bin")
        likeliest = verdicts(work, texts, {"classify": f"{form}.bin"})
        named = verdicts(work, texts, {"classify": {"model": f"{form}.bin", "label": "__label__5"}})
        for text, best, fifth in zip(texts, likeliest, named, strict=True):
            [label], [score] = model.predict(text.replace("\n", " "))
            assert (f"__label__{best['class']}", best["class_score"]) == (label, pytest.approx(score, abs=1e-4))
            scores = dict(zip(*model.predict(text.replace("\n", " "), k=-1), strict=True))
            assert fifth["class_score"] == pytest.approx(scores.get("__label__5", 0), abs=1e-4)


def test_a_crawl_that_warcio_writes_is_read(work, tmp_path):
    from warcio import StatusAndHeaders, WARCWriter

    pages = read_jsonl(SAMPLES / "web/pages_zh.jsonl")
    with (tmp_path / "a.warc.gz").open("wb") as file:
        writer = WARCWriter(file)
        writer.write_record(writer.create_warcinfo_record("a.warc.gz", {"software": "a test"}))
        for page in pages:
            head = StatusAndHeaders("200 OK", [("Content-Type", "text/html; charset=gb18030")], protocol="HTTP/1.1")
            body, date = io.BytesIO(page["html"].encode("gb18030")), {"WARC-Date": "2025-03-01T08:00:00Z"}
            writer.write_record(
                writer.create_warc_record(page["url"], "response", body, http_headers=head, warc_headers_dict=date)
            )
    assert work.rows(str(tmp_path / "a.warc.gz"), "text", None) == [
        page | {"date": "2025-03-01T08:00:00Z"} for page in pages
    ]


@pytest.mark.parametrize("format", ["parquet", "arrow", "jsonl.gz", "jsonl.zst"])
@pytest.mark.parametrize("date", ["2025-03-01", "in spring"])
def test_text_loads_in_every_format_by_its_printed_lines(work, format, date):
    records = [{"text": f"潮 {n} " * 200, "date": date, "meta": {"n": n, "tags": ["a"]}} for n in range(2000)]
    result = work.run(records, "text", None, output={"format": format, "keep": ["$line"]})
    loaded = {}
    exec(result["load"], loaded)  # noqa: S102
    assert loaded["data"].to_list() == [record | {"$line": line} for line, record in enumerate(records, 1)]
    shown = json.loads(command("inspect", result["output"], "--verify", "--row", 1999, "--json").stdout)
    assert "潮 1999" in json.dumps(shown, ensure_ascii=False)
