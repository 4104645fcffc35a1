//! The host's half of a build: nvcc's own steps for it, run without the device's.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use super::compile::add_source;
use super::steps::Steps;
use super::{Dependencies, Flags, Limit, Pass, Source, ToolError, Toolkit, run, scratch};

/// Starts the comment that follows each launch in [`HostCode::assembly`]. Seven operands come next: the
/// grid, the block and the shared memory, each a number if it is constant and a register if not.
pub const LAUNCH_MARK: &str = "/* warplock-launch";

/// cudafe++ turns `k<<<grid, block>>>(a)` into `(PUSH(grid, block)) ? (void)0 : k(a)`.
const PUSH: &str = "__cudaPushCallConfiguration(";

/// Takes the place of [`PUSH`]. Being a temporary, it is destroyed right after the call of the kernel.
const RECORDER: &str = r#"struct warplock_launch {
    dim3 grid, block;
    size_t shared;
    __attribute__((always_inline)) warplock_launch(dim3 g, dim3 b = 1, size_t s = 0, void* = 0)
        : grid(g), block(b), shared(s) {}
    __attribute__((always_inline)) operator bool() const { return false; }
    __attribute__((always_inline)) ~warplock_launch() {
        __asm__ __volatile__("MARK %0 %1 %2 %3 %4 %5 %6 */" : : "nr"(grid.x), "nr"(grid.y), "nr"(grid.z),
                             "nr"(block.x), "nr"(block.y), "nr"(block.z), "nr"(shared));
    }
};
"#;

/// A source, preprocessed for the host.
pub struct HostCode {
    pub preprocessed: String,
    pub dependencies: Dependencies,
    limit: Limit,
    steps: Steps,
    /// Where `preprocessed` is kept. The other files of the build are named after it.
    file: PathBuf,
    _folder: TempDir,
}

impl Toolkit {
    pub fn host_code(&self, source: Source, flags: &Flags) -> Result<HostCode, ToolError> {
        let folder = scratch()?;
        let mut nvcc = self.nvcc(flags, folder.path())?;
        add_source(&mut nvcc, source, folder.path())?;
        // The host sees them as `__CUDA_ARCH_LIST__`.
        for arch in flags.targets(Some(self))?.iter().map(|target| target.virtual_arch) {
            nvcc.args(
                self.supports(arch)?.then(|| format!("-gencode=arch=compute_{arch},code=compute_{arch}")),
            );
        }
        nvcc.args(["-c", "-keep", "-keep-dir"]).arg(folder.path());
        let steps = self.steps(nvcc.arg("-o").arg(folder.path().join("host.s")), flags)?;
        let mut preprocessor = steps.command(|word| word.ends_with(".cpp4.ii"))?;
        let file = PathBuf::from(preprocessor.get_args().last().ok_or(ToolError::NoSuchStep)?);
        run(preprocessor.env("TMPDIR", folder.path()), &self.limit)?;
        let output = fs::read(&file)?;
        Ok(HostCode {
            dependencies: Dependencies::of(Pass::Host, &output, source.path, &flags.directory, folder.path()),
            preprocessed: String::from_utf8_lossy(&output).into_owned(),
            limit: self.limit.clone(),
            steps,
            file,
            _folder: folder,
        })
    }
}

impl HostCode {
    /// The host's code with constants propagated, in which a launch is a call of the kernel's own symbol
    /// and then a [`LAUNCH_MARK`].
    pub fn assembly(&self) -> Result<String, ToolError> {
        const KERNEL: &str = "__attribute__((global))";
        let limit = &self.limit;
        let sibling = |extension| self.file.with_extension("").with_extension(extension);
        let read = |path| fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());

        // A template kernel has a body on the host, which must be neither inlined nor cloned. If a kernel
        // could throw, the handler would stand between its call and the mark.
        let kept_whole = format!("{KERNEL} __attribute__((noinline, noipa, nothrow))");
        fs::write(&self.file, self.preprocessed.replace(KERNEL, &kept_whole))?;
        run(&mut self.steps.command(|word| word.ends_with("cudafe++"))?, limit)?;

        let declaration = format!("extern \"C\" unsigned {PUSH}");
        let code = read(sibling("cudafe1.cpp"))?
            .replacen(&declaration, &(RECORDER.replace("MARK", LAUNCH_MARK) + &declaration), 1)
            .replace(&format!("({PUSH}"), "(::warplock_launch(");
        fs::write(sibling("cudafe1.cpp"), code)?;
        // The device's build would define the kernels' stubs here.
        fs::write(sibling("cudafe1.stub.c"), "")?;
        let mut compiler = self.steps.command(|word| word == "-c")?;
        run(compiler.args(["-S", "-O1", "-g0", "-w", "-fno-lto", "-fno-sanitize=all"]), limit)?;
        Ok(read(self.file.with_file_name("host.s"))?)
    }
}
