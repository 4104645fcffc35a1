//! What stays fixed during a run: the code, the constant banks and the layout of memory.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::grid::{self, REGISTER_GRAIN};
use super::mbarrier::Layout;
use super::memory::Words;
use super::reads::{ReadLog, Source};
use super::{BlockOrder, BranchOrder, Options, Shortcut, Slice};
use crate::ir::{
    Bank, Callee, Data, Function, FunctionKind, Instruction, MbarrierOp, Module, Op, PoolOp, Reconvergence,
};
use crate::launch::{BufferIndex, Dim3, Setup, Shape, local_name, variable_name};

/// A position in the code of all functions, laid end to end.
pub type Pc = u32;

/// Generic addresses of shared and of local memory each span this much.
pub const WINDOW_BYTES: u64 = 1 << 24;
/// Zeroed memory for the variables that a listing points to but does not describe, in slots.
const UNDESCRIBED: std::ops::Range<u64> = 0x1000_0000..0x6000_0000;
const SLOT_BYTES: u64 = 1 << 20;
/// The first slots go to the pointers in a constant bank, the others to symbols.
const POINTER_SLOTS: u64 = 512;
/// Where the blocks of a cooperative launch count their arrivals.
const GRID_WORKSPACE: std::ops::Range<u64> = 0x6000_0000..0x6000_0100;
const FIRST_REGION: u64 = 0x7000_0000;
/// The most that any card offers a block.
pub const MAX_SHARED_BYTES: u64 = 228 << 10;
/// From Ampere on, the driver may keep the start of shared memory for itself.
const RESERVED_SHARED_BYTES: u64 = 1 << 10;

/// A buffer or a variable.
pub struct Region {
    pub name: String,
    pub source: Source,
    pub start: u64,
    pub size: u64,
}

#[derive(Clone, Copy)]
pub struct Located<'a> {
    pub function: &'a Function,
    /// Where the function begins.
    pub entry: Pc,
    /// `None` just past the function's end.
    pub instruction: Option<&'a Instruction>,
    pub shortcut: Option<Shortcut>,
}

pub struct Program<'a> {
    pub kernel: &'a Function,
    pub shape: Shape,
    /// One block, if the launch has no clusters.
    pub cluster: Dim3,
    pub resident_blocks: u64,
    pub most_blocks: u64,
    pub mbarrier_layout: Layout,
    /// What each thread starts with, in a kernel that changes the number.
    pub pooled_registers: Option<u32>,
    pub grid_workspace: u64,
    pub is_sliced: bool,
    /// Whether asynchronous copies carry their data.
    pub moves_data: bool,
    pub fails_first_tests: bool,
    pub branch_order: BranchOrder,
    pub block_order: BlockOrder,
    pub read_log: Option<RefCell<ReadLog>>,
    /// The kernel comes first.
    pub code: Vec<Located<'a>>,
    /// The launch's buffers and then the variables, by rising address.
    pub regions: Vec<Region>,
    pub shared_bytes: u64,
    pub shared_window: u64,
    pub local_window: u64,
    entries: BTreeMap<&'a str, Pc>,
    banks: BTreeMap<Bank, Vec<u8>>,
    /// A function, or a variable that the module does not describe, gets a slot when first used.
    symbols: RefCell<BTreeMap<Arc<str>, u64>>,
}

