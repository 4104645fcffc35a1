//! The commands of the tutorial print what it shows, and its code is that of the fixtures.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::{BINARY, Cuda, Project, Run, document, fixture, path_with};

/// The text of each fenced block in `language`.
fn blocks<'p>(page: &'p str, language: &str) -> Vec<&'p str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
        .collect()
}

/// Whether `shown` is `output`, with a line of `…` for each part that it leaves out.
fn is_excerpt(shown: &str, output: &str) -> bool {
    let parts: Vec<_> = shown.split("…\n").map(regex::escape).collect();
    regex::Regex::new(&format!(r"(?s)\A{}\z", parts.join(r"(?:.*\n)?"))).unwrap().is_match(output)
}

#[test]
fn an_excerpt_keeps_order_and_marks_each_gap() {
    assert!(is_excerpt("a\n…\nd\n", "a\nb\nc\nd\n"));
    for shown in ["a\nd\n", "…\nd\n…\na\n", "a\nb\n", "…\nx\n…\n"] {
        assert!(!is_excerpt(shown, "a\nb\nc\nd\n"), "{shown}");
    }
}

#[test]
fn each_lesson_runs_as_it_is_written() {
    let (project, mut sources) = (Project::new(Cuda::V12), String::new());
    for entry in fs::read_dir(fixture("tutorial")).unwrap().map(Result::unwrap) {
        let content = fs::read_to_string(entry.path()).unwrap();
        project.write(entry.file_name().to_str().unwrap(), &content);
        sources += &content;
    }
    let page = fs::read_to_string(document("tutorial.md")).unwrap();
    let lessons: Vec<_> = page.split("\n## ").filter(|part| part.starts_with(char::is_numeric)).collect();
    assert!(lessons.len() == 6 && lessons.iter().all(|lesson| !blocks(lesson, "console").is_empty()));
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let strays = blocks(&page, "cuda").into_iter().filter(|code| !words(&sources).contains(&words(code)));
    let mut failures: Vec<_> = strays.map(|code| format!("no file of the tutorial has:\n{code}")).collect();
    for session in blocks(&page, "console").iter().flat_map(|block| block.split("$ ").skip(1)) {
        let (line, shown) = session.split_once('\n').unwrap();
        let mut shell = Command::new("sh");
        project
            .enter(&mut shell)
            .args(["-c", line])
            .env("PATH", path_with(Path::new(BINARY).parent().unwrap()));
        let run = Run::of(shell.env("CUDA_HOME", Cuda::V12.nvcc().ancestors().nth(2).unwrap()));
        if run.status == Some(2) || !is_excerpt(shown, &run.stdout) {
            failures.push(format!("`{line}` prints:\n{}{}", run.stdout, run.stderr));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
