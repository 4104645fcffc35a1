//! A finding is at the user's own line, under the name that the user knows.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::support::{Cuda, FAULTY, Project, fixture};

const ACQUIRE: &str = "    while (atomicCAS(lock, 0, 1) != 0) {}";

/// A header with the acquire on line 3, and a source that calls it on line 3.
fn write_split(project: &Project, header: &str, source: &str) {
    project
        .write(header, format!("#pragma once\n__device__ inline void take(int* lock) {{\n{ACQUIRE}\n}}\n"));
    project.write(source, format!("#include \"take.cuh\"\n{}", FAULTY.replace(ACQUIRE, "take(lock);")));
}

#[test]
fn a_header_keeps_its_frame_on_the_line_number_of_the_call() {
    for cuda in [Cuda::V12, Cuda::V13] {
        let project = Project::new(cuda);
        write_split(&project, "take.cuh", "a.cu");
        let report = project.check("a.cu --arch compute_60:sm_90").exits(1);
        assert_eq!(report.findings("file line called_from"), ["take.cuh 3 [{file:a.cu,line:3}]"]);
    }
}

#[test]
fn comments_work_whatever_the_folder_is_called() {
    for folder in
        ["données", "a \"b\"", "back\\slash", "x86_64-linux/include", "targets/x86_64-linux/include"]
    {
        let project = Project::new(Cuda::V12);
        let header = format!("{folder}/take.cuh");
        write_split(&project, &header, &format!("{folder}/a.cu"));
        let line = format!("'{folder}/a.cu' --arch sm_60");
        assert_eq!(project.check(&line).exits(1).json()["findings"][0]["labels"][0]["file"], header);
        let code = std::fs::read_to_string(project.path(&header)).unwrap();
        project.write(&header, code.replace("{}", "{} // warplock: ignore[divergent-lock] one thread"));
        project.check(&line).exits(0);
    }
}

#[test]
fn a_folder_with_a_latin_1_name_keeps_its_lines_and_comments() {
    let project = Project::new(Cuda::V12);
    write_split(&project, "new/take.cuh", "new/a.cu");
    let folder = project.path("").join(OsStr::from_bytes(b"donn\xe9es"));
    std::fs::rename(project.path("new"), &folder).unwrap();
    project.warplock("check --arch sm_60").exits(1).prints("es/take.cuh:3").prints(ACQUIRE.trim());
    let code = std::fs::read_to_string(folder.join("take.cuh")).unwrap();
    std::fs::write(folder.join("take.cuh"), code.replace("{}", "{} // warplock: ignore[divergent-lock]"))
        .unwrap();
    project.warplock("check --arch sm_60").exits(0);
}

#[test]
fn a_listing_saved_with_a_terminals_colours_has_the_same_places() {
    let project = Project::new(Cuda::None);
    let listing = std::fs::read_to_string(fixture("explain/fermi.sass")).unwrap();
    let places = |text: String| {
        project.write("k.sass", text);
        project.check("k.sass").exits(1).findings("rule line")
    };
    assert_eq!(places(listing.replace(';', ";\x1b[0m").replace("/*00", "\x1b[1;32m/*00")), places(listing));
}

#[test]
fn the_call_of_a_library_comes_before_its_header() {
    let project = Project::new(Cuda::V12);
    project.write(".git/HEAD", "");
    project.write("module/.git", "");
    project.write("warplock.toml", "exclude = ['theirs/']");
    for (folder, place) in [
        ("include", "include/take.cuh"),
        ("third_party/spin", "src/a.cu"),
        ("module/include", "src/a.cu"),
        ("theirs", "src/a.cu"),
        ("../installed", "src/a.cu"),
    ] {
        write_split(&project, &format!("{folder}/take.cuh"), "src/a.cu");
        let run = project.check(&format!("src/a.cu --arch sm_60 -- -I{folder}")).exits(1);
        assert_eq!(run.findings("file"), [place], "{folder}");
        assert_eq!(run.stdout.contains("(inside take.cuh:3)"), place == "src/a.cu");
    }
}

#[test]
fn a_long_name_is_cut_to_what_tells_it_apart() {
    let project = Project::new(Cuda::V12);
    let types = "template <int> struct Int; template <class...> struct Collective;\n\
                 template <int N> using Tile = Collective<Collective<Int<1>, Int<2>>, Int<N>, Int<3>, float>;\n";
    let instances =
        [64, 128].map(|size| format!("template __global__ void count<Tile<{size}>>(int*, int*);\n"));
    project.write("a.cu", format!("{types}template <class> {FAULTY}{}", instances.concat()));
    project
        .warplock("check a.cu --arch sm_60")
        .exits(1)
        .prints("count<…, Int<128>, …>, count<…, Int<64>, …> in a.cu");
    project.check("a.cu --arch sm_60").prints("count<Collective<Collective<Int<1>");
}

#[test]
fn a_failed_compile_is_not_called_free_of_findings() {
    let project = Project::new(Cuda::V12);
    project.write("broken.cu", "__global__ void k() { nonsense }");
    project.write("sound.cu", "__global__ void k() {}");
    for (paths, summary) in
        [("broken.cu", "Nothing was checked: 1 input"), ("broken.cu sound.cu", "Incomplete: ")]
    {
        let run = project.warplock(&format!("check {paths} --arch sm_90")).exits(2).prints(summary);
        assert!(!run.stdout.contains("No findings"), "{}", run.stdout);
    }
}
