//! Where variables live. Shared and local ones get fixed offsets, as ptxas would give them.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::frontend::ptx::operand::Operand;
use crate::frontend::ptx::syntax::{Declaration, File, Routine, StateSpace, Statement};
use crate::ir::{Data, FunctionKind, Parameter, Variable};

/// The strictest alignment that dynamic shared memory is asked for, by swizzled tiles.
const DYNAMIC_SHARED_ALIGNMENT: u64 = 1024;

#[derive(Clone, Copy, Debug)]
pub enum Home {
    /// In global memory, under its own name. `__constant__` data and functions count as that.
    Symbol,
    Shared(u32),
    /// That far below the top of the stack.
    Local(u32),
    /// In the kernel's parameters.
    Parameter(u32),
}

/// Where a variable is declared.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Whereabouts<'a> {
    Module(&'a str),
    /// A routine, and the number of the statement.
    Body(&'a str, usize),
    /// A routine, and the name of its parameter.
    Signature(&'a str, &'a str),
}

pub struct Layout<'a> {
    homes: FxHashMap<Whereabouts<'a>, Home>,
    /// Where dynamic shared memory begins.
    pub static_shared_bytes: u32,
    /// The device functions that an indirect call may reach, as positions in the file.
    pub address_taken: Vec<usize>,
    pub defined: FxHashSet<&'a str>,
}

/// How much of each space is given out.
#[derive(Clone, Copy, Default)]
struct Extent {
    shared: u64,
    local: u64,
}

impl<'a> Layout<'a> {
    pub fn new(file: &File<'a>) -> Layout<'a> {
        let mut values: FxHashSet<&str> = file.routines.iter().flat_map(names_used_as_values).collect();
        values.extend(file.variables.iter().flat_map(|variable| &variable.initial).flat_map(Operand::names));
        let of_kind =
            |kind| file.routines.iter().enumerate().filter(move |(_, routine)| routine.kind == kind);
        let taken = of_kind(FunctionKind::Device).filter(|(_, routine)| values.contains(routine.name));
        let mut layout = Layout {
            homes: FxHashMap::default(),
            static_shared_bytes: 0,
            address_taken: taken.map(|(position, _)| position).collect(),
            defined: file.routines.iter().map(|routine| routine.name).collect(),
        };
        let is_dynamic = |variable: &&Declaration| variable.space == StateSpace::Shared && variable.size == 0;

        // Any kernel may use what the module and the device functions declare, so that comes first.
        let mut common = Extent::default();
        for variable in file.variables.iter().filter(|variable| !is_dynamic(variable)) {
            layout.place(Whereabouts::Module(variable.name), variable, variable.space, &mut common);
        }
        of_kind(FunctionKind::Device)
            .for_each(|(_, routine)| layout.place_routine(routine, &values, &mut common));
        let mut shared = common.shared;
        for (_, kernel) in of_kind(FunctionKind::Kernel) {
            let mut extent = common;
            layout.place_routine(kernel, &values, &mut extent);
            shared = shared.max(extent.shared);
        }
        layout.static_shared_bytes = shared.next_multiple_of(DYNAMIC_SHARED_ALIGNMENT) as u32;
        for variable in file.variables.iter().filter(is_dynamic) {
            layout.homes.insert(Whereabouts::Module(variable.name), Home::Shared(layout.static_shared_bytes));
        }
        layout
    }

    pub fn home(&self, whereabouts: Whereabouts<'a>) -> Option<Home> {
        self.homes.get(&whereabouts).copied()
    }

    fn place_routine(&mut self, routine: &Routine<'a>, values: &FxHashSet<&str>, extent: &mut Extent) {
        let places = kernel_parameters(routine);
        for (index, parameter) in routine.signature.parameters.iter().enumerate() {
            let whereabouts = Whereabouts::Signature(routine.name, parameter.name);
            if let Some(places) = &places {
                self.homes.insert(whereabouts, Home::Parameter(places[index].offset));
            } else if parameter.space == StateSpace::Parameter && values.contains(parameter.name) {
                // Taking the address of a device function's parameter puts it on the stack.
                self.place(whereabouts, parameter, StateSpace::Local, extent);
            }
        }
        for (number, statement) in routine.body.iter().enumerate() {
            if let Statement::Declare(variable) = statement {
                self.place(Whereabouts::Body(routine.name, number), variable, variable.space, extent);
            }
        }
    }

    fn place(
        &mut self,
        whereabouts: Whereabouts<'a>,
        variable: &Declaration,
        space: StateSpace,
        extent: &mut Extent,
    ) {
        let home = match space {
            StateSpace::Shared => {
                let start = extent.shared.next_multiple_of(variable.alignment);
                extent.shared = start + variable.size;
                Home::Shared(start as u32)
            }
            StateSpace::Local => {
                extent.local = (extent.local + variable.size).next_multiple_of(variable.alignment.max(4));
                Home::Local(extent.local as u32)
            }
            StateSpace::Global | StateSpace::Constant => Home::Symbol,
            StateSpace::Register | StateSpace::Parameter => return,
        };
        self.homes.insert(whereabouts, home);
    }
}

/// The names whose address a routine takes.
fn names_used_as_values<'a>(routine: &Routine<'a>) -> Vec<&'a str> {
    let sources = routine.body.iter().filter_map(|statement| match statement {
        Statement::Instruction(it) if it.opcode.starts_with("mov.") || it.opcode.starts_with("cvta.") => {
            it.operands.as_ref()?.get(1)
        }
        _ => None,
    });
    sources.flat_map(Operand::names).collect()
}

pub fn kernel_parameters(routine: &Routine) -> Option<Vec<Parameter>> {
    let mut end = 0u64;
    let places = routine.signature.parameters.iter().map(|parameter| {
        let offset = end.next_multiple_of(parameter.alignment);
        end = offset + parameter.size;
        Parameter { offset: offset as u32, size: parameter.size as u32 }
    });
    (routine.kind == FunctionKind::Kernel).then(|| places.collect())
}

pub fn variables(file: &File) -> BTreeMap<Arc<str>, Variable> {
    let statements = file.routines.iter().flat_map(|routine| &routine.body);
    let nested =
        statements.filter_map(|it| if let Statement::Declare(variable) = it { Some(variable) } else { None });
    (file.variables.iter().chain(nested))
        .filter(|variable| matches!(variable.space, StateSpace::Global | StateSpace::Constant))
        .map(|variable| {
            (
                variable.name.into(),
                Variable { size: variable.size, initial: initial_data(variable), in_bank: None },
            )
        })
        .collect()
}

fn initial_data(variable: &Declaration) -> Data {
    let mut data = Data::default();
    for value in &variable.initial {
        if let Operand::Name(symbol, addend) = *value {
            data.relocations.insert(data.bytes.len() as u32, (symbol.into(), addend));
        }
        let bits = u128::from(value.bits(variable.element).unwrap_or(0));
        data.bytes.extend(&bits.to_le_bytes()[..variable.element.bytes() as usize]);
    }
    data
}
