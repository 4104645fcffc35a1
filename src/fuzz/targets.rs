//! What is done with each case. None of it may panic, whatever the file holds.

use std::collections::BTreeMap;
use std::fs;
use std::hint::black_box;
use std::io::Write;
use std::path::Path;

use serde_json::json;

use super::seeds::TOOLKIT;
use crate::frontend::{ptx, sass};
use crate::input::{Builder, Content, Database, Image, Input, KernelFilter, demangle};
use crate::ir::{Function, Module, Parameter, Variable};
use crate::launch::{Argument, Dim3, Launch, Shape, StatedLaunch};
use crate::report::witness;
use crate::{rules, sim};

pub fn code(file: &Path) -> bool {
    let modules = match Input::open(file).map(|input| input.content) {
        Ok(Content::Listing(text)) => sass::parse(&text),
        Ok(Content::Ptx(text)) => vec![ptx::parse(&text)],
        _ => Vec::new(),
    };
    modules.iter().filter(|module| analyse_and_run(module)).count() > 0
}

/// With no toolkit, so that all is warplock's own reading.
pub fn binary(file: &Path) -> bool {
    let Ok(input) = Input::open(file) else { return false };
    let Ok(plan) = input.plan(&[], None) else { return false };
    let (flags, kernels) = Default::default();
    let builder = Builder::new(None, &flags, &kernels);
    let images = plan.recipes.iter().flat_map(|recipe| builder.build(&input, recipe)).flatten();
    let examine = |image: &Image| {
        image.module.functions.iter().for_each(|function| drop(black_box(demangle(&function.name))));
        analyse_and_run(&image.module)
    };
    images.filter(examine).count() > 0
}

/// Whether any function could be checked.
fn analyse_and_run(module: &Module) -> bool {
    let verdict = rules::check_module(
        module,
        rules::Brief {
            wanted: &|_| true,
            launch_of: &|_| None,
            read_file: &|path| std::fs::read(path),
            twins: &Default::default(),
            depth: Default::default(),
        },
    );
    module.functions.iter().take(2).for_each(|function| simulate(module, function));
    !verdict.kernels.is_empty()
}

fn simulate(module: &Module, kernel: &Function) {
    let parameters = kernel.attributes.parameters.as_deref();
    let argument = |size| if size == 8 { "zeros:4KiB" } else { "struct[u8:40]" }.parse().unwrap();
    let sizes = parameters.map_or(vec![8; 4], |all| all.iter().map(|Parameter { size, .. }| *size).collect());
    let shape =
        Shape { grid: Dim3::linear(2), block: Dim3::linear(40), shared_bytes: 1024, ..Shape::default() };
    let launch = Launch { shape, arguments: sizes.into_iter().map(argument).collect(), presets: Vec::new() };
    if let Ok(setup) = launch.set_up(parameters, &module.variables, &|_| unreachable!()) {
        let options =
            sim::Options { budget: 5_000, traced_steps: 20, logs_reads: true, ..Default::default() };
        let run = sim::run(module, kernel, shape, &setup, options);
        assert_eq!(witness::text(&run.ending).is_empty(), witness::json(&run.ending).is_null());
    }
}

/// The line is tried both as a launch and as a compile command.
pub fn options(file: &Path) -> bool {
    let line = String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned();
    let mut database = tempfile::NamedTempFile::new().unwrap();
    database
        .write_all(
            json!([{ "directory": "/no/such/build", "file": "a.cu", "command": line }])
                .to_string()
                .as_bytes(),
        )
        .unwrap();
    let builds = Database::read(database.path()).unwrap().files.into_values().flatten().flatten();
    let commands = builds.filter(|flags| flags.followed_by(flags).targets(Some(&TOOLKIT)).is_ok()).count();
    launch(&line).is_some() || commands > 0
}

fn launch(line: &str) -> Option<()> {
    let StatedLaunch { kernel, options } = line.parse().ok()?;
    KernelFilter(vec![kernel]).selects("_ZN2ns1kIiEEvPT_");
    // A reproducer must mean what was run.
    for text in options.arguments.iter().map(Argument::to_string) {
        assert_eq!(text.parse::<Argument>().map(|again| again.to_string()), Ok(text));
    }
    let variables = BTreeMap::from([("lock".into(), Variable { size: 8, ..Variable::default() })]);
    let setup = options.complete().ok()?.set_up(None, &variables, &|_| Ok(vec![1, 2, 3])).ok()?;
    for region in setup.buffers.iter().chain([&setup.parameters]).filter(|region| region.size < 1 << 20) {
        assert_eq!(region.bytes(|_| 0).len() as u64, region.size);
    }
    Some(())
}
