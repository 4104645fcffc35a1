//! The memory that a launch starts with, laid out once for both engines.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Argument, Contents, Field, InvalidLaunch, Launch};
use crate::ir::{Parameter, Variable};

/// An engine gives each buffer an address, then asks each region for its [`Region::bytes`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    pub buffers: Vec<Region>,
    /// The whole of `Bank::Parameters`.
    pub parameters: Region,
    /// Where each argument begins in `parameters`.
    pub offsets: Vec<u64>,
    /// By symbol: what overwrites the start of a variable.
    pub variables: Vec<(String, Region)>,
}

/// A position in [`Setup::buffers`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BufferIndex(pub usize);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Region {
    pub size: u64,
    /// Repeated to fill the region; empty for zeros.
    pattern: Vec<u8>,
    /// By offset, written over the pattern in order. All lie within `size`.
    patches: Vec<(u64, Patch)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Patch {
    Bytes(Vec<u8>),
    Pointer(BufferIndex),
}

/// Supplies the contents of `file:` buffers.
pub type ReadFile<'a> = &'a dyn Fn(&Path) -> io::Result<Vec<u8>>;

const POINTER_BYTES: u64 = 8;
/// Both engines hold a copy of each buffer in host memory.
pub const MAX_BUFFER_BYTES: u64 = 4 << 30;
const MAX_INLINE_BYTES: u64 = 64 << 20;

impl Region {
    pub fn pointer_at(&self, at: u64) -> Option<BufferIndex> {
        self.patches.iter().find_map(|(offset, patch)| match patch {
            Patch::Pointer(buffer) if *offset == at => Some(*buffer),
            _ => None,
        })
    }

    pub fn is_zeros(&self) -> bool {
        self.pattern.is_empty() && self.patches.is_empty()
    }

    pub fn bytes(&self, address_of: impl Fn(BufferIndex) -> u64) -> Vec<u8> {
        let size = self.size as usize;
        let mut bytes = match self.pattern.len() {
            0 => vec![0; size],
            length => self.pattern.repeat(size.div_ceil(length)),
        };
        bytes.truncate(size);
        for (offset, patch) in &self.patches {
            let content = match patch {
                Patch::Bytes(content) => content.as_slice(),
                Patch::Pointer(buffer) => &address_of(*buffer).to_le_bytes(),
            };
            bytes[*offset as usize..][..content.len()].copy_from_slice(content);
        }
        bytes
    }
}

impl Setup {
    /// A buffer in the user's terms, such as `the buffer at offset 8 in argument 0`.
    pub fn name_of(&self, buffer: BufferIndex) -> String {
        let offset_in = |region: &Region| {
            region
                .patches
                .iter()
                .find(|(_, patch)| *patch == Patch::Pointer(buffer))
                .map(|(offset, _)| *offset)
        };
        let argument = offset_in(&self.parameters).and_then(|offset| {
            let index = self.offsets.iter().rposition(|&start| start <= offset)?;
            Some((offset - self.offsets[index], format!("argument {index}"), true))
        });
        let variable = || {
            self.variables
                .iter()
                .find_map(|(name, region)| Some((offset_in(region)?, variable_name(name), false)))
        };
        let outer = || {
            let mut buffers = self.buffers.iter().enumerate();
            buffers.find_map(|(index, region)| {
                Some((offset_in(region)?, self.name_of(BufferIndex(index)), false))
            })
        };
        match argument.or_else(variable).or_else(outer) {
            Some((0, argument, true)) => argument,
            Some((offset, holder, _)) => format!("the buffer at offset {offset} in {holder}"),
            None => "a buffer".to_owned(),
        }
    }

    /// The buffer that an argument points to; for a struct, the one that its first field does.
    pub fn buffer_of(&self, argument: usize) -> Option<BufferIndex> {
        self.parameters.pointer_at(*self.offsets.get(argument)?)
    }
}

impl Launch {
    /// Checks the launch against a kernel's `parameters`. Without them, as for a listing, the
    /// arguments are aligned as in C.
    pub fn set_up(
        &self,
        parameters: Option<&[Parameter]>,
        variables: &BTreeMap<Arc<str>, Variable>,
        read_file: ReadFile,
    ) -> Result<Setup, InvalidLaunch> {
        self.shape.validate()?;
        let mut builder = Builder { setup: Setup::default(), read_file };
        builder.add_arguments(&self.arguments, parameters)?;
        for preset in &self.presets {
            let (symbol, variable) = find_variable(variables, &preset.variable)?;
            let mut region = Region::default();
            region.size = builder.place(&preset.argument, 0, &mut region)?;
            if region.size > variable.size {
                return Err(InvalidLaunch(format!(
                    "`{preset}` takes {} bytes, but the variable has {}",
                    region.size, variable.size
                )));
            }
            builder.setup.variables.push((symbol.to_string(), region));
        }
        Ok(builder.setup)
    }
}