impl<'a> Program<'a> {
    /// The program, and the global memory that it starts with.
    pub fn load(
        module: &'a Module,
        kernel: &'a Function,
        shape: Shape,
        setup: &Setup,
        slice: Option<&Slice>,
        options: Options,
    ) -> (Program<'a>, Words) {
        // Old code has no high word for the windows, and new code no low word.
        let window =
            if kernel.reconvergence == Reconvergence::TokenStack { WINDOW_BYTES } else { 0x3f00 << 32 };
        let static_shared = kernel.attributes.static_shared_bytes.map(u64::from);
        let shared_bytes =
            static_shared.map(|bytes| bytes + u64::from(shape.shared_bytes) + RESERVED_SHARED_BYTES);
        let functions = reachable(module, kernel);
        let has =
            |test: fn(&Op) -> bool| functions.iter().flat_map(|it| &it.instructions).any(|it| test(&it.op));
        // Ampere sets an mbarrier up, and tests it, with plain stores and loads.
        let is_ampere = super::Hardware::of(module).map_or_else(
            || {
                !has(|op| {
                    matches!(op, Op::Mbarrier { op: MbarrierOp::Init { .. } | MbarrierOp::Test { .. }, .. })
                })
            },
            |hardware| hardware < super::Hardware::FromHopper,
        );
        let pools_registers = !is_ampere && has(|op| matches!(op, Op::Pool(PoolOp::TakeRegisters { .. })));
        let registers = kernel.attributes.registers.filter(|&count| pools_registers && count < 256);
        let mut program = Program {
            kernel,
            shape,
            cluster: shape
                .cluster_of(&kernel.attributes)
                .filter(|_| shape.validate_clusters(&kernel.attributes).is_ok())
                .unwrap_or_default(),
            resident_blocks: match options.block_order {
                BlockOrder::Together => grid::resident_blocks(kernel, shape, shared_bytes),
                BlockOrder::Rising | BlockOrder::Falling => 1,
            },
            most_blocks: options.most_blocks.unwrap_or(u64::MAX),
            mbarrier_layout: if is_ampere { Layout::Ampere } else { Layout::Hopper },
            pooled_registers: registers.map(|count| count.next_multiple_of(REGISTER_GRAIN)),
            grid_workspace: if shape.is_cooperative { GRID_WORKSPACE.start } else { 0 },
            is_sliced: slice.is_some(),
            moves_data: slice.is_none_or(|slice| slice.reads_copies),
            fails_first_tests: options.fails_first_tests,
            branch_order: options.branch_order.unwrap_or_else(|| BranchOrder::native(module, kernel)),
            block_order: options.block_order,
            read_log: options.logs_reads.then(Default::default),
            code: Vec::new(),
            regions: Vec::new(),
            shared_bytes: shared_bytes.unwrap_or(MAX_SHARED_BYTES),
            shared_window: window,
            local_window: 2 * window,
            entries: BTreeMap::new(),
            banks: BTreeMap::new(),
            symbols: RefCell::default(),
        };
        for function in functions {
            let entry = program.code.len() as Pc;
            program.entries.entry(&function.name).or_insert(entry);
            let shortcuts = slice.and_then(|slice| slice.shortcuts.get(&function.name));
            let instructions = function.instructions.iter().map(Some).chain([None]).enumerate();
            program.code.extend(instructions.map(|(index, instruction)| Located {
                function,
                entry,
                instruction,
                shortcut: shortcuts.and_then(|all| *all.get(index)?),
            }));
        }
        program.allocate(module, setup);
        let global = program.initialise(module, setup);
        (program, global)
    }

    fn allocate(&mut self, module: &Module, setup: &Setup) {
        let buffers = setup.buffers.iter().enumerate().map(|(index, buffer)| {
            (setup.name_of(BufferIndex(index)), Source::Buffer(BufferIndex(index)), buffer.size)
        });
        let mut start = FIRST_REGION;
        for (name, source, size) in buffers.chain(
            module
                .variables
                .iter()
                .map(|(name, variable)| (variable_name(name), Source::Variable(name.clone()), variable.size)),
        ) {
            self.regions.push(Region { name, source, start, size });
            // The gap makes an overrun a fault instead of a write to the next buffer.
            start = start.saturating_add(size.min(1 << 40)).next_multiple_of(WINDOW_BYTES) + WINDOW_BYTES;
        }
        let addresses = self.regions[setup.buffers.len()..].iter().map(|region| region.start);
        self.symbols = RefCell::new(module.variables.keys().cloned().zip(addresses).collect());
    }

