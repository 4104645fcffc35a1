//! The folders in which JIT compilers keep their kernels: what the files beside a kernel say of its launch,
//! and which of them only repeat it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::bytes::u32_at;
use super::{cubin, fatbin, has_extension, text};
use crate::ir::{Function, HostLaunch, SeenArgument};
use crate::launch::Dim3;

/// Starts an entry of CuPy's cache that lists the names of its template instances before the code.
const CUPY_NAMES: &[u8] = b"\x93CUPYNE\0";

/// What a JIT compiler says of the launches of a file's kernels.
#[derive(Clone, Debug, Default)]
pub struct JitLaunch {
    shape: HostLaunch,
    cluster: Option<[u32; 3]>,
    /// By kernel, where they differ.
    shared_bytes: BTreeMap<String, u32>,
    arguments: Vec<SeenArgument>,
}

/// A launch that a running program is about to make.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SeenLaunch {
    /// In clusters, if the metadata has them.
    grid: Option<[u32; 3]>,
    block: Option<[u32; 3]>,
    shared_bytes: Option<u32>,
    /// The first so many.
    arguments: Vec<SeenArgument>,
}

#[derive(Deserialize)]
struct TritonMetadata {
    num_warps: u32,
    shared: u32,
    num_ctas: u32,
    cluster_dims: Option<[u32; 3]>,
}

impl JitLaunch {
    /// From the metadata beside the code in `path`.
    pub fn of(path: &Path) -> Option<JitLaunch> {
        has_extension(path, &["cubin", "ptx"]).then(|| of_triton(path).or_else(|| of_warp(path)))?
    }

    pub fn with(mut self, seen: &SeenLaunch) -> JitLaunch {
        let cluster = self.cluster.unwrap_or([1; 3]);
        self.shape = HostLaunch {
            grid: seen.grid.map(|grid| [0, 1, 2].map(|axis| grid[axis].saturating_mul(cluster[axis]))),
            block: seen.block.or(self.shape.block),
            shared_bytes: seen.shared_bytes.or(self.shape.shared_bytes),
        };
        JitLaunch { arguments: seen.arguments.clone(), ..self }
    }

    pub(super) fn declare(&self, kernel: &mut Function) {
        let shared_bytes = self.shared_bytes.get(&*kernel.name).copied().or(self.shape.shared_bytes);
        let attributes = &mut kernel.attributes;
        attributes.host_launches = vec![HostLaunch { shared_bytes, ..self.shape }];
        attributes.cluster_shape = attributes.cluster_shape.or(self.cluster);
        // With more arguments than parameters, it is not known which is which.
        let fits = attributes.parameters.as_ref().is_some_and(|all| all.len() >= self.arguments.len());
        attributes.jit_arguments = Some(if fits { self.arguments.clone() } else { Vec::new() });
    }
}

fn of_triton(path: &Path) -> Option<JitLaunch> {
    let metadata: TritonMetadata =
        serde_json::from_str(&text::read(&path.with_extension("json")).ok()?).ok()?;
    let is_cluster = |shape: &[u32; 3]| Dim3(*shape).count() > 1;
    let block = Some([metadata.num_warps.saturating_mul(32), 1, 1]);
    Some(JitLaunch {
        shape: HostLaunch { grid: None, block, shared_bytes: Some(metadata.shared) },
        cluster: metadata.cluster_dims.into_iter().chain([[metadata.num_ctas, 1, 1]]).find(is_cluster),
        ..JitLaunch::default()
    })
}

/// Warp builds `NAME.sm90.cubin` from `NAME.cu`, for one size of block, and writes `NAME.meta`.
fn of_warp(path: &Path) -> Option<JitLaunch> {
    let beside = |extension| text::read(&path.with_extension("").with_extension(extension)).ok();
    let metadata: BTreeMap<String, serde_json::Value> = serde_json::from_str(&beside("meta")?).ok()?;
    let shared_bytes = metadata.iter().filter_map(|(key, bytes)| {
        Some((key.strip_suffix("_smem_bytes")?.to_owned(), bytes.as_u64()?.try_into().ok()?))
    });
    let threads = |line: &str| line.strip_prefix("#define WP_TILE_BLOCK_DIM ")?.trim().parse().ok();
    let block = beside("cu").and_then(|source| source.lines().find_map(threads)).map(|count| [count, 1, 1]);
    Some(JitLaunch {
        shape: HostLaunch { block, ..HostLaunch::default() },
        shared_bytes: shared_bytes.collect(),
        ..JitLaunch::default()
    })
}

/// Whether `path` is an earlier stage or a listing of code that a JIT compiler has left beside it.
pub(super) fn is_repeated(path: &Path) -> bool {
    let beside = |extension| path.with_extension(extension).is_file();
    let (stem, name) = (path.with_extension(""), name_of(path));
    if has_extension(path, &["ptx", "sass"]) {
        // Warp and CuTe DSL put the target into the name.
        let has_target = stem.extension().is_some_and(|target| target.as_encoded_bytes().starts_with(b"sm"));
        let is_built = |other: PathBuf| {
            has_extension(&other, &["cubin"]) && other.with_extension("").with_extension("") == stem
        };
        return beside("cubin") && (has_target || beside("ttgir") || of_triton(path).is_some())
            || name.starts_with("cutlass_") && neighbours(path).any(is_built);
    }
    let is_generated =
        has_extension(&stem, &["cubin"]) && stem.is_file() || name.starts_with("wp_") && beside("meta");
    has_extension(path, &["cu", "cpp"]) && is_generated || feeds_a_torch_extension(path)
}

fn feeds_a_torch_extension(path: &Path) -> bool {
    let is_library = |path: &Path| has_extension(path, &["so"]);
    let recipe = || text::read(&path.with_file_name("build.ninja"));
    !is_library(path)
        && recipe().is_ok_and(|recipe| recipe.contains("-DTORCH_EXTENSION_NAME="))
        && neighbours(path).any(|other| is_library(&other))
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn neighbours(path: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = Path::new(".").join(path).with_file_name("").read_dir().into_iter().flatten().flatten();
    entries.map(|entry| path.with_file_name(entry.file_name()))
}

/// What comes before the code in an entry of CuPy's cache: a hash in hexadecimal, and perhaps names.
pub(super) fn header_length(file: &[u8]) -> Option<usize> {
    let hash = file.iter().take(65).take_while(|byte| byte.is_ascii_hexdigit()).count();
    let mut length = Some(hash).filter(|&hash| hash >= 32)?;
    if file[length..].starts_with(CUPY_NAMES) {
        let count = u32_at(file, length + CUPY_NAMES.len())?;
        length += CUPY_NAMES.len() + 4;
        for _ in 0..count {
            length += 4 + u32_at(file, length)? as usize;
        }
    }
    let rest = file.get(length..)?;
    (cubin::is_cubin(rest) || rest.starts_with(&fatbin::SIGNATURE) || rest.starts_with(b"//"))
        .then_some(length)
}
