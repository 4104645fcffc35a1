//! How fast the simulator runs, and how soon it decides.

use crate::support::{Project, fixture};

/// The warp instructions and seconds of one run, without compiling and disassembling.
fn measure(project: &Project, kernel: &str, grid: &str, block: &str) -> (f64, f64) {
    let launch = format!("--kernel {kernel} --grid {grid} --block {block} --arg zeros:1MiB --arg zeros:1MiB");
    let report = project.warplock(&format!("run kernels.cubin --on sim {launch} --format json")).json();
    assert!(report["outcome"] == "finished" || report["outcome"] == "hang", "{report:#}");
    (report["instructions"].as_f64().unwrap(), report["seconds"].as_f64().unwrap())
}

pub fn report(project: &Project) {
    let source = std::fs::read_to_string(fixture("sim/kernels.cu")).unwrap();
    project.write("kernels.cu", &source);
    for target in ["sm_60", "sm_90"] {
        project.tool("nvcc", &format!("-cubin -arch={target} kernels.cu"));
        let rates =
            (0..3).map(|_| measure(project, "busy", "4", "256")).map(|(count, seconds)| count / seconds);
        println!("{target}: {:.1} million warp instructions a second", rates.fold(0.0, f64::max) / 1e6);
        let runs = source
            .lines()
            .filter_map(|line| line.strip_prefix("// run "))
            .map(|run| run.split([' ', ':']).collect::<Vec<_>>());
        let mut times: Vec<f64> = runs.map(|run| measure(project, run[0], run[1], run[2]).1).collect();
        times.sort_by(f64::total_cmp);
        println!(
            "{target}: the median of {} kernels is decided in {:.1} ms",
            times.len(),
            1e3 * times[times.len() / 2]
        );
    }
}