    fn initialise(&mut self, module: &Module, setup: &Setup) -> Words {
        let address_of = |buffer: BufferIndex| self.regions[buffer.0].start;
        let mut global = Words::default();
        for (buffer, region) in
            setup.buffers.iter().zip(&self.regions).filter(|(buffer, _)| !buffer.is_zeros())
        {
            global.fill(region.start, &buffer.bytes(address_of));
        }
        let mut constants = Vec::new();
        for (name, variable) in &module.variables {
            let mut bytes = self.relocate(&variable.initial);
            for (_, preset) in setup.variables.iter().filter(|(symbol, _)| **symbol == **name) {
                overwrite(&mut bytes, 0, &preset.bytes(address_of));
            }
            global.fill(self.symbol(name), &bytes);
            constants.extend(variable.in_bank.map(|place| (place, bytes)));
        }
        let banks = module
            .banks
            .iter()
            .chain(&self.kernel.attributes.banks)
            .map(|(&bank, data)| (bank, self.relocate(data)));
        let mut parameters = setup.parameters.bytes(address_of);
        parameters.resize(parameters.len().next_multiple_of(8), 0);
        self.banks = banks.chain([(Bank::Parameters, parameters)]).collect();
        for ((bank, offset), bytes) in constants {
            overwrite(self.banks.entry(bank).or_default(), offset as usize, &bytes);
        }
        global
    }

    fn relocate(&self, data: &Data) -> Vec<u8> {
        let mut bytes = data.bytes.clone();
        for (&offset, (symbol, addend)) in &data.relocations {
            overwrite(
                &mut bytes,
                offset as usize,
                &self.symbol(symbol).wrapping_add_signed(*addend).to_le_bytes(),
            );
        }
        bytes
    }

