"""The peers of the curation steps, on one thread: python curation_peers.py fineweb|fineweb2_zh|MODEL IN.jsonl OUT.jsonl

Each writes a line for each document. The conformance tests use the same filters.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any


def families(preset: str, language: str | None = None) -> dict[str, Any]:
    """datatrove's filters with the settings that FineWeb and FineWeb-2 published, in their order."""
    from datatrove.pipeline import filters

    if preset == "fineweb":
        language = language or "eng"
        return {
            "gopher_repetition": filters.GopherRepetitionFilter(language=language),
            "gopher_quality": filters.GopherQualityFilter(language=language),
            "c4": filters.C4QualityFilter(language=language, filter_no_terminal_punct=False),
            "fineweb": filters.FineWebQualityFilter(language=language),
        }
    chinese = {"language": "cmn_Hani"}
    switched_off = dict.fromkeys(["dup_para_frac", "dup_para_char_frac", "dup_line_char_frac"])
    repetition = {
        "dup_line_frac": 0.287,
        "top_n_grams": list(enumerate([0.256, 0.201, 0.171], 2)),
        "dup_n_grams": list(enumerate([0.198, 0.182, 0.167, 0.154, 0.14, 0.127], 5)),
    }
    lines = {"line_punct_thr": 0.106, "short_line_thr": 1, "char_duplicates_ratio": 0.1, "new_line_ratio": 0.178}
    words = {"min_avg_word_length": 1, "max_avg_word_length": 5, "max_non_alpha_words_ratio": 0.735}
    stop_words = list("的年在月是和日了於·為有被人中为他與後也而由")
    return {
        "gopher_repetition": filters.GopherRepetitionFilter(**chinese, **switched_off, **repetition),
        "fineweb": filters.FineWebQualityFilter(**chinese, **lines),
        "gopher_quality": filters.GopherQualityFilter(**chinese, **words, stop_words=stop_words),
    }


def judged(filters: list[Any], text: str) -> dict[str, Any]:
    """datatrove's reason for dropping a text, or what is left of it."""
    from datatrove.data import Document

    document = Document(text, id="")
    for each in filters:
        if (verdict := each.filter(document)) is not True:
            return {"reason": verdict[1]}
    return {"text": document.text}


def peer_for(name: str) -> Callable[[str], dict[str, Any]]:
    if not Path(name).is_file():
        filters = list(families(name).values())
        return lambda text: judged(filters, text)
    import fasttext

    model = fasttext.load_model(name)

    def classified(text: str) -> dict[str, Any]:
        [label], [score] = model.predict(text.replace("\n", " "))
        return {"class": label.removeprefix("__label__"), "class_score": float(score)}

    return classified


def main(name: str, source: str, output: str) -> None:
    peer = peer_for(name)
    with open(source, "rb") as lines, open(output, "w", encoding="utf-8") as out:
        for line in lines:
            out.write(json.dumps(peer(json.loads(line)["text"]), ensure_ascii=False) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
