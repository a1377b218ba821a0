use std::process::{Child, Stdio};
use std::time::Instant;

use crate::support::*;

const DIRECT: &str =
    "processor: pt\nmax_length: 256\npack: best_fit\nunit_size: 150KB\noutput: {path: out, shard_size: 300KB}";
const STAGED: &str = "processor: pt\ninput: [{path: in.jsonl, weight: 2}, {path: more.jsonl, weight: 1}]\ndedup: near\nsplit: {validation: 0.1}\n\
    shuffle: true\nmax_length: 256\npack: concat\nunit_size: 150KB\noutput: {path: out, format: arrow}";

fn corpus(keys: &str) -> Dir {
    let documents = Dice(14).documents(1_500, 120);
    let dir = Dir::with(documents.iter().chain(&documents[..100]).cloned());
    dir.write("more.jsonl", jsonl(Dice(15).documents(500, 120)));
    dir.recipe(keys).call("run r.yaml --threads 1 --output expected").ok();
    dir
}

fn start(dir: &Dir, arguments: &str) -> Child {
    dir.command(&format!("run r.yaml {arguments}")).stdout(Stdio::null()).spawn().unwrap()
}

fn all_succeed(children: impl IntoIterator<Item = Child>) {
    children.into_iter().collect::<Vec<_>>().into_iter().for_each(|mut child| assert!(child.wait().unwrap().success()));
}

#[test]
fn threads_workers_and_rival_runs_give_the_same_bytes() {
    for keys in [DIRECT, STAGED] {
        let dir = corpus(keys);
        dir.call("run r.yaml --threads 2 --output two").ok();
        dir.call("run r.yaml --threads 7 --output seven").ok();
        let share = |output: &str, stage: &str, workers: usize| {
            assert!(!dir.path(&format!("{output}/manifest.json")).exists());
            let flags = |worker| format!("--output {output} --stage {stage} --worker {worker}/{workers}");
            all_succeed((0..workers).map(|worker| start(&dir, &flags(worker))));
        };
        for (stage, workers) in [("encode", 3), ("select", 2), ("write", 2)] {
            share("staged", stage, workers);
        }
        for (number, stage) in dir.call("submit stages r.yaml").ok().lines().enumerate() {
            share("rounds", stage, 2 + number % 3);
        }
        all_succeed((0..3).map(|worker| start(&dir, &format!("--output workers --worker {worker}/3"))));
        all_succeed((0..3).map(|_| start(&dir, "--output rivals")));
        for output in ["two", "seven", "staged", "rounds", "workers", "rivals"] {
            assert!(dir.files(output) == dir.files("expected"), "{output}: {keys}");
        }
    }
}

#[test]
fn a_rerun_does_only_what_is_missing_and_another_recipe_stays_out() {
    let dir = corpus(STAGED);
    let done = dir.call("run r.yaml --stage encode --worker 1/2 --json").json()["done"].clone();
    assert!(done.as_u64().unwrap() > 1);
    dir.call("run r.yaml --stage write").fails(1, &["stage `encode` are not done"]);
    dir.call("run r.yaml --set seed=5").fails(1, &["unfinished work", "`seed` changed"]);
    assert_eq!(dir.call("run r.yaml --json").json()["tasks_skipped"], done);
    assert!(dir.files("out") == dir.files("expected"));
}

#[test]
fn a_kill_at_any_moment_loses_nothing() {
    let (dir, mut dice) = (corpus(STAGED), Dice(16));
    let started = Instant::now();
    dir.call("run r.yaml --output timed").ok();
    let (whole, mut interrupted) = (started.elapsed(), 0);
    for round in 0..30 {
        // Every other round replaces an older output.
        if round % 2 == 1 {
            dir.call(&format!("run r.yaml --output out{round} --limit 50")).ok();
        }
        let arguments = format!("--output out{round} {}", if round % 2 == 1 { "--overwrite" } else { "" });
        let mut child = start(&dir, &arguments);
        std::thread::sleep(whole * (round * 100 + dice.below(100) as u32) / 2_900);
        child.kill().unwrap();
        interrupted += usize::from(!child.wait().unwrap().success());
        if dir.path(&format!("out{round}/manifest.json")).exists() {
            dir.call(&format!("inspect out{round} --verify --rows 0")).ok();
        }
        dir.call(&format!("run r.yaml {arguments}")).ok();
        assert!(dir.files(&format!("out{round}")) == dir.files("expected"), "round {round}");
    }
    assert!(interrupted > 0);
}

