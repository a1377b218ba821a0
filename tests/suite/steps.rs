use crate::support::*;

#[track_caller]
fn check(steps: &str, cases: &[(&str, &str)]) {
    let rows = Dir::with(cases.iter().map(|(before, _)| json!({"text": before})))
        .rows(&format!("processor: text\nsteps: {steps}"));
    assert_eq!(
        rows.iter().map(|row| text(&row["text"])).collect::<Vec<_>>(),
        cases.iter().map(|(_, after)| *after).collect::<Vec<_>>()
    );
}

#[test]
fn typography_spares_code_and_chinese() {
    let same = |text| (text, text);
    check(
        "[normalize: typography]",
        &[
            ("“It’s 1–2 − 3”—so…\u{A0}‘yes’", "\"It's 1-2 - 3\"--so... 'yes'"),
            (r"\(x\) and \[y \\[2pt] z\]", r"$x$ and $$y \\[2pt] z$$"),
            ("`“a”` “b” ``c`…`` …", "`“a”` \"b\" ``c`…`` ..."),
            ("```\n“a” \\(\n```\n“b” ` “c”", "```\n“a” \\(\n```\n\"b\" ` \"c\""),
            same("他说：“好……”——然后走了。"),
            same("他说“hello world”."),
            ("公式\\(x\\)很短. “Fine”", "公式$x$很短. \"Fine\""),
        ],
    );
    check("[normalize: {typography: true, beside_chinese: true}]", &[("他说“好”…", "他说\"好\"...")]);
}

#[test]
fn unicode_forms_and_white_space() {
    check("[normalize: nfkc]", &[("Ａｂ ﬁ e\u{301}", "Ab fi é")]);
    check(
        "[normalize: whitespace]",
        &[(" a  b \t\r\n\n\n\n    c\t\td \n", "a b\n\n    c d"), ("```\na  b\n\n\n```", "```\na  b\n\n\n```")],
    );
}

#[test]
fn cleaning_any_text_twice_changes_nothing_more() {
    let parts = ["a", "中", " ", "  ", "\n", "\r\n", "\t", "“", "”", "’", "…", "—", "\u{A0}", "\\(", "`x  y`", "é"];
    let mut dice = Dice(3);
    let dir = Dir::with((0..3_000).map(|_| json!({"text": dice.join(&parts, 14)})));
    let once = dir.rows("processor: text\nsteps: [normalize: whitespace]");
    let printed = |rows: &[Value]| {
        rows.iter().map(|row| text(&row["text"]).split_whitespace().collect::<String>()).collect::<Vec<_>>()
    };
    assert_eq!(printed(&once), printed(&dir.lines("in.jsonl")));
    assert_eq!(once, dir.rows("processor: text\nsteps: [normalize: whitespace, normalize: whitespace]"));
    for row in dir.rows("processor: text\nsteps: [normalize: {beside_chinese: true}]") {
        assert!(!text(&row["text"]).contains(['“', '”', '’', '…', '—', '\u{A0}', '\\']), "{row}");
    }
}

#[test]
fn replace_makes_one_pass() {
    check("[replace: {a: b, b: a, '.': $}]", &[("abc.", "bac$")]);
    check(r"[replace: [{regex: '(\d+)元', to: '¥${1}'}, {from: '5', to: 五}]]", &[("15元 and 5", "¥15 and 五")]);
}

#[test]
fn steps_reach_messages_but_not_roles_or_calls() {
    let call = json!({"name": "f", "arguments": {"q": "“user”"}}).to_string();
    let record = |said: &str| json!({"conversations": [{"from": "user", "value": said}, {"from": "function_call", "value": call}]});
    let rows =
        Dir::with([record("“user”")]).rows("processor: text\nsteps: [normalize: typography, replace: {user: guest}]");
    assert_eq!(rows, [record("\"guest\"")]);
}

#[test]
fn each_filter_counts_its_own_drops() {
    let texts = [
        "短",
        "这是一段足够长的中文文字。",
        "This one is in English.",
        "这里有广告，请勿保留。",
        &"重复的话说了又说。".repeat(40),
        "分数太低的一段中文。",
    ];
    let dir = Dir::with(texts.iter().enumerate().map(|(index, text)| json!({"text": text, "score": 5 - index})));
    let steps = "steps:\n- filter: {min_length: 5, not_matches: 广告}\n- filter: {name: quality, script: {han: 0.5}, max_repetition: 0.3, when: score > 0}";
    let manifest = dir.run(&format!("processor: text\n{steps}"));
    let dropped = json!({"filter_1.min_length": 1, "filter_1.not_matches": 1, "quality.max_repetition": 1, "quality.script": 1, "quality.when": 1});
    assert_eq!(manifest["records"]["reasons"]["dropped"], dropped);
    assert_eq!(dir.split(&manifest, "train"), [json!({"text": texts[1], "score": 4})]);
    dir.attempt("processor: text\nsteps: [filter: {when: scor > 0}]").fails(1, &["in.jsonl:1", "undefined"]);
}

#[test]
fn text_comes_out_in_chunks_with_chinese_unescaped() {
    let dir = Dir::with((0..7).map(|index| json!({"text": format!("第{index}")})));
    dir.write("r.yaml", "{input: in.jsonl, processor: text, output: {path: out, shard_rows: 3}}");
    dir.call("run r.yaml").ok();
    let files: Vec<String> =
        dir.files("out/data").into_values().map(|bytes| String::from_utf8(bytes).unwrap()).collect();
    assert_eq!(files.iter().map(|file| file.lines().count()).collect::<Vec<_>>(), [3, 3, 1]);
    assert_eq!(files[2], "{\"text\": \"第6\"}\n");
}
