//! `explain FILE` in the terminal. The tutorial's test holds more of its output.

use std::fs;

use crate::support::{Cuda, FAULTY, Project, Run, fixture, sound};

/// With each run of white space as one space, so that where lines wrap makes no difference.
fn explain(project: &Project, line: &str) -> Run {
    let run = project.warplock(&format!("explain {line}")).exits(0);
    Run { stdout: run.stdout.split_whitespace().collect::<Vec<_>>().join(" "), ..run }
}

fn project_with(cuda: Cuda, name: &str) -> Project {
    let project = Project::new(cuda);
    project.write(name.rsplit('/').next().unwrap(), fs::read(fixture(name)).unwrap());
    project
}

#[test]
fn a_ring_of_locks_is_followed_through_a_delay() {
    let mut run = explain(&project_with(Cuda::V12, "explain/ring.cu"), "ring.cu");
    for warp in 0..4 {
        let next = (warp + 1) % 4;
        run = (run.prints(&format!("lane 0 takes locks[{warp}]")))
            .prints(&format!("lane 0 finds locks[{next}] held by lane 0 of warp {next}"))
            .prints(&format!("lane 0 of warp {warp}: holding locks[{warp}], spinning at"))
            .prints(&format!("waiting for locks[{next}], held by"));
    }
    run.prints("at line 5, from line 19 (0").prints("the warp repeats").prints("--arch: sm_60 (lock-order)");
}

#[test]
fn a_listing_needs_no_toolkit_and_gets_each_kernel_explained() {
    explain(&project_with(Cuda::None, "explain/fermi.sass"), "fermi.sass")
        .prints("after on sm_20 deadlocks")
        .prints("0018 SSY 0x40 push a token: lanes that split will meet at 0040")
        .prints("0030 @!P2 BRA 0x20 if P2 is false: jump to 0020")
        .prints(&format!(
            "P{} 0030 the warp splits: lanes 1-31 go back to 0020; lane 0 is parked at 0038",
            "s".repeat(31)
        ))
        .prints("inside on sm_20 finishes")
        .prints("the same 3 events, 30 more times")
        .prints("the release at 0028 comes before the losers try again");
}

#[test]
fn the_account_follows_the_launch_that_is_stated() {
    let project = Project::new(Cuda::V12);
    project.write("k.cu", FAULTY);
    explain(&project, "k.cu --arch sm_60 --block 5").prints("Pssss ").prints("lanes 1-4: spinning");
    explain(&project, "k.cu --arch sm_60 --grid 1 --block 1")
        .prints("No two lanes of one warp")
        .prints("No lane had to wait");
    explain(&project, "k.cu --arch sm_90 --arg fill:i32:9:4KiB --arg zeros:4KiB")
        .prints("deadlocks with this launch")
        .prints("It stays 9.")
        .prints("No finding describes this hang");
}

#[test]
fn a_debug_build_is_told_on_the_users_lines() {
    let project = Project::new(Cuda::V12);
    project.write("k.cu", FAULTY);
    explain(&project, "k.cu --arch sm_60 -- -G")
        .prints("lane 0 takes lock[0]; lanes 1-31 are too late")
        .prints("lane 0: holding lock[0], parked at")
        .prints("at line 2 (");
}

#[test]
fn a_lock_of_one_lane_is_shown_with_a_rival() {
    let project = Project::new(Cuda::V12);
    project.write("k.cu", sound());
    explain(&project, "k.cu --arch sm_60")
        .prints("simulated with 2 blocks")
        .prints("finds lock[0] held by lane 0 of block")
        .prints("No two lanes of one warp wait for the same lock");
}

#[test]
fn a_holder_that_has_left_is_a_dead_end() {
    let project = Project::new(Cuda::V12);
    project.write("k.cu", sound().replace("*total += 1;", "if (++*total == 1) return;"));
    explain(&project, "k.cu --arch sm_90").prints("has exited without releasing it").prints("[lock-leak]");
}

#[test]
fn colour_adds_nothing_to_the_text_and_source_cannot_add_any() {
    let project = Project::new(Cuda::V12);
    project.write("k.cu", FAULTY.replace("!= 0) {}", "!= 0) {/*\x1b[2J*/}"));
    let plain = project.warplock("explain k.cu").exits(0).stdout;
    assert!(!plain.contains('\x1b') && plain.lines().all(|line| line.chars().count() <= 100), "{plain}");
    let painted = Run::of(
        project.command().env("CLICOLOR_FORCE", "1").env_remove("NO_COLOR").args(["explain", "k.cu"]),
    )
    .stdout;
    let stripped = regex::Regex::new("\x1b\\[[0-9;]*m").unwrap().replace_all(&painted, "");
    assert!(stripped != painted);
    assert!(stripped.lines().map(str::trim_end).eq(plain.lines()), "{stripped}");
}