#[test]
fn the_slurm_script_runs_every_stage_in_order_whatever_the_paths() {
    let dir = corpus(STAGED);
    // Stands in for sbatch: notes its arguments, then runs the array's tasks one by one.
    let sbatch = "scontrol() { echo 'MaxArraySize   = 2'; }\nsbatch() { echo \"$*\" >> submitted; for a; do case $a in --array=0-*) n=${a#*0-};; --wrap=*) w=${a#*=};; esac; done\n\
        for i in $(seq 0 $n); do SLURM_ARRAY_TASK_ID=$i sh -c \"$w\" >&2 || exit 1; done; echo \"$(wc -l < submitted | tr -d ' ');cluster\"; }\n";
    let odd = "it's $(touch oops) \"out\"";
    let script = Done::of(dir.command("submit slurm r.yaml --workers 3 --dry-run --output").args([
        odd,
        "--",
        "--time=5",
        "--dependency=afterok:77",
    ]))
    .ok();
    Done::of(std::process::Command::new("sh").args(["-c", &format!("{sbatch}{script}")]).current_dir(dir.path("")))
        .ok();
    assert!(dir.files(odd) == dir.files("expected") && !dir.path("oops").exists());
    let submitted = std::fs::read_to_string(dir.path("submitted")).unwrap();
    let option = |line: &str, name: &str| {
        line.split(' ').filter_map(|word| word.strip_prefix(name)).next_back().unwrap().to_owned()
    };
    let jobs: Vec<String> = submitted
        .lines()
        .map(|line| format!("{} {}", option(line, "--array="), option(line, "--dependency=afterok:")))
        .collect();
    assert_eq!(jobs[..7], ["0-0 77", "0-1 1", "0-0 1", "0-1 2:3", "0-0 2:3", "0-1 4:5", "0-0 4:5"]);
    assert_eq!(jobs.len(), 2 * dir.call("submit stages r.yaml").ok().lines().count() - 1);
    assert!(submitted.lines().all(|line| line.contains("--time=5")));
}

#[test]
fn damaged_work_is_done_again_and_sound_work_is_not() {
    for (keys, files) in [(DIRECT, &["0.parquet", "seal.json"][..]), (STAGED, &["index", "rows", "wordings"])] {
        let dir = corpus(keys);
        for file in files.iter().map(|file| format!("encode-1/{file}")).chain(["claim.json".into()]) {
            let tasks = dir.call("run r.yaml --stage encode --overwrite --json").json()["tasks"].as_u64().unwrap();
            let path = format!("out/.work/{file}");
            let mut bytes = std::fs::read(dir.path(&path)).unwrap();
            let middle = bytes.len() / 2;
            if file.ends_with("json") {
                bytes.truncate(middle)
            } else {
                bytes[middle] ^= 1
            }
            dir.write(&path, bytes);
            let skipped = dir.call("run r.yaml --json").json()["tasks_skipped"].clone();
            assert_eq!(skipped, if file == "claim.json" { tasks } else { tasks - 1 }, "{file}");
            assert!(dir.files("out") == dir.files("expected"), "{file}");
            std::fs::remove_dir_all(dir.path("out")).unwrap();
        }
    }
}

#[test]
fn a_spool_that_is_damaged_between_two_stages_is_never_published() {
    let dir = corpus(STAGED);
    for stage in ["encode", "select"] {
        dir.call(&format!("run r.yaml --stage {stage}")).ok();
    }
    let mut rows = std::fs::read(dir.path("out/.work/encode-0/rows")).unwrap();
    rows[8] ^= 1;
    dir.write("out/.work/encode-0/rows", rows);
    dir.call("run r.yaml --stage write").fails(1, &["`encode` was damaged"]);
    dir.call("run r.yaml").ok();
    assert!(dir.files("out") == dir.files("expected"));
}

#[test]
fn damage_to_any_file_of_any_round_is_never_published() {
    let dir = corpus(STAGED);
    let stages = dir.call("submit stages r.yaml").ok();
    let stages: Vec<&str> = stages.lines().collect();
    for (done, stage) in stages.iter().enumerate().take(stages.len() - 1).skip(1) {
        for earlier in &stages[..=done] {
            dir.call(&format!("run r.yaml --output {stage} --stage {earlier}")).ok();
        }
        let mut files = dir.files(&format!("{stage}/.work"));
        files.retain(|name, bytes| name.starts_with(&format!("{stage}-")) && bytes.len() > 20);
        // What its tasks have posted or, if they post nothing, their sum.
        let posted = files.iter().find(|(name, _)| !name.ends_with("seal.json"));
        let (name, bytes) = posted.or(files.last_key_value()).unwrap();
        dir.write(&format!("{stage}/.work/{name}"), [&[0xFF; 20], &bytes[20..]].concat());
        let fails = |later: &&str| dir.call(&format!("run r.yaml --output {stage} --stage {later}")).code == Some(1);
        // A sum is made anew from sound tasks.
        assert!(stages[done + 1..].iter().any(fails) || posted.is_none(), "{name}");
        dir.call(&format!("run r.yaml --output {stage}")).ok();
        assert!(dir.files(stage) == dir.files("expected"), "{name}");
    }
}

