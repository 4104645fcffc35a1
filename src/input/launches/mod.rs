//! The shapes that a source's host code launches its kernels with.
//!
//! The host compiler works them out, since only it knows C++. That takes about as long as the device's
//! build, so it is not asked about a kernel whose every launch is written with literals.

mod compiled;
mod written;

use std::collections::BTreeSet;
use std::sync::Mutex;

use rustc_hash::FxHashMap;

use super::{names, paths, text, tokens};
use crate::ir::HostLaunch;
use crate::toolkit::{Dependencies, Flags, HostCode, Source, ToolError, Toolkit, Translation};

const UNKNOWN: HostLaunch = HostLaunch { grid: None, block: None, shared_bytes: None };

#[derive(Default)]
pub struct Launches {
    /// By linker name.
    pub by_kernel: FxHashMap<String, Vec<HostLaunch>>,
    pub dependencies: Dependencies,
}

/// Keeps what it learns of a source, since the host code is the same for all targets.
#[derive(Default)]
pub struct Reader(Mutex<Option<Host>>);

struct Host {
    flags: Flags,
    code: HostCode,
    uses: written::Uses,
    assembly: Option<String>,
}

impl Reader {
    /// The launches of those of the `wanted` functions that are kernels of `translation`.
    pub fn read<'a>(
        &self,
        toolkit: &Toolkit,
        flags: &Flags,
        source: Source,
        translation: &Translation,
        wanted: impl FnOnce() -> Vec<&'a str>,
    ) -> Result<Launches, ToolError> {
        let mut wanted = if may_launch(source, translation, flags) { wanted() } else { Vec::new() };
        let device = DeviceCode::read(&translation.ptx);
        wanted.retain(|name| device.kernels.contains(name));
        if wanted.is_empty() {
            return Ok(Launches::default());
        }
        let mut known = self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let host = match known.take().filter(|host| host.flags == *flags) {
            Some(host) => host,
            None => {
                let Some(code) = unless_refused(toolkit.host_code(source, flags))? else {
                    let by_kernel = wanted.iter().map(|&name| (name.to_owned(), vec![UNKNOWN])).collect();
                    return Ok(Launches { by_kernel, ..Launches::default() });
                };
                let tokens = tokens::tokenize(&code.preprocessed, &flags.directory);
                let uses = written::Uses::among(&tokens, &paths::resolve(source.path));
                Host { flags: flags.clone(), code, uses, assembly: None }
            }
        };
        known.insert(host).launches(&device, &wanted)
    }
}

impl Host {
    fn launches(&mut self, device: &DeviceCode, wanted: &[&str]) -> Result<Launches, ToolError> {
        let mut namesakes: FxHashMap<String, usize> = FxHashMap::default();
        device.kernels.iter().for_each(|kernel| *namesakes.entry(identifier(kernel)).or_default() += 1);
        let is_slow = paths::hold_a_library(&self.code.dependencies.files);
        let (mut found, mut unsettled) = (FxHashMap::<&str, BTreeSet<HostLaunch>>::default(), Vec::new());
        for &kernel in wanted {
            let name = identifier(kernel);
            let Some(used) = self.uses.of(&name) else { continue };
            match used.literal_launches().filter(|_| namesakes[&name] == 1) {
                Some(launches) => drop(found.insert(kernel, launches.clone())),
                // A library works out its launches at run time, and takes long to say so.
                None if is_slow && !used.is_in_source => drop(found.insert(kernel, [UNKNOWN].into())),
                None => unsettled.push(kernel),
            }
        }
        if !unsettled.is_empty() && self.assembly.is_none() {
            self.assembly = unless_refused(self.code.assembly())?;
        }
        let compiled = self.assembly.as_deref().map(compiled::Calls::read);
        for kernel in unsettled {
            found.insert(kernel, compiled.as_ref().map_or([UNKNOWN].into(), |calls| calls.of(kernel)));
        }
        for &kernel in wanted.iter().filter(|kernel| device.mentioned.contains(*kernel)) {
            found.entry(kernel).or_default().insert(UNKNOWN);
        }
        let by_kernel = found.into_iter().map(|(name, all)| (name.to_owned(), Vec::from_iter(all))).collect();
        Ok(Launches { by_kernel, dependencies: self.code.dependencies.clone() })
    }
}

/// Host code that does not compile leaves the launches unknown, and the kernels are checked all the same.
fn unless_refused<T>(result: Result<T, ToolError>) -> Result<Option<T>, ToolError> {
    match result {
        Err(ToolError::Failed { .. } | ToolError::NoSuchStep | ToolError::Start { .. }) => Ok(None),
        result => result.map(Some),
    }
}

/// nvcc also takes `<< <`, which some editors write.
pub fn shows_a_launch(text: &str) -> bool {
    memchr::memmem::find_iter(text.as_bytes(), "<<")
        .any(|start| text[start + 2..].trim_start().starts_with('<'))
}

fn may_launch(source: Source, translation: &Translation, flags: &Flags) -> bool {
    let in_headers = || {
        shows_a_launch(&translation.preprocessed)
            && !paths::hold_a_library(&translation.dependencies.files)
            && tokens::tokenize(&translation.preprocessed, &flags.directory)
                .windows(3)
                .any(written::opens_launch)
    };
    source
        .text
        .map_or_else(|| text::read(source.path).is_ok_and(|text| shows_a_launch(&text)), shows_a_launch)
        || in_headers()
}

/// `_ZN4hash6insertIiEEvPT_` as `insert`.
fn identifier(kernel: &str) -> String {
    names::template_name(kernel).rsplit("::").next().unwrap_or_default().to_owned()
}

struct DeviceCode<'a> {
    kernels: BTreeSet<&'a str>,
    /// The kernels that device code launches or takes the address of.
    mentioned: BTreeSet<&'a str>,
}

impl<'a> DeviceCode<'a> {
    fn read(ptx: &'a str) -> DeviceCode<'a> {
        let words =
            |line: &'a str| line.split(|letter: char| !letter.is_alphanumeric() && !"_$.%".contains(letter));
        let lines = ptx.lines().map(str::trim_start).take_while(|line| !line.starts_with(".section"));
        let code = lines.filter(|line| !["//", ".file", ".loc"].iter().any(|start| line.starts_with(start)));
        let (entries, others): (Vec<_>, Vec<_>) = code.partition(|line| line.contains(".entry"));
        let name =
            |line| words(line).skip_while(|&word| word != ".entry").skip(1).find(|word| !word.is_empty());
        let kernels: BTreeSet<_> = entries.into_iter().filter_map(name).collect();
        let mentioned = others.into_iter().flat_map(words).filter(|word| kernels.contains(word)).collect();
        DeviceCode { kernels, mentioned }
    }
}

#[cfg(test)]
mod tests;
