use std::fs;
use std::path::Path;

use crate::input::{Builder, Input, KernelFilter, Reader, Recipe, demangle};
use crate::ir::{Arch, HostLaunch};
use crate::toolkit::{Client, Flags, install_under};

/// Each kernel of `source` with its launches, as `grid/block/shared` with `?` for what is unknown.
fn launches(client: Client, source: &str, flags: &[&str]) -> Vec<String> {
    let data = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/tmp/data");
    let toolkit = install_under(&data, Some(client), &|_| {}).unwrap();
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a.cu"), source.replace("BODY", "{ atomicExch(a, 1); }")).unwrap();
    fs::write(folder.path().join("go.cuh"), "template <int N, class F> void go(F f) { f<<<1, N>>>(0); }")
        .unwrap();
    let flags = Flags::parse(&Vec::from_iter(flags.iter().map(|&it| it.to_owned())), folder.path()).unwrap();
    let builder = Builder {
        toolkit: Some(&toolkit),
        flags: &flags,
        kernels: &KernelFilter::default(),
        reader: Reader::Decoder,
    };
    let input = Input::open(&folder.path().join("a.cu")).unwrap();
    let recipe = Recipe::Build(Arch::CURRENT.into());
    let mut modules = builder.build_in_parts(&input, &recipe, |image| image.module).unwrap();
    let dim3 = |sizes: Option<[u32; 3]>| {
        sizes.map_or("?".to_owned(), |[x, y, z]| format!("{x},{y},{z}").replace(",1,1", ""))
    };
    let describe = |launch: &HostLaunch| {
        let shared = launch.shared_bytes.map_or("?".to_owned(), |bytes| bytes.to_string());
        format!(" {}/{}/{shared}", dim3(launch.grid), dim3(launch.block))
    };
    let kernels = modules.remove(0).functions.into_iter().map(|function| {
        let launches: String = function.attributes.host_launches.iter().map(describe).collect();
        demangle(&function.name).replace("(int*)", "") + ":" + &launches
    });
    let mut kernels: Vec<_> = kernels.collect();
    kernels.sort();
    kernels
}

const CONSTANTS: &str = r#"
#include <stdexcept>
#include <vector>
#define WIDTH (2 * 16)
struct Traits { static constexpr int warps = 3; };
constexpr int rounded(int n) { return (n + 31) / 32 * 32; }
int* allocate();
void adjust(dim3&);
template <int N> __global__ void instance(int* a) BODY
static __global__ void local(int* a) BODY
namespace { __global__ void unnamed(int* a) BODY }
extern "C" __global__ void plain_c(int* a) BODY
__global__ void changed(int* a) BODY
__global__ void escaped(int* a) BODY
__global__ void idle(int* a) BODY
__global__ void overloaded(int* a) BODY
__global__ void overloaded(float* a) BODY
__global__ void pointed(int* a) BODY
__global__ void through_api(int* a) BODY
template <int N> void start() { dim3 block(N, 2); instance<N><<<4, block>>>(allocate()); }
void (*chosen)(int*) = pointed;
void host(int* a, float* f, int n, cudaStream_t stream) {
    std::vector<int> sizes(n);
    if (!a) throw std::runtime_error("none");
    start<32>();
    start<64>();
    local<<<n, WIDTH, Traits::warps * sizeof(int), stream>>>(allocate());
    const int threads = rounded(100);
    for (int i = 0; i < n; ++i) unnamed<<<Traits::warps, threads, i>>>(a);
    if (n > 1) plain_c<<<1, threads>>>(a); else plain_c<<<2, WIDTH>>>(a);
    dim3 block(32), other(32);
    if (n > 2) block.x = 64;
    changed<<<1, block>>>(a);
    adjust(other);
    escaped<<<1, other>>>(a);
    overloaded<<<1, 32>>>(a);
    overloaded<<<1, 64>>>(f);
    pointed<<<1, 32>>>(a);
    through_api<<<1, 32>>>(a);
    void* arguments[] = {&a};
    cudaLaunchCooperativeKernel((void*)through_api, 1, 64, arguments);
}
"#;

#[test]
fn constants_are_known_and_nothing_else_is() {
    let expected = [
        "(anonymous namespace)::unnamed: 3/128/?",
        "changed: 1/?/0",
        "escaped: 1/?/0",
        "idle:",
        "instance<32>: 4/32,2,1/0",
        "instance<64>: 4/64,2,1/0",
        "local: ?/32/12",
        "overloaded(float*): 1/64/0",
        "overloaded: 1/32/0",
        "plain_c: 1/128/0 2/32/0",
        "pointed: ?/?/? 1/32/0",
        "through_api: ?/?/? 1/32/0",
    ];
    assert_eq!(launches(Client::Conda, CONSTANTS, &[]), expected);
    assert_eq!(launches(Client::Pip, CONSTANTS, &["-rdc=true", "-O3", "-g"]), expected);
}

#[test]
fn launches_that_only_the_host_or_only_the_device_sees_count() {
    let source = "__global__ void child(int* a) BODY
        __global__ void parent(int* a) { child<<<1, *a>>>(a); }
        void host(int* a) {
            child<<<1, 32>>>(a);
        #ifndef __CUDA_ARCH__
            parent<<<2, dim3(8, 4)>>>(a);
        #endif
            parent<<<1, 1>>>(a);
        }";
    let found = launches(Client::Conda, source, &["-rdc=true"]);
    assert!(found.contains(&"child: ?/?/? 1/32/0".to_owned()), "{found:?}");
    assert!(found.contains(&"parent: 1/1/0 2/8,4,1/0".to_owned()), "{found:?}");
}

#[test]
fn a_launch_in_a_header_is_read_and_host_code_that_does_not_compile_is_unknown() {
    let source = "#include \"go.cuh\"\n__global__ void k(int* a) BODY\nvoid host() { go<96>(k); }\n";
    assert_eq!(launches(Client::Conda, source, &[]), ["k: 1/96/0"]);
    let broken = format!("{source}#ifndef __CUDA_ARCH__\nnonsense\n#endif");
    assert_eq!(launches(Client::Conda, &broken, &[]), ["k: ?/?/?"]);
}