#[test]
fn work_that_builds_on_tasks_that_are_gone_is_not_used() {
    for (output, gone) in [("tasks", &["encode-0", "encode-1"][..]), ("sum", &["encode-0", "encode-1", "encode-sum"])] {
        let mut records = vec![json!({"text": "tide ".repeat(300)}), json!({"text": "tide ".repeat(300)})];
        records.extend(Dice(17).documents(60, 60));
        let dir = Dir::with(records.clone());
        dir.recipe("processor: pt\ndedup: exact\nshuffle: true\nunit_size: 5KB");
        for stage in ["encode", "select"] {
            dir.call(&format!("run r.yaml --output {output} --stage {stage}")).ok();
        }
        // As a kill leaves it while a run clears its work.
        for task in gone {
            std::fs::remove_dir_all(dir.path(&format!("{output}/.work/{task}"))).unwrap();
        }
        records[1] = json!({"text": "wave ".repeat(300)});
        dir.write("in.jsonl", jsonl(records));
        assert_eq!(dir.call(&format!("run r.yaml --output {output} --json")).json()["rows"], 62);
    }
}

#[test]
fn a_split_of_very_many_slices_is_cut_alike_whether_or_not_rows_are_dealt() {
    let dir = Dir::with(vec![json!({"text": "one two three four"}); 3_000]);
    let shard_rows = |shuffle: bool| {
        let keys = format!("processor: pt\nsplit: {{train: 1}}\nunit_size: 400B\nshuffle: {shuffle}");
        let result = dir.recipe(&keys).call(&format!("run r.yaml --output {shuffle} --worker 0/1 --json")).json();
        result["splits"]["train"]["shard_rows"].clone()
    };
    // Over 128 slices, a task that is dealt its rows writes several.
    let in_place = shard_rows(false);
    assert!(list(&in_place).len() > 128);
    assert_eq!(shard_rows(true), in_place);
}

#[test]
fn after_a_late_bad_line_skipping_resumes() {
    let dir = corpus(DIRECT);
    dir.write("in.jsonl", std::fs::read_to_string(dir.path("in.jsonl")).unwrap() + "{bad\n");
    dir.call("run r.yaml").fails(1, &["in.jsonl:1601", "on_error: skip"]);
    assert!(dir.call("run r.yaml --set on_error=skip --json").json()["tasks_skipped"].as_u64().unwrap() > 0);
    dir.call("run r.yaml --set on_error=skip --output fresh").ok();
    assert!(dir.files("out") == dir.files("fresh"));
}

#[test]
fn a_plan_is_checked_against_the_folder_as_it_is_now() {
    let dir = Dir::new();
    dir.write("d/1.jsonl", jsonl(Dice(1).documents(5, 9)));
    dir.recipe("input: d\nprocessor: pt").call("run r.yaml --stage plan").ok();
    dir.write("d/2.jsonl", jsonl(Dice(2).documents(7, 9)));
    dir.call("run r.yaml --stage encode").ok();
    assert_eq!(dir.call("run r.yaml --stage write --json").json()["records"]["read"], 12);
    // As `submit --overwrite` runs them, with a worker that comes late.
    let statuses = ["plan", "encode", "write", "write"]
        .map(|stage| dir.call(&format!("run r.yaml --stage {stage} --overwrite --json")).json()["status"].clone());
    assert_eq!(statuses, ["partial", "partial", "written", "up_to_date"]);
}

#[cfg(unix)]
#[test]
fn a_change_after_the_plan_is_seen_even_with_the_old_size_and_time() {
    let dir = Dir::with([json!({"text": "old"})]);
    dir.recipe("processor: pt").call("run r.yaml --stage plan").ok();
    let modified = dir.path("in.jsonl").metadata().unwrap().modified().unwrap();
    dir.write("in.jsonl", jsonl([json!({"text": "new"})]));
    std::fs::File::options().append(true).open(dir.path("in.jsonl")).unwrap().set_modified(modified).unwrap();
    dir.call("run r.yaml --worker 0/1").ok();
    assert!(dir.call("run r.yaml").ok().contains("up to date"));
}