/// A variable's name as the source spells it.
pub fn variable_name(symbol: &str) -> String {
    let demangled = symbol.starts_with("_Z").then(|| cpp_demangle::Symbol::new(symbol).ok()?.demangle().ok());
    demangled.flatten().unwrap_or_else(|| symbol.to_owned())
}

/// The same without the function or namespace that it is declared in.
pub fn local_name(symbol: &str) -> String {
    variable_name(symbol).rsplit("::").next().unwrap_or(symbol).to_owned()
}

fn find_variable<'a>(
    variables: &'a BTreeMap<Arc<str>, Variable>,
    name: &str,
) -> Result<(&'a Arc<str>, &'a Variable), InvalidLaunch> {
    let found = variables
        .get_key_value(name)
        .or_else(|| variables.iter().find(|(key, _)| variable_name(key) == name));
    found.ok_or_else(|| {
        let known: Vec<String> = variables.keys().map(|symbol| variable_name(symbol)).collect();
        let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
        InvalidLaunch(format!("there is no __device__ variable `{name}`; the code has {known}"))
    })
}

fn alignment(argument: &Argument) -> u64 {
    match argument {
        Argument::Value(value) | Argument::Array(value, _) => value.size() as u64,
        Argument::Struct(fields) => fields.iter().map(|field| alignment(&field.argument)).max().unwrap_or(1),
        Argument::Buffer(..) => POINTER_BYTES,
    }
}

struct Builder<'a> {
    setup: Setup,
    read_file: ReadFile<'a>,
}

impl Builder<'_> {
    fn add_arguments(
        &mut self,
        arguments: &[Argument],
        parameters: Option<&[Parameter]>,
    ) -> Result<(), InvalidLaunch> {
        if let Some(parameters) = parameters.filter(|parameters| parameters.len() != arguments.len()) {
            let sizes: Vec<String> = parameters.iter().map(|parameter| parameter.size.to_string()).collect();
            let takes = match sizes.len() {
                0 => "no argument".to_owned(),
                1 => format!("1 argument, of {} bytes", sizes[0]),
                count => format!("{count} arguments, of {} bytes", sizes.join(", ")),
            };
            return Err(InvalidLaunch(format!("the kernel takes {takes}; --arg gave {}", arguments.len())));
        }
        let mut region = Region::default();
        for (index, argument) in arguments.iter().enumerate() {
            let parameter = parameters.map(|parameters| parameters[index]);
            let start =
                parameter.map_or(region.size.next_multiple_of(alignment(argument)), |p| p.offset.into());
            let size = self.place(argument, start, &mut region)? - start;
            let room = parameter.map_or(size, |parameter| parameter.size.into());
            if size > room || size < room && !matches!(argument, Argument::Struct(_)) {
                return Err(InvalidLaunch(format!(
                    "argument {index} of the kernel has {room} bytes, but `{argument}` has {size}"
                )));
            }
            region.size = region.size.max(start + room);
            self.setup.offsets.push(start);
        }
        self.setup.parameters = region;
        Ok(())
    }

    /// Writes `argument` at `start`, and returns where it ends.
    fn place(&mut self, argument: &Argument, start: u64, region: &mut Region) -> Result<u64, InvalidLaunch> {
        let (size, patch) = match argument {
            Argument::Struct(fields) => return self.place_fields(fields, start, region),
            Argument::Value(value) => (value.size() as u64, Patch::Bytes(value.bytes())),
            Argument::Array(value, count) => {
                let size = limit(value.size() as u64 * u64::from(*count), MAX_INLINE_BYTES, "an array")?;
                (size, Patch::Bytes(value.bytes().repeat(*count as usize)))
            }
            Argument::Buffer(contents, fields) => {
                (POINTER_BYTES, Patch::Pointer(self.add_buffer(contents, fields)?))
            }
        };
        region.patches.push((start, patch));
        Ok(start + size)
    }

    fn place_fields(
        &mut self,
        fields: &[Field],
        start: u64,
        region: &mut Region,
    ) -> Result<u64, InvalidLaunch> {
        let (mut next, mut end) = (0u64, start);
        for Field { offset, argument } in fields {
            let offset = offset.unwrap_or(next.next_multiple_of(alignment(argument)));
            next =
                self.place(argument, start + limit(offset, MAX_BUFFER_BYTES, "an offset")?, region)? - start;
            end = end.max(start + next);
        }
        Ok(end)
    }

    fn add_buffer(&mut self, contents: &Contents, fields: &[Field]) -> Result<BufferIndex, InvalidLaunch> {
        let (size, pattern) = match contents {
            Contents::Zeros { bytes } => (*bytes, Vec::new()),
            Contents::Fill { value, bytes } => (*bytes, value.bytes()),
            Contents::Indices { bytes } => (*bytes, words(*bytes, |index| index)?),
            Contents::Random { below, bytes } => (*bytes, words(*bytes, |index| scramble(index) % *below)?),
            Contents::File(path) => (self.read_file)(path)
                .map(|bytes| (bytes.len() as u64, bytes))
                .map_err(|error| InvalidLaunch(format!("cannot read {}: {error}", path.display())))?,
        };
        let mut region =
            Region { size: limit(size, MAX_BUFFER_BYTES, "a buffer")?, pattern, patches: Vec::new() };
        let end = self.place_fields(fields, 0, &mut region)?;
        if end > size {
            return Err(InvalidLaunch(format!("the fields of a buffer of {size} bytes end at byte {end}")));
        }
        self.setup.buffers.push(region);
        Ok(BufferIndex(self.setup.buffers.len() - 1))
    }
}

