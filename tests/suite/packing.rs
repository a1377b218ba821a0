use recipe_core::config::Side;
use recipe_core::pack::Padding;

use crate::support::*;

fn unpack(rows: &[Value], column: &str) -> Vec<Vec<i64>> {
    let samples = |row: &Value| {
        let mut rest = numbers(&row[column]).into_iter();
        numbers(&row["seq_lengths"])
            .iter()
            .map(|length| rest.by_ref().take(*length as usize).collect())
            .collect::<Vec<Vec<i64>>>()
    };
    rows.iter().flat_map(samples).collect()
}

#[test]
fn unpacking_gives_the_unpacked_run() {
    let mut dice = Dice(10);
    let records = dice.documents(500, 60).into_iter().map(|document| json!({"prompt": dice.words(5, false).concat(), "response": document["text"], "text": document["text"]}));
    let dir = Dir::with(records);
    for keys in ["processor: sft\nmax_length: 400", "processor: pt\nmax_length: 64"] {
        let (plain, manifest) = (dir.rows(keys), dir.run(&format!("{keys}\npack: best_fit")));
        let packed = dir.split(&manifest, "train");
        assert_eq!(manifest["columns"], json!(["input_ids", "labels", "position_ids", "seq_lengths"]));
        let mut expected: Vec<_> =
            plain.iter().map(|row| (numbers(&row["input_ids"]), numbers(&row["labels"]))).collect();
        let mut found: Vec<_> = unpack(&packed, "input_ids").into_iter().zip(unpack(&packed, "labels")).collect();
        expected.sort();
        found.sort();
        assert!(found == expected, "{keys}");
        assert!(
            unpack(&packed, "position_ids")
                .iter()
                .all(|positions| positions.iter().copied().eq(0..positions.len() as i64))
        );
        assert_eq!(
            manifest["trained_tokens"],
            found.iter().flat_map(|(_, labels)| labels).filter(|label| **label != -100).count()
        );
        let longest: Vec<i64> =
            packed.iter().map(|row| numbers(&row["seq_lengths"]).into_iter().max().unwrap()).collect();
        assert!(!longest.is_sorted() && !longest.iter().rev().is_sorted());
    }
}

#[test]
fn padding_a_packed_row_is_one_more_segment() {
    let dir = Dir::with([json!({"text": "1"}), json!({"text": "2"})]);
    let rows = dir.rows("processor: pt\nmax_length: 7\npack: concat\npad: max_length");
    assert_eq!(numbers(&rows[0]["seq_lengths"]), [2, 2, 3]);
    assert_eq!(numbers(&rows[0]["position_ids"]), [0, 1, 0, 1, 0, 1, 2]);
    assert_eq!(numbers(&rows[0]["labels"]), [-100, 1, -100, 1, -100, -100, -100]);
    assert_eq!(numbers(&rows[0]["input_ids"])[4..], [2, 2, 2]);
}

#[test]
fn padding_to_the_longest_holds_across_blocks_and_shards() {
    let dir = Dir::with(Dice(11).documents(900, 80));
    let plain: Vec<Vec<i64>> = dir.rows("processor: pt").iter().map(|row| numbers(&row["input_ids"])).collect();
    let padded = dir.rows("processor: pt\npad: {to: longest, batch: 7, multiple_of: 8, side: left}\nunit_size: 9KB\noutput: {path: out, format: jsonl, shard_size: 99KB}");
    let expected =
        plain.chunks(7).flat_map(|batch| Padding { length: None, multiple_of: 8, side: Side::Left }.pad(batch, 2));
    assert!(padded.iter().map(|row| numbers(&row["input_ids"])).eq(expected));
}

#[test]
fn the_padding_function_gives_the_published_values() {
    let longest = Padding { length: None, multiple_of: 1, side: Side::Right };
    let bert = [vec![101, 791, 1921, 1921, 3698, 4696, 1962, 511, 102], vec![101, 2769, 4263, 872, 102]];
    assert_eq!(longest.pad(&bert, 0)[1], [101, 2769, 4263, 872, 102, 0, 0, 0, 0]);
    let labels = [(0..7).collect::<Vec<i32>>(), (0..3).collect()];
    assert_eq!(longest.pad(&labels, -100)[1], [0, 1, 2, -100, -100, -100, -100]);
    assert_eq!(Padding { length: Some(9), ..longest }.pad(&labels, -100)[0], [0, 1, 2, 3, 4, 5, 6, -100, -100]);
    let qwen = [vec![1986, 374, 264, 1273], vec![14037, 1273], vec![104307, 100832]];
    let expected = [[1986, 374, 264, 1273], [14037, 1273, 151643, 151643], [104307, 100832, 151643, 151643]];
    assert_eq!(Padding { length: Some(4), ..longest }.pad(&qwen, 151643), expected);
}

#[test]
fn packing_is_refused_for_a_model_in_which_samples_see_each_other() {
    let dir = Dir::with([chat(&["user: a", "assistant: b"])]);
    for (name, bytes) in crate::mock_hub::bundled_model() {
        dir.write(&format!("model/{name}"), bytes);
    }
    let keys = "tokenizer: model\nprocessor: sft\nmax_length: 64\npack: best_fit";
    for config in [
        json!({"model_type": "bloom"}),
        json!({"text_config": {"layer_types": ["linear_attention", "full_attention"]}}),
    ] {
        dir.write("model/config.json", config.to_string());
        dir.attempt(keys).fails(2, &["would see each other"]);
        dir.run(&format!("{keys}\noutput: {{path: out, target: ids}}"));
    }
}
