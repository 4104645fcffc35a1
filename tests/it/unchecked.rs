//! Code that is easily overlooked is checked, or named.

use std::fs;
use std::os::unix::fs::symlink;

use crate::support::{Cuda, FAULTY, Project, sound};

#[test]
fn a_folder_is_followed_through_links_and_into_cpp_files() {
    let project = Project::new(Cuda::V12);
    for name in ["../elsewhere/linked.cu", "op.cu.cc", "plain.cpp"] {
        project.write(name, FAULTY);
    }
    project.write("host.cpp", "int main() {}");
    project.write("jit.cpp", "#include <absent.h>\nauto code = \"__global__ void k() {}\";");
    for (target, link) in [("../elsewhere", "kernels"), (".", "circle"), ("nowhere", "dangling")] {
        symlink(target, project.path(link)).unwrap();
    }
    let run = project.check(". --arch sm_60").exits(1).tells("jit.cpp: not checked");
    assert_eq!(run.findings("input"), ["kernels/linked.cu", "op.cu.cc", "plain.cpp"]);
}

#[test]
fn kernels_that_nothing_instantiates_are_named() {
    let project = Project::new(Cuda::V12);
    let template = "template <class T> __global__ void idle(T* a) { take(a); }\n";
    project.write("idle.cuh", template);
    project.write("includer.cu", "#include \"idle.cuh\"");
    project.write("helper.cu", format!("__device__ void take(int*) {{}}\n{template}"));
    project.check("includer.cu --arch sm_90").tells("`idle` in idle.cuh was not checked");
    project.check("helper.cu --arch sm_90").exits(2).tells("`idle` (line 2) was not checked");
}

#[test]
fn images_among_the_data_of_a_library_are_found() {
    let project = Project::new(Cuda::V12);
    let mut source = sound();
    for form in ["fatbin", "cubin", "ptx"] {
        project.write("part.cu", FAULTY.replace("count", &format!("in_{form}")));
        project.tool("nvcc", &format!("-{form} -gencode arch=compute_60,code=sm_60 part.cu -o image"));
        let bytes = format!("{:?}", fs::read(project.path("image")).unwrap());
        source +=
            &format!("extern const unsigned char {form}[] = {{ {}, 0 }};\n", bytes.trim_matches(['[', ']']));
    }
    project.write("a.cu", source);
    project.tool("nvcc", "-c -gencode arch=compute_60,code=sm_60 a.cu");
    let mut kernels = project.check("a.o --arch sm_60").exits(1).findings("kernel");
    kernels.sort();
    assert_eq!(kernels, ["cubin", "fatbin", "ptx"].map(|form| format!("in_{form}(int*, int*)")));
}

#[test]
fn entries_of_cupys_cache_are_read() {
    let project = Project::new(Cuda::V12);
    project.write("a.cu", FAULTY);
    let names = b"\x93CUPYNE\0\x01\0\0\0\x02\0\0\0_Z";
    for (name, form, names) in [("cubin", "cubin", &[][..]), ("named", "cubin", names), ("ptx", "ptx", &[])] {
        project.tool("nvcc", &format!("-{form} -arch=sm_60 a.cu -o image"));
        let image = fs::read(project.path("image")).unwrap();
        // CuPy drops the last byte.
        let entry = [b"0123456789abcdef0123456789abcdef01234567", names, &image[..image.len() - 1]];
        project.write(&format!("cache/{name}.cubin"), entry.concat());
    }
    project.write("cache/cubin.cubin.cu", FAULTY);
    let findings = project.check("cache --arch sm_60").exits(1).findings("input");
    assert_eq!(findings, ["cache/cubin.cubin", "cache/named.cubin", "cache/ptx.cubin"]);
}

#[test]
fn the_folders_of_numba_and_pytorch_have_each_kernel_once() {
    let project = Project::new(Cuda::V12);
    project.write("torch/cuda.cu", FAULTY);
    project.write("torch/build.ninja", "cflags = -DTORCH_EXTENSION_NAME=count\n");
    project.tool(
        "nvcc",
        "-gencode arch=compute_60,code=sm_60 -Xcompiler -fPIC -c torch/cuda.cu -o torch/cuda.cuda.o",
    );
    project.tool("nvcc", "-shared -cudart none -arch=sm_60 torch/cuda.cuda.o -o torch/count.so");
    let [cubin, ptx] = ["cubin", "ptx"].map(|form| {
        project.tool("nvcc", &format!("-{form} -arch=sm_60 torch/cuda.cu -o ../image"));
        fs::read(project.path("../image")).unwrap()
    });
    project
        .write("__pycache__/app.count-3.py312.1.nbc", [b"\x80\x05", &ptx[..], b"\0", &cubin, b"."].concat());
    assert_eq!(
        project.check(".").exits(1).findings("input"),
        ["__pycache__/app.count-3.py312.1.nbc", "torch/count.so"]
    );
}

#[test]
fn each_image_of_a_concatenated_entry_is_checked() {
    let project = Project::new(Cuda::V13);
    let poll = "#if __CUDA_ARCH__ == 900\nwhile (__ldg(ready) == 0) __nanosleep(9);\n#endif";
    project.write("a.cu", format!("__global__ void k(int* ready) {{\n{poll}\nready[1] = 1; }}"));
    let codes = [80, 90, 100, 120]
        .map(|arch| format!("-gencode arch=compute_{arch},code=[sm_{arch},compute_{arch}]"));
    project.tool("nvcc", &format!("-fatbin -concat {} a.cu", codes.join(" ")));
    assert_eq!(project.check("a.fatbin").exits(1).findings("target"), ["sm_90"]);
    assert_eq!(
        project.check("a.fatbin --arch compute_90:sm_100").exits(1).findings("target"),
        ["compute_90:sm_100"]
    );
}

#[test]
fn each_name_must_select_a_kernel() {
    let project = Project::new(Cuda::V12);
    project.write("a.cu", sound());
    project.check("a.cu --arch sm_60 --kernel count --kernel tpyo").exits(2).tells("matches --kernel tpyo");
}