fn words(bytes: u64, word: impl Fn(u32) -> u32) -> Result<Vec<u8>, InvalidLaunch> {
    let count = limit(bytes, MAX_INLINE_BYTES, "a generated buffer")?.div_ceil(4) as u32;
    Ok((0..count).flat_map(|index| word(index).to_le_bytes()).collect())
}

/// Reproducers that users have saved depend on these very numbers.
fn scramble(index: u32) -> u32 {
    let mix = |value: u64| (value ^ value >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mix(mix(u64::from(index) + 1)) >> 32) as u32
}

fn limit(bytes: u64, most: u64, what: &str) -> Result<u64, InvalidLaunch> {
    if bytes > most {
        return Err(InvalidLaunch(format!(
            "{what} of {bytes} bytes is over the limit of {} MiB",
            most >> 20
        )));
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set_up(arguments: &[&str], presets: &[&str], layout: Option<&[(u32, u32)]>) -> Result<Setup, String> {
        let launch = Launch {
            arguments: arguments.iter().map(|text| text.parse().unwrap()).collect(),
            presets: presets.iter().map(|text| text.parse().unwrap()).collect(),
            ..Launch::default()
        };
        let parameters: Option<Vec<Parameter>> =
            layout.map(|layout| layout.iter().map(|&(offset, size)| Parameter { offset, size }).collect());
        let variables =
            BTreeMap::from([("_ZN2ns4lockE".into(), Variable { size: 4, ..Variable::default() })]);
        launch.set_up(parameters.as_deref(), &variables, &|_| Ok(vec![7, 8, 9])).map_err(|error| error.0)
    }

    fn bytes(region: &Region) -> Vec<u8> {
        region.bytes(|buffer| 0xa0 + buffer.0 as u64)
    }

    #[test]
    fn fields_and_arguments_are_aligned_as_in_c() {
        let setup = set_up(&["u8:1", "struct[u16:2,file:x]", "fill:u16:258:5[1=u8:9]"], &[], None).unwrap();
        let words = [1u64, 2, 0xa0, 0xa1].map(u64::to_le_bytes).concat();
        assert_eq!(bytes(&setup.parameters), words);
        assert_eq!(bytes(&setup.buffers[0]), [7, 8, 9]);
        assert_eq!(bytes(&setup.buffers[1]), [2, 9, 2, 1, 2]);
        assert_eq!([0, 1, 2].map(|index| setup.buffer_of(index)), [None, None, Some(BufferIndex(1))]);
    }

    #[test]
    fn a_struct_is_padded_and_a_variable_is_found_by_its_source_name() {
        let setup = set_up(&["struct[u8:1]"], &["ns::lock=array:u8:3:2"], Some(&[(0, 4)])).unwrap();
        assert_eq!(bytes(&setup.parameters), [1, 0, 0, 0]);
        assert_eq!(
            (setup.variables[0].0.as_str(), bytes(&setup.variables[0].1)),
            ("_ZN2ns4lockE", vec![3, 3])
        );
    }

    #[test]
    fn what_does_not_fit_is_refused() {
        let pointer = Some(&[(0, 8)][..]);
        for (result, cause) in [
            (set_up(&[], &[], pointer), "takes 1 argument, of 8 bytes"),
            (set_up(&["i32:1"], &[], pointer), "has 8 bytes, but `i32:1` has 4"),
            (set_up(&["zeros:4[4=u8:1]"], &[], pointer), "end at byte 5"),
            (set_up(&["zeros:999GiB"], &[], pointer), "over the limit"),
            (set_up(&[], &["lock=i32:1"], None), "the code has ns::lock"),
            (set_up(&[], &["ns::lock=i64:1"], None), "the variable has 4"),
        ] {
            let error = result.unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
