//! Compile databases as real tools write them.

use serde_json::json;

use crate::support::{Cuda, FAULTY, Project};

/// A project whose database has each file with its command. `count.cuh` is in `include`.
fn project(entries: &[(&str, &str)]) -> Project {
    let project = Project::new(Cuda::V12);
    let entry = |&(file, command): &(&str, &str)| {
        project.write(file, "#include \"count.cuh\"\n");
        json!({ "directory": project.path(""), "file": file, "command": command })
    };
    project.write("compile_commands.json", json!(entries.iter().map(entry).collect::<Vec<_>>()).to_string());
    project.write("include/count.cuh", FAULTY);
    project
}

#[test]
fn an_entry_without_a_target_is_checked_for_nvccs_default() {
    let project = project(&[("a.cu", "nvcc -Iinclude -c a.cu")]);
    assert_eq!(project.check("").exits(1).findings("target"), ["sm_52", "compute_52:sm_90"]);
}

#[test]
fn old_ptx_is_reported_only_for_a_card_that_no_cubin_fits() {
    let codes = "-gencode arch=compute_60,code=compute_60 -gencode arch=compute_90,code=sm_90";
    let project = project(&[("a.cu", &format!("nvcc -Iinclude {codes} -c a.cu"))]);
    assert_eq!(project.check("").exits(1).findings("target"), ["compute_60:sm_100"]);
}

#[test]
fn commands_of_other_tools_are_understood() {
    let hedron = "/cuda/bin/nvcc -Xclang -fcuda-allow-variadic-functions -x cu -iquote include -Werror all-warnings \
                  -D=A=1 -c hedron.cu -o hedron.o";
    let entries = [
        ("hedron.cu", hedron),
        ("include/listed.h", hedron),
        (
            "kokkos.cpp",
            "/kokkos/bin/nvcc_wrapper -Iinclude -Os -Wall -Werror -fPIC -pthread -std=gnu++17 -arch=sm_60 \
             -extended-lambda -o kokkos.o -c kokkos.cpp",
        ),
        ("launched.cpp", "/usr/bin/c++ -DKOKKOS_DEPENDENCE -Iinclude -fopenmp -arch=sm_60 -c launched.cpp"),
        ("lto.cu", "nvcc -Iinclude -ltoir -arch=compute_60 lto.cu"),
        ("optix.cu", "nvcc -Iinclude -optix-ir -arch=compute_60 optix.cu"),
        ("prefixed.cu", "nvcc -include prefix.cu -DB -arch=compute_60 -c prefixed.cu"),
    ];
    let project = project(&entries);
    project.write("prefix.cu", "#include \"include/count.cuh\"");
    project.write("prefixed.cu", "");
    project.write(".warplockignore", "prefix.cu");
    let mut faulty = project.check("").exits(1).findings("input");
    faulty.dedup();
    assert_eq!(faulty, ["hedron.cu", "kokkos.cpp", "launched.cpp", "lto.cu", "optix.cu", "prefixed.cu"]);
}

#[test]
fn code_that_only_optix_can_build_is_named() {
    let project = project(&[("rays.cu", "nvcc --optix-ir -arch=compute_75 rays.cu")]);
    project.write(
        "rays.cu",
        "__global__ void k(int* x) { asm(\"call (%0), _optix_get_hit_kind, ();\" : \"=r\"(*x)); }",
    );
    project.check("").exits(0).tells("rays.cu: not checked, since only OptiX can build it");
}

#[test]
fn a_source_that_the_database_lacks_is_built_as_its_neighbour_is() {
    let project = project(&[
        ("far/a.cu", "nvcc -arch=sm_80 -c far/a.cu"),
        ("near/b.cu", "nvcc -Iinclude -gencode arch=compute_61,code=sm_61 -c near/b.cu"),
    ]);
    project.write("far/a.cu", "");
    project.write("near/b.cu", "");
    project.write("near/new.cu", "#include <count.cuh>");
    project.write("near/other.cu", "#include <windows.h>");
    let run =
        project.check("").exits(1).tells("near/other.cu: not checked, since the compile database lacks it");
    assert_eq!(run.findings("input target"), ["near/new.cu sm_61"]);
}
