//! Modules, functions and instructions, with their places in the source.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use super::{Bank, Expr, Op, Target};

/// The code of one image: a cubin, a PTX file, or one `code for` part of a listing.
#[derive(Clone, Debug, Default)]
pub struct Module {
    /// What the text says of itself, if anything.
    pub target: Option<Target>,
    pub functions: Vec<Function>,
    /// Variables by symbol name. A listing has none.
    pub variables: BTreeMap<Arc<str>, Variable>,
    /// Constant banks that all functions share.
    pub banks: BTreeMap<Bank, Data>,
    /// What could not be read, outside any function.
    pub problems: Vec<String>,
}

/// A `__device__` or `__constant__` variable.
#[derive(Clone, Debug, Default, Hash)]
pub struct Variable {
    pub size: u64,
    /// May be shorter than `size`; the rest is zero.
    pub initial: Data,
    /// Where machine code keeps a `__constant__` variable.
    pub in_bank: Option<(Bank, u32)>,
}

/// Initialised bytes, some of which are addresses.
#[derive(Clone, Debug, Default, Hash)]
pub struct Data {
    pub bytes: Vec<u8>,
    /// By byte offset: the symbol whose address, plus the addend, fills the 64 bits there.
    pub relocations: BTreeMap<u32, (Arc<str>, i64)>,
}

/// One code section: a kernel or device function, with the subroutines embedded in it.
#[derive(Clone, Debug)]
pub struct Function {
    /// As the linker sees it.
    pub name: Arc<str>,
    pub kind: FunctionKind,
    pub reconvergence: Reconvergence,
    /// Execution starts at the first.
    pub instructions: Vec<Instruction>,
    pub attributes: Attributes,
    /// What could not be read, such as a branch to nowhere or a listing that ends early.
    /// Unknown opcodes are not repeated here.
    pub problems: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FunctionKind {
    Kernel,
    Device,
}

/// How split lanes come together again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reconvergence {
    /// Fermi to Pascal, where block barriers also count warps instead of threads.
    TokenStack,
    /// BSSY and BSYNC.
    Barriers,
    /// PTX has no marks, so the immediate post-dominator is assumed. `yields` is whether its
    /// target promises independent thread scheduling.
    PostDominator { yields: bool },
}

/// What a cubin or PTX states about a function. A listing states none of it.
#[derive(Clone, Debug, Default, Hash)]
pub struct Attributes {
    pub parameters: Option<Vec<Parameter>>,
    /// From `__launch_bounds__`.
    pub max_threads: Option<u32>,
    /// The only block shape allowed, or the one that the user states.
    pub block_shape: Option<[u32; 3]>,
    /// From `__cluster_dims__`.
    pub cluster_shape: Option<[u32; 3]>,
    /// For each thread, at the launch.
    pub registers: Option<u32>,
    pub static_shared_bytes: Option<u32>,
    /// Only a build for debugging names them.
    pub shared_variables: Vec<SharedVariable>,
    /// The address of the mbarrier that the driver sets up for a pair of blocks to allocate tensor memory.
    pub allocation_barrier: Option<u32>,
    /// Constant banks of this function alone, such as its jump tables.
    pub banks: BTreeMap<Bank, Data>,
    /// Each distinct launch in the source file that the kernel was built from, or that of its JIT compiler.
    pub host_launches: Vec<HostLaunch>,
    /// If it is the latter: the first arguments, as far as they were seen.
    pub jit_arguments: Option<Vec<SeenArgument>>,
}

/// An argument of a launch that a running program is about to make.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SeenArgument {
    Bits(u64),
    /// A pointer to so many bytes, of which nothing is known.
    Buffer(u64),
}

/// A launch in the host code. What is not a compile-time constant is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct HostLaunch {
    pub grid: Option<[u32; 3]>,
    pub block: Option<[u32; 3]>,
    /// Dynamic shared memory.
    pub shared_bytes: Option<u32>,
}

impl Attributes {
    pub fn seen_arguments(&self) -> impl Iterator<Item = (Parameter, SeenArgument)> {
        self.parameters.iter().flatten().copied().zip(self.jit_arguments.iter().flatten().copied())
    }

    /// Whether the parameters' word at `offset` is part of an argument that was seen.
    pub fn has_seen(&self, offset: u64) -> bool {
        self.seen_arguments().any(|(it, _)| offset.wrapping_sub(it.offset.into()) < it.size.into())
    }

    /// The variable that holds a byte of shared memory, and the offset in it.
    pub fn shared_variable(&self, address: u32) -> Option<(&SharedVariable, u32)> {
        let variable = self.shared_variables.iter().find(|it| it.addresses.contains(&address))?;
        Some((variable, address - variable.addresses.start))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SharedVariable {
    pub symbol: Arc<str>,
    pub addresses: std::ops::Range<u32>,
}

/// A kernel parameter's place in [`Bank::Parameters`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Parameter {
    pub offset: u32,
    pub size: u32,
}

/// One line of a listing may become several of these, with the same address and text.
#[derive(Clone, Debug)]
pub struct Instruction {
    /// The byte offset in the function; in PTX, the statement's number.
    pub address: u32,
    /// The line of the parsed text, from 1.
    pub text_line: u32,
    /// The source line and those it was inlined at, innermost first.
    pub source: Option<Arc<[SourceLine]>>,
    /// Shared by equal instructions, since a linked image has millions of them.
    pub meaning: Arc<Meaning>,
}

/// The part of an instruction that is the same wherever it stands.
#[derive(Clone, Debug)]
pub struct Meaning {
    /// The lanes for which this is 0 skip the instruction.
    pub guard: Option<Expr>,
    pub op: Op,
    /// As printed, without address and encoding.
    pub text: Arc<str>,
}

impl Deref for Instruction {
    type Target = Meaning;

    fn deref(&self) -> &Meaning {
        &self.meaning
    }
}

impl Instruction {
    pub fn op_mut(&mut self) -> &mut Op {
        &mut Arc::make_mut(&mut self.meaning).op
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct SourceLine {
    pub file: Arc<str>,
    pub line: u32,
}
