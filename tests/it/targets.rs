//! What is checked is what ships.

use serde_json::{Value, json};

use crate::support::{Cuda, FAULTY, Project, Run};

/// A kernel with a wait that never ends, after the inline PTX `instruction`.
fn faulty_with(instruction: &str) -> String {
    format!(
        "__global__ void k(int* ready) {{\n asm volatile(\"{instruction};\");\n while (*ready == 0) {{}}\n ready[1] = 1;\n}}\n"
    )
}

fn targets(run: &Run) -> Value {
    run.json()["inputs"][0]["targets"].clone()
}

#[test]
fn code_that_needs_an_arch_specific_target_gets_it() {
    for cuda in [Cuda::V12, Cuda::V13] {
        let project = Project::new(cuda);
        project.write("hopper.cu", faulty_with("wgmma.fence.sync.aligned"));
        project.write("blackwell.cu", faulty_with("tcgen05.fence::before_thread_sync"));
        assert_eq!(project.check("hopper.cu").exits(1).findings("rule target"), ["hoisted-poll sm_90a"]);
        assert_eq!(targets(&project.check("blackwell.cu")), json!(["sm_100a"]));
        project.check("blackwell.cu --arch sm_90").exits(2).tells("tcgen05");
    }
}

#[test]
fn code_behind_a_feature_macro_is_built() {
    let project = Project::new(Cuda::V13);
    let kernel = faulty_with("wgmma.fence.sync.aligned");
    project.write("kernel.cuh", format!("#ifdef __CUDA_ARCH_FEAT_SM90_ALL\n{kernel}#endif\n"));
    project.write("a.cu", "#include \"kernel.cuh\"");
    assert_eq!(project.check("a.cu").exits(1).findings("target"), ["sm_90a"]);
}

#[test]
fn a_cubin_keeps_the_suffix_of_its_target() {
    for cuda in [Cuda::V12, Cuda::V13] {
        let project = Project::new(cuda);
        for target in ["sm_90", "sm_90a", "sm_100", "sm_100a", "sm_100f"] {
            project.write(
                "a.ptx",
                format!(".version 8.8\n.target {target}\n.address_size 64\n.entry k() {{ ret; }}"),
            );
            project.tool("nvcc", &format!("-cubin -arch={target} a.ptx"));
            assert_eq!(targets(&project.check("a.cubin").exits(0)), json!([target]), "{cuda:?}");
        }
    }
}

#[test]
fn a_target_in_nvccs_variables_adds_to_the_defaults_and_replaces_none() {
    let project = Project::new(Cuda::V12);
    project.write("a.cu", format!("#ifdef SEEN\n{FAULTY}#endif"));
    let check = |options: &str| {
        let mut command = project.command();
        command.env("NVCC_APPEND_FLAGS", "-arch=sm_80 -DSEEN").args(["check", "a.cu", "--format=json"]);
        Run::of(command.args(options.split_whitespace())).exits(1)
    };
    assert_eq!(targets(&check("")), json!(["sm_60", "sm_80", "sm_90"]));
    assert_eq!(check("--arch sm_61").findings("target"), ["sm_61"]);
}

#[test]
fn a_wait_is_deleted_in_an_optimised_debug_build_too() {
    let project = Project::new(Cuda::V12);
    project
        .write("a.cu", "__global__ void k(int* ready, int* out) {\n while (*ready == 0) {}\n *out = 1;\n}");
    assert_eq!(
        project.check("a.cu --arch sm_120 -- -G -dopt=on").exits(1).findings("rule"),
        ["hoisted-poll"]
    );
}
