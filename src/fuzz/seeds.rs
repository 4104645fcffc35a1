//! Sound inputs to start from, most of them built from the fixtures.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use crate::toolkit::{self, Client, Tool, Toolkit};

pub static TOOLKIT: LazyLock<Toolkit> = LazyLock::new(|| {
    toolkit::install_under(&super::workspace().join("data"), Some(Client::Conda), &|_| {}).unwrap()
});

const KERNELS: &str = "sim/kernels.cu";
const ARITHMETIC: &str = "sim/arithmetic.cu";
/// It has a call, variables and constants.
const ALLOCATOR: &str = "programs/device_variables.cu";

fn run(tool: Tool, arguments: &[&str]) -> String {
    let mut command = Command::new(TOOLKIT.path_of(tool).unwrap());
    command.env("NVDISASM_PATH", TOOLKIT.path_of(Tool::Nvdisasm).unwrap().parent().unwrap());
    toolkit::run(command.args(arguments), &TOOLKIT.limit).unwrap()
}

/// What nvcc makes of a fixture, and what `reader` prints for that.
fn build(fixture: &str, flags: &str, reader: Option<(Tool, &str)>) -> (Vec<u8>, String) {
    let folder = tempfile::tempdir().unwrap();
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(fixture);
    let output = folder.path().join("output");
    let [source, output] = [&source, &output].map(|path| path.to_str().unwrap());
    run(Tool::Nvcc, &flags.split(' ').chain([source, "-o", output]).collect::<Vec<_>>());
    let printed =
        reader.map(|(tool, flags)| run(tool, &flags.split(' ').chain([output]).collect::<Vec<_>>()));
    (fs::read(output).unwrap(), printed.unwrap_or_default())
}

/// Each function by itself, under the text's header.
fn split(text: &str, start: &str) -> Vec<Vec<u8>> {
    let (header, rest) = text.split_once(start).unwrap();
    rest.split(start).map(|function| [header, start, function].concat().into()).collect()
}

const NVDISASM: Option<(Tool, &str)> = Some((Tool::Nvdisasm, "-c -gi"));

pub fn listings() -> Vec<Vec<u8>> {
    let listing = |fixture, flags: &str, reader| build(fixture, &format!("-cubin {flags}"), reader).1;
    let mut seeds = split(&listing(KERNELS, "-arch=sm_75", Some((Tool::Cuobjdump, "-sass"))), "Function :");
    for flags in ["-arch=sm_60", "-arch=sm_90", "-arch=sm_120"] {
        seeds.extend(
            [KERNELS, ARITHMETIC].iter().flat_map(|it| split(&listing(it, flags, NVDISASM), "//-----")),
        );
        seeds.push(listing(ALLOCATOR, &format!("{flags} -G"), NVDISASM).into());
        seeds.push(listing(ALLOCATOR, &format!("{flags} -lineinfo"), NVDISASM).into());
    }
    seeds
}

pub fn ptx() -> Vec<Vec<u8>> {
    let ptx = |fixture, flags: &str| build(fixture, &format!("-ptx {flags}"), None).0;
    let mut seeds = Vec::new();
    for flags in ["-arch=compute_60", "-arch=compute_90 -lineinfo"] {
        for fixture in [KERNELS, ARITHMETIC] {
            seeds.extend(split(&String::from_utf8(ptx(fixture, flags)).unwrap(), ".visible .entry"));
        }
        seeds.push(ptx(ALLOCATOR, flags));
    }
    seeds.push(ptx(ALLOCATOR, "-arch=compute_60 -G"));
    seeds.push(ptx("libraries/libcudacxx.cu", "-arch=compute_90"));
    seeds
}

pub fn binaries() -> Vec<Vec<u8>> {
    let flags = [
        "-cubin -arch=sm_90 -lineinfo",
        "-cubin -arch=sm_75 -G",
        "-cubin -arch=sm_80 -rdc=true",
        "-cubin -arch=sm_120",
        "-fatbin -arch=sm_86 -Xfatbin=-compress-all",
        "-fatbin -arch=sm_100 -Xfatbin=-compress-all --compress-mode=size",
        "-c -arch=sm_90",
    ];
    flags.map(|flags| build(ALLOCATOR, flags, None).0).into()
}

pub fn options() -> Vec<Vec<u8>> {
    let lines = [
        "insert --grid 2,2 --block 8,4,2 --shared 4KiB --arg zeros:1KiB --arg i32:-5 --arg f32:0.5 --arg u64:0xff",
        "'ns::k<*>' --grid 1 --block 32 --arg 'struct[zeros:64[8=fill:f64:1.5:100,i16:2],12=i32:5,array:u8:1:3]'",
        "k --grid 1 --block 1 --arg indices:64 --arg random:4:1KiB --arg file:keys.bin --var lock=array:i32:1:2",
        "ccache /cuda/bin/nvcc -DA=1 -Iinc -isystem \"my dir\" -ccbin=g++ -arch=sm_80 -x cu -c a.cu -o a.o",
        "nvcc --generate-code=arch=compute_60,code=[compute_60,sm_60] -gencode arch=compute_90a,code=sm_90a -dc a.cu",
        "nvcc -arch=all-major -Xptxas -v -Xcompiler=-fPIC -MD -MF a.d -arch compute_70 -code sm_70,sm_75 -G a.cu",
        "nvcc --options-file flags.rsp @more.rsp -include pre.h -arch=native a.cu",
    ];
    lines.map(Vec::from).into()
}
