//! `warplock server`, with Neovim as its client, and with one that controls the timing.

use std::fs;
use std::io::BufRead;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use crate::client::Client;
use crate::support::{BINARY, Cuda, FAULTY, Project, Run, document, items, path_with, repository, sound};

/// From conda-forge, under `target/`.
fn neovim() -> PathBuf {
    let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join("neovim");
    if !prefix.join("bin/nvim").exists() {
        let conda =
            ["micromamba", "mamba", "conda"].into_iter().find_map(|name| which::which(name).ok()).unwrap();
        let create = ["create", "-y", "-q", "--override-channels", "-c", "conda-forge", "nvim>=0.11", "-p"];
        Run::of(Command::new(conda).args(create).arg(&prefix)).exits(0);
    }
    prefix.join("bin/nvim")
}

#[test]
fn neovim_shows_findings_and_verdicts_and_applies_both_actions() {
    let (project, page) = (Project::new(Cuda::V12), fs::read_to_string(document("editors.md")).unwrap());
    project.write("../init.lua", page.split("```lua\n").nth(1).unwrap().split("```").next().unwrap());
    project.write("warplock.toml", "targets = ['sm_60']\nnvcc-flags = ['-Iinclude', '-DSTEP=1']\n");
    project.write("my kernels/a.cu", FAULTY.replace('\n', "\r\n"));
    project.write("include/count.cuh", FAULTY.replace("+= 1", "+= STEP"));
    project.write("b.cu", "#include <count.cuh>\n");
    let mut nvim = Command::new(neovim());
    nvim.env("PATH", path_with(Path::new(BINARY).parent().unwrap())).env("CUDA_HOME", Cuda::V12.nvcc());
    nvim.env("XDG_STATE_HOME", project.path("../state")).args(["-n", "-u", "../init.lua", "-l"]);
    Run::of(project.enter(&mut nvim).arg(repository("tests/it/neovim.lua"))).exits(0).tells("all went well");
}

#[test]
fn a_check_blocks_nothing_and_is_cancelled_when_overtaken() {
    let project = Project::new(Cuda::V12);
    // The first compile never ends by itself, and holds a pipe open for as long as it lives.
    let script = format!(
        "#!/bin/sh\ncase \"$*\" in *-ptx*) mkdir once 2>/dev/null && {{ exec 3> alive; echo >&3; exec sleep 900; }};; esac\nexec '{}' \"$@\"\n",
        Cuda::V12.nvcc().display()
    );
    project.write("bin/nvcc", script);
    fs::set_permissions(project.path("bin/nvcc"), fs::Permissions::from_mode(0o755)).unwrap();
    Run::of(Command::new("mkfifo").arg(project.path("alive"))).exits(0);
    project.write("warplock.toml", "targets = ['compute_60:sm_90']\n");
    project.write("a.cu", sound());

    let mut client = Client::start(project.enter(&mut Command::new(BINARY)).args(["--toolkit", "bin"]));
    let file = client.open(&project.path("a.cu"));
    let mut alive = std::io::BufReader::new(fs::File::open(project.path("alive")).unwrap()).lines();
    alive.next().unwrap().unwrap();
    let hover = json!({ "textDocument": file, "position": { "line": 1, "character": 0 } });
    assert_eq!(client.ask("textDocument/hover", hover), Ok(json!(null)));
    assert_eq!(client.ask("textDocument/hover", json!({})), Err(-32602));
    assert_eq!(client.ask("no/such", json!({})), Err(-32601));

    project.write("a.cu", FAULTY);
    client.tell("textDocument/didSave", json!({ "textDocument": file }));
    assert!(alive.next().is_none());
    assert_eq!(items(&client.diagnostics())[0]["code"], "divergent-lock");
    assert_eq!(client.finish(), Some(0));
}