#[test]
fn what_cannot_be_explained_is_refused_with_its_cause() {
    let project = project_with(Cuda::V12, "explain/fermi.sass");
    project.write("broken.cu", "__global__ void k() { oops; }");
    for (line, cause) in [
        ("fermi.sass --arch sm_20,sm_30,sm_35", "name one target, or two to compare"),
        ("fermi.sass --kernel absent", "no such kernel"),
        ("fermi.sass --html absent/page.html", "absent/page.html was not written"),
        ("fermi.sass --html ./fermi.sass", "this command reads it"),
        ("fermi.sass --block 2048", "too large"),
        ("broken.cu", "oops"),
        ("lock-leak --html page.html", "not a rule"),
    ] {
        project.warplock(&format!("explain {line}")).exits(2).tells(cause);
    }
}

#[test]
fn code_that_is_not_understood_is_never_called_sound() {
    let project = Project::new(Cuda::None);
    let listing = fs::read_to_string(fixture("explain/fermi.sass")).unwrap();
    project.write("k.sass", listing.replace("MOV32I R8, 0x1", "FROB R8, 0x1"));
    let run =
        project.warplock("explain k.sass --kernel inside").exits(2).tells("FROB").prints("not understood");
    assert!(!run.stdout.contains("sound"), "{}", run.stdout);
}

#[test]
fn a_lock_that_is_tested_before_it_is_tried_has_one_winner() {
    let project = Project::new(Cuda::V12);
    project.write("k.cu", FAULTY.replace("while (", "while (*(volatile int*)lock != 0 || "));
    explain(&project, "k.cu --arch sm_60")
        .prints("lanes 0-31 find that lock[0] is 0, and can go on")
        .prints("lane 0 takes lock[0]; lanes 1-31 are too late")
        .prints("lanes 1-31 find lock[0] still held by lane 0");
}

#[test]
fn a_function_that_no_kernel_calls_is_named_and_passed_over() {
    let project = Project::new(Cuda::V12);
    project.write(
        "k.cuh",
        format!("{FAULTY}__device__ void take(int* word) {{ while (atomicExch(word, 1)) {{}} }}"),
    );
    explain(&project, "k.cuh --arch sm_60").tells("no kernel calls take(int*)").prints("on sm_60 deadlocks");
}

#[test]
fn a_launch_too_large_to_trace_still_ends_in_its_cycle() {
    let project = project_with(Cuda::V12, "explain/ring.cu");
    let source = fs::read_to_string(project.path("ring.cu")).unwrap();
    let late =
        "for (int i = 0; i < 20000; ++i) *(volatile int*)balances = i; locks += 4 * blockIdx.x; int payer";
    project.write("ring.cu", source.replace("int payer", late));
    explain(&project, "ring.cu --arch sm_90 --grid 4 --block 128 --arg zeros:4KiB --arg zeros:4KiB")
        .prints("Of 16 warps, 8 are shown.")
        .prints("Only the first 250000 of")
        .prints("lane 0 of block 0 warp 3: holding locks[3], spinning")
        .prints("waiting for locks[0], held by lane 0 of block 0 warp 0");
}

#[test]
fn only_the_wait_at_fault_is_marked_as_the_difference() {
    let project = Project::new(Cuda::V12);
    let harmless = "{ if (threadIdx.x == 0) while (*(volatile int*)(lock + 1) != 0) {} __syncthreads();\n";
    project.write("k.cu", FAULTY.replacen("{\n", harmless, 1));
    let run = explain(&project, "k.cu --arch sm_60,sm_90")
        .prints("give way at line 2 (")
        .prints("on sm_60 they never do");
    assert_eq!(run.stdout.matches('★').count(), 2, "{}", run.stdout);
}

#[test]
fn a_pipeline_is_drawn_from_the_launch_of_its_verdict() {
    let project = project_with(Cuda::V12, "tutorial/pipeline.cu");
    explain(&project, "pipeline.cu --arch sm_90")
        .prints("forgets_a_release(int const*, int*) on sm_90 deadlocks")
        .prints("1 block of 160 threads")
        .prints("✗ stuck on empty[0] warps 1-3")
        .prints("✗ phase 1: 96 of 128 arrivals")
        .prints("warp 0: waiting in trip 5 at line 34")
        .prints("warps 1-4: waiting in trip 5 at line 38")
        .prints("releases_every_stage(int const*, int*) on sm_90 finishes")
        .prints("warps 1-4 give 128 arrivals to empty[1]");
    // ptxas leaves the first try of these waits on the line before.
    let report = project.check("pipeline.cu --arch sm_90").exits(1).json();
    assert_eq!(report["findings"][0]["labels"][0]["called_from"][0]["line"], 34);
}

#[test]
fn the_ring_of_the_header_is_drawn_with_its_bytes() {
    let project = project_with(Cuda::V12, "header/patterns.cu");
    project.write("warplock.cuh", project.warplock("header").exits(0).stdout);
    explain(&project, "patterns.cu --arch sm_90 --kernel ring_of_copies* --block 64")
        .prints("on sm_90 finishes")
        .prints("brings 16 bytes to full[1]")
        .prints("warp 1 gives 32 arrivals to empty[1]")
        .prints("Why it is sound");
}
