//! SARIF, annotations, the action and the documented workflow, against their schemas and GitHub's rules.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::support::{BINARY, Cuda, FAULTY, Project, Run, document, items, pip_installed, repository, text};

fn scratch() -> &'static Path {
    Path::new(env!("CARGO_TARGET_TMPDIR"))
}

/// `check-jsonschema`, which pip puts under `target/`. It comes with the schemas of GitHub's files.
fn validator() -> Command {
    let mut command = Command::new("python3");
    command.args(["-m", "check_jsonschema"]).env("PYTHONPATH", pip_installed(&["check-jsonschema"]));
    command
}

/// The schema of SARIF 2.1.0, from a crate that ships it. The crate is fetched, and never built.
fn sarif_schema() -> PathBuf {
    let folder = scratch().join("sarif-schema");
    fs::create_dir_all(&folder).unwrap();
    let manifest = "[package]\nname = 'schema'\nedition = '2024'\n[lib]\npath = 'none.rs'\n\
                    [dependencies]\nserde-sarif = '=0.8.0'\n[workspace]\n";
    fs::write(folder.join("Cargo.toml"), manifest).unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    let metadata =
        Run::of(cargo.current_dir(folder).args(["metadata", "--format-version=1"])).exits(0).json();
    let package = items(&metadata["packages"]).iter().find(|it| it["name"] == "serde-sarif").unwrap();
    Path::new(text(&package["manifest_path"])).with_file_name("src/schema.json")
}

fn messages(value: &Value) -> Vec<&str> {
    match value {
        Value::Array(all) => all.iter().flat_map(messages).collect(),
        Value::Object(all) => {
            all.get("text").map(text).into_iter().chain(all.values().flat_map(messages)).collect()
        }
        _ => Vec::new(),
    }
}

#[test]
fn sarif_follows_its_schema_and_the_rules_of_code_scanning() {
    let project = Project::new(Cuda::V12);
    project.write("a.cu", FAULTY.replace("{}", "{} // é"));
    project.write("b.cu", "__global__ void k() { nonsense {0} }");
    project.tool("nvcc", "-cubin -arch=sm_60 a.cu -o bare.cubin");
    let report = project.warplock("check a.cu b.cu bare.cubin --arch sm_60 --format sarif").exits(2);
    project.write("report.json", &report.stdout);
    let options = ["--regex-variant=python", "--schemafile"];
    Run::of(validator().args(options).arg(sarif_schema()).arg(project.path("report.json"))).exits(0);

    let (sarif, mut hashes) = (report.json(), BTreeSet::new());
    let run = &sarif["runs"][0];
    assert!(messages(run).iter().any(|message| message.contains("{{ lock; work; unlock; }}")));
    for message in messages(run) {
        assert!(
            !message.is_empty() && !message.replace("{{", "").replace("}}", "").contains(['{', '}']),
            "{message}"
        );
    }
    for rule in items(&run["tool"]["driver"]["rules"]) {
        for key in ["shortDescription", "fullDescription"] {
            assert!(text(&rule[key]["text"]).len() <= 1024, "{rule}");
        }
    }
    for result in items(&run["results"]) {
        assert!(hashes.insert(text(&result["partialFingerprints"]["primaryLocationLineHash"])));
        for related in items(&result["relatedLocations"]) {
            assert!(text(&result["message"]["text"]).contains(&format!("]({})", related["id"])));
        }
    }
    let regions = items(&run["results"]).iter().map(|result| {
        let region = &result["locations"][0]["physicalLocation"]["region"];
        ["startLine", "startColumn", "endLine", "endColumn"].map(|key| region[key].as_u64().unwrap())
    });
    assert_eq!(regions.collect::<Vec<_>>(), [[2, 5, 2, 42], [1, 1, 1, 1]]);

    let category = |shard: &str| {
        let report = project.warplock(&format!("check a.cu --arch sm_60 --format sarif --shard {shard}"));
        report.json()["runs"][0]["automationDetails"]["id"].take()
    };
    assert_eq!(["1/2", "2/2"].map(category), ["warplock/shard-1-of-2/", "warplock/shard-2-of-2/"]);
}

#[test]
fn every_annotation_names_its_place_in_the_log() {
    let project = Project::new(Cuda::V12);
    project.write(
        "a.cu",
        String::from_iter((0..12).map(|number| FAULTY.replace("count", &format!("k{number}")))),
    );
    let run = project.warplock("check --arch sm_60 --format github").exits(1);
    for number in 0..12 {
        assert!(run.stdout.contains(&format!("::a.cu:{}: ", 2 + 7 * number)), "{}", run.stdout);
    }
}

#[test]
fn the_action_and_the_documented_workflow_follow_their_schemas() {
    let (project, page) = (Project::new(Cuda::None), fs::read_to_string(document("ci.md")).unwrap());
    let workflow = page.split("```yaml\n").find(|block| block.starts_with("on:")).unwrap();
    project.write("workflow.yml", workflow.split("```").next().unwrap().replace("REPOSITORY", "owner/name"));
    for (schema, file) in [
        ("workflows", project.path("workflow.yml")),
        ("workflows", repository(".github/workflows/release.yml")),
        ("actions", repository("action.yml")),
    ] {
        Run::of(validator().arg(format!("--builtin-schema=vendor.github-{schema}")).arg(file)).exits(0);
    }
}

#[test]
fn the_action_checks_everything_on_a_push_to_the_branch_that_it_compares_with() {
    let project = Project::new(Cuda::V12);
    let git = |line: &str| {
        let identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"];
        Run::of(project.enter(&mut Command::new("git")).args(identity).args(line.split(' '))).exits(0);
    };
    project.write("a.cu", FAULTY);
    for line in ["init -q", "add -A", "commit -q -m fault", "update-ref refs/remotes/origin/main HEAD"] {
        git(line);
    }
    fs::create_dir_all(project.path("../warplock/bin")).unwrap();
    symlink(BINARY, project.path("../warplock/bin/warplock")).unwrap();
    let action = fs::read_to_string(repository("action.yml")).unwrap();
    let step = |arguments: &str| {
        let mut bash = Command::new("bash");
        project.enter(&mut bash).args(["-eo", "pipefail", "-c", action.split_once("run: |\n").unwrap().1]);
        bash.env("RUNNER_TEMP", project.path("..")).env("CUDA_HOME", Cuda::V12.nvcc());
        Run::of(bash.envs([("ARGUMENTS", arguments), ("FORMAT", "github"), ("OUTPUT", "")]))
    };
    step("--changed-since origin/main --arch sm_60").exits(1).prints("::error file=a.cu");
    step("--arch sm_60 --changed-since=origin/main").exits(1);
    git("commit -q --allow-empty -m branch");
    step("--changed-since origin/main --arch sm_60").exits(0).prints("0 inputs");
}