    pub fn op(&self, pc: Pc) -> Option<&'a Op> {
        Some(&self.code[pc as usize].instruction?.op)
    }

    pub fn entry(&self, function: &str) -> Option<Pc> {
        self.entries.get(function).copied()
    }

    /// The instruction at a byte address of the function that holds `pc`.
    pub fn at_address(&self, pc: Pc, address: u32) -> Option<Pc> {
        let Located { function, entry, .. } = self.code[pc as usize];
        let index = function.instructions.partition_point(|instruction| instruction.address < address);
        // The address may be that of the scheduling word before the instruction.
        (function.instructions.get(index)?.address - address <= 8).then_some(entry + index as Pc)
    }

    pub fn symbol(&self, name: &Arc<str>) -> u64 {
        let mut symbols = self.symbols.borrow_mut();
        if let Some(&address) = symbols.get(name) {
            return address;
        }
        let slots = symbols.values().filter(|address| UNDESCRIBED.contains(address)).count() as u64;
        *symbols.entry(name.clone()).or_insert(UNDESCRIBED.start + (POINTER_SLOTS + slots) * SLOT_BYTES)
    }

    pub fn symbol_at(&self, address: u64) -> Option<Arc<str>> {
        self.symbols.borrow().iter().find(|(_, start)| **start == address).map(|(name, _)| name.clone())
    }

    /// The word at `offset` of a bank, as the function that holds `pc` sees it.
    pub fn constant(&self, pc: Pc, bank: Bank, offset: u32) -> Option<u32> {
        self.log(|log| log.constant(pc, bank, offset));
        let function = self.code[pc as usize].function;
        let callee = Some(function).filter(|&it| !std::ptr::eq(it, self.kernel));
        let own = callee.and_then(|it| it.attributes.banks.get(&bank));
        match own.map(|data| &data.bytes).or_else(|| self.banks.get(&bank)) {
            Some(bytes) => {
                let rest = bytes.get(offset as usize..).filter(|rest| !rest.is_empty())?;
                Some(rest.iter().take(4).rfold(0, |word, &byte| word << 8 | u32::from(byte)))
            }
            // These banks hold the addresses of variables.
            None if matches!(bank, Bank::Numbered(4 | 14)) && u64::from(offset / 8) < POINTER_SLOTS => {
                Some(if offset.is_multiple_of(8) {
                    (UNDESCRIBED.start + u64::from(offset / 8) * SLOT_BYTES) as u32
                } else {
                    0
                })
            }
            None => None,
        }
    }

    #[inline]
    pub fn log(&self, note: impl FnOnce(&mut ReadLog)) {
        if let Some(log) = &self.read_log {
            note(&mut log.borrow_mut());
        }
    }

    /// The buffer or variable that holds a global address, and the offset in it.
    pub fn source_of(&self, address: u64) -> Option<(Source, u64)> {
        self.region_before(address).map(|region| (region.source.clone(), address - region.start))
    }

    /// The last region that starts at or before `address`.
    fn region_before(&self, address: u64) -> Option<&Region> {
        self.regions[..self.regions.partition_point(|region| region.start <= address)].last()
    }

    /// Whether the bytes are allocated. A card allows the rest of a word, as narrow atomics need.
    pub fn is_allocated(&self, address: u64, bytes: u64) -> bool {
        match self.region_before(address) {
            // A slice runs on made-up pointers.
            _ if self.is_sliced => true,
            _ if GRID_WORKSPACE.contains(&address) => self.shape.is_cooperative,
            Some(region) => {
                (address - region.start).saturating_add(bytes).div_ceil(4) <= region.size.div_ceil(4)
            }
            None => {
                let is_described = self.kernel.attributes.parameters.is_some();
                UNDESCRIBED.contains(&address)
                    && (!is_described || self.symbol_at(address - address % SLOT_BYTES).is_some())
            }
        }
    }

    /// The variable that holds a byte of shared memory, and the offset in it.
    pub fn shared_variable(&self, address: u64) -> Option<(String, u32)> {
        self.kernel
            .attributes
            .shared_variable(address.try_into().ok()?)
            .map(|(it, offset)| (local_name(&it.symbol), offset))
    }

    /// A global address in the user's terms.
    pub fn describe(&self, address: u64) -> String {
        let offset = address % SLOT_BYTES;
        match self
            .region_before(address)
            .filter(|region| address - region.start < region.size.saturating_add(WINDOW_BYTES))
        {
            Some(region) => format!("byte {} of {}", address - region.start, region.name),
            None if UNDESCRIBED.contains(&address) => match self.symbol_at(address - offset) {
                Some(name) => format!("byte {offset} of {name}"),
                None => format!("byte {offset} of variable {}", (address - UNDESCRIBED.start) / SLOT_BYTES),
            },
            None if GRID_WORKSPACE.contains(&address) => "the counter of grid.sync()".to_owned(),
            None => format!("address {address:#x}"),
        }
    }
}

/// The kernel, then the functions that it may call.
pub fn reachable<'a>(module: &'a Module, kernel: &'a Function) -> Vec<&'a Function> {
    let others =
        || module.functions.iter().filter(|it| !std::ptr::eq(*it, kernel) && it.kind == FunctionKind::Device);
    let (mut functions, mut next) = (vec![kernel], 0);
    while let Some(&caller) = functions.get(next) {
        for instruction in &caller.instructions {
            match &instruction.op {
                Op::Call(Callee::Named(name)) if !functions.iter().any(|it| it.name == *name) => {
                    functions.extend(module.functions.iter().find(|it| it.name == *name));
                }
                Op::Call(Callee::Indirect { .. }) => return [kernel].into_iter().chain(others()).collect(),
                _ => {}
            }
        }
        next += 1;
    }
    functions
}

fn overwrite(bytes: &mut Vec<u8>, offset: usize, content: &[u8]) {
    bytes.resize(bytes.len().max(offset + content.len()), 0);
    bytes[offset..][..content.len()].copy_from_slice(content);
}
