//! Runs what the manual shows, in a copy of the repository's recipes.
//!
//! A `yaml` block that starts with `# NAME.yaml` is written there and run. Each `recipe` line of an `sh` block is
//! run. Lines that build, install or need a cluster are run by `.ci/run` and the conformance suite.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::*;

fn copy(from: &Path, dir: &Dir, name: &str) {
    for entry in from.read_dir().unwrap().map(Result::unwrap).filter(|entry| entry.file_name() != "out") {
        let name = format!("{name}/{}", entry.file_name().to_str().unwrap());
        if entry.path().is_dir() {
            copy(&entry.path(), dir, &name)
        } else {
            dir.write(&name, fs::read(entry.path()).unwrap())
        }
    }
}

pub fn checkout() -> Dir {
    let dir = Dir::new();
    copy(&root().join("recipes"), &dir, "recipes");
    dir
}

#[test]
fn every_bundled_recipe_runs_and_keeps_its_records() {
    let results = checkout().call("run recipes --json").ok();
    assert_eq!(results.lines().count(), 19);
    for manifest in results.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        let (records, dropped) = (&manifest["records"], &manifest["records"]["reasons"]["dropped"]);
        let by_choice: u64 =
            ["not_in_sample", "bad_reply.when"].iter().filter_map(|reason| dropped[reason].as_u64()).sum();
        // `curating.rs` says which of their pages these drop.
        let by_choice = if text(&manifest["output"]).contains("web_") { 4 } else { by_choice };
        assert_eq!(records["read"], records["kept"].as_u64().unwrap() + by_choice, "{}", manifest["output"]);
    }
}

#[test]
fn every_recipe_and_command_in_the_manual_works() {
    let pages = root()
        .join("docs")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|ending| ending == "md"));
    let mut ran = 0;
    for page in pages.chain(["README.md", "README.zh.md"].map(|name| root().join(name))) {
        let (dir, content) = (checkout(), fs::read_to_string(&page).unwrap());
        for link in content
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split([')', '#']).next())
            .filter(|link| !link.contains("://"))
        {
            assert!(page.with_file_name(link).exists(), "{} links to {link}", page.display());
        }
        let path = format!("{}:{}", Path::new(RECIPE).parent().unwrap().display(), std::env::var("PATH").unwrap());
        let mut shell = |line: &str| {
            let done = Done::of(
                Command::new("sh")
                    .args(["-c", line])
                    .current_dir(dir.path(""))
                    .env("PATH", &path)
                    .env("HF_HUB_OFFLINE", "1"),
            );
            assert_eq!(done.code, Some(0), "{}: {line}\n{}", page.display(), done.err);
            ran += 1;
        };
        for (language, block) in content.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap()) {
            if language == "yaml" {
                let name = block
                    .lines()
                    .next()
                    .and_then(|first| first.strip_prefix("# "))
                    .unwrap_or_else(|| panic!("{}: a recipe needs its name", page.display()));
                dir.write(name, block);
                shell(&format!("recipe run {name} --output out/as-shown --overwrite"));
            }
            let lines =
                block.lines().filter(|_| language == "sh").map(|line| line.replace("cargo run --release --", "recipe"));
            lines
                .filter(|line| line.starts_with("recipe ") && !line.starts_with("recipe submit ray"))
                .for_each(|line| shell(&line));
        }
    }
    assert!(ran > 25, "{ran}");
}
