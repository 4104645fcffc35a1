//! A launch in the form that the search changes: words and pointers at offsets, with no types.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use crate::ir::{Attributes, Module, Parameter, SeenArgument};
use crate::launch::{
    Argument, Contents, Dim3, Field, Launch, LaunchOptions, MAX_BUFFER_BYTES, Preset, Setup, Shape, Value,
    ValueKind, variable_name,
};
use crate::sim::Source;

/// More than a warp and no multiple of one, so that a bounds check lets a whole warp through and
/// splits the next.
const FIRST_NUMBER: i32 = 40;
const FIRST_BUFFER_BYTES: u64 = 64 << 10;
const DYNAMIC_SHARED_BYTES: u32 = 16 << 10;
/// What every card gives a block.
const PORTABLE_SHARED_BYTES: u32 = 48 << 10;
/// Words of a parameter beyond these start as zero. A listing is taken to have one such parameter.
const NUMBERED_BYTES: u32 = 256;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Guess {
    pub shape: Shape,
    /// What each [`Cell::Number`] holds.
    pub number: i32,
    pub buffer_bytes: u64,
    /// The parameters, and the variables that are set.
    pub roots: BTreeMap<Source, Block>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Block {
    pub fill: Fill,
    pub cells: BTreeMap<u64, Cell>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Fill {
    #[default]
    Zeros,
    Repeat(Value),
    Indices,
    Random(NonZeroU32),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Cell {
    /// A word that nothing is known of, and that is likely a size.
    Number,
    Value(Value),
    Pointer(Block),
}

/// The way to a block: from a root, through the pointers at these offsets.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Route {
    pub root: Source,
    pub through: Vec<u64>,
}

impl Route {
    pub fn is_parameters(&self) -> bool {
        self.root == Source::Parameters && self.through.is_empty()
    }
}

pub fn parameters(attributes: &Attributes) -> Vec<Parameter> {
    attributes.parameters.clone().unwrap_or_else(|| vec![Parameter { offset: 0, size: NUMBERED_BYTES }])
}

/// Whether one parameter has room for a pointer at `offset`.
pub fn has_room_for_pointer(parameters: &[Parameter], offset: u64) -> bool {
    let holds = |it: &Parameter| {
        u64::from(it.offset) <= offset && offset + 8 <= u64::from(it.offset) + u64::from(it.size)
    };
    parameters.iter().any(holds)
}

/// Puts the arguments that were seen in the place of made-up ones. What a buffer holds stays made up.
pub fn impose_seen(arguments: &mut [Argument], kernel: &Attributes) {
    for (argument, (Parameter { size, .. }, seen)) in arguments.iter_mut().zip(kernel.seen_arguments()) {
        match (seen, size, argument) {
            (SeenArgument::Bits(bits), 1 | 2 | 4 | 8, argument) => {
                let bits = bits & u64::MAX >> (64 - 8 * size);
                *argument = Argument::Value(Value { kind: ValueKind::Signed(size as u8), bits });
            }
            (SeenArgument::Buffer(seen), 8, Argument::Buffer(Contents::Zeros { bytes }, _)) => {
                *bytes = seen.min(MAX_BUFFER_BYTES).max(*bytes);
            }
            _ => {}
        }
    }
}

impl Guess {
    /// Every word is a number. The faults that follow show which are pointers.
    pub fn first(attributes: &Attributes) -> Guess {
        let mut cells = BTreeMap::new();
        for Parameter { offset, size } in parameters(attributes) {
            if size < 4 {
                let value = Value { kind: ValueKind::Unsigned(size.clamp(1, 2) as u8), bits: 1 };
                cells.insert(offset.into(), Cell::Value(value));
            }
            let words = if size == 8 { 1 } else { size.min(NUMBERED_BYTES) / 4 };
            cells.extend((0..words).map(|word| (u64::from(offset + 4 * word), Cell::Number)));
        }
        cells.retain(|&offset, _| !attributes.has_seen(offset));
        let buffers = attributes
            .seen_arguments()
            .filter(|(it, seen)| it.size == 8 && matches!(seen, SeenArgument::Buffer(_)));
        cells.extend(buffers.map(|(it, _)| (it.offset.into(), Cell::Pointer(Block::default()))));
        let room = PORTABLE_SHARED_BYTES.saturating_sub(attributes.static_shared_bytes.unwrap_or(0));
        let block = Dim3::linear(attributes.max_threads.map_or(32, |most| most.clamp(1, 32)));
        Guess {
            shape: Shape {
                grid: attributes.cluster_shape.map_or(Dim3::linear(1), Dim3),
                block,
                shared_bytes: room.min(DYNAMIC_SHARED_BYTES),
                ..Shape::default()
            },
            number: FIRST_NUMBER,
            buffer_bytes: FIRST_BUFFER_BYTES,
            roots: BTreeMap::from([(Source::Parameters, Block { fill: Fill::Zeros, cells })]),
        }
    }

    pub fn with(&self, change: impl FnOnce(&mut Guess)) -> Guess {
        let mut changed = self.clone();
        change(&mut changed);
        changed
    }

    /// Whether it makes up no more than numbers and pointers to zeros, in parameters and variables.
    pub fn is_plain(&self) -> bool {
        let is_plain = |cell: &Cell| match cell {
            Cell::Number => true,
            Cell::Value(value) => value.size() < 4,
            Cell::Pointer(target) => *target == Block::default(),
        };
        self.roots.values().all(|root| root.fill == Fill::Zeros && root.cells.values().all(is_plain))
    }

    /// With a pointer wherever a parameter or variable of `other` has one.
    pub fn with_pointers_of(&self, other: &Guess) -> Guess {
        self.with(|guess| {
            for (root, block) in &other.roots {
                let pointers = block.cells.iter().filter(|(_, cell)| matches!(cell, Cell::Pointer(_)));
                pointers.for_each(|(&offset, _)| guess.roots.entry(root.clone()).or_default().point(offset));
            }
        })
    }

    /// None if a pointer on the way has since been overwritten.
    pub fn block_mut(&mut self, route: &Route) -> Option<&mut Block> {
        let root = self.roots.entry(route.root.clone()).or_default();
        route.through.iter().try_fold(root, |block, offset| match block.cells.get_mut(offset) {
            Some(Cell::Pointer(target)) => Some(target),
            _ => None,
        })
    }

    /// The route to each buffer of `setup` that this guess made.
    pub fn routes(&self, setup: &Setup) -> BTreeMap<Source, Route> {
        let mut pending = Vec::new();
        for (root, block) in &self.roots {
            let region = match root {
                Source::Variable(name) => setup.variables.iter().find(|it| it.0 == **name).map(|it| &it.1),
                _ => Some(&setup.parameters),
            };
            pending.extend(
                region.map(|region| (Route { root: root.clone(), through: Vec::new() }, block, region)),
            );
        }
        let mut routes = BTreeMap::new();
        while let Some((route, block, region)) = pending.pop() {
            for (&offset, cell) in &block.cells {
                if let (Cell::Pointer(target), Some(buffer)) = (cell, region.pointer_at(offset)) {
                    let onward =
                        Route { root: route.root.clone(), through: [&route.through[..], &[offset]].concat() };
                    routes.insert(Source::Buffer(buffer), onward.clone());
                    pending.push((onward, target, &setup.buffers[buffer.0]));
                }
            }
        }
        routes
    }

    /// Whatever the user stated takes the place of what was guessed.
    pub fn launch(&self, module: &Module, attributes: &Attributes, stated: &LaunchOptions) -> Launch {
        let mut launch = Launch {
            shape: Shape {
                grid: stated.grid.unwrap_or(self.shape.grid),
                block: stated.block.or(attributes.block_shape.map(Dim3)).unwrap_or(self.shape.block),
                shared_bytes: stated.shared.unwrap_or(self.shape.shared_bytes),
                cluster: stated.cluster.or(self.shape.cluster),
                is_cooperative: stated.cooperative || self.shape.is_cooperative,
            },
            arguments: stated.arguments.clone(),
            presets: stated.presets.clone(),
        };
        for (root, block) in &self.roots {
            match root {
                Source::Variable(symbol) if *block != Block::default() => {
                    let variable = variable_name(symbol);
                    if !stated
                        .presets
                        .iter()
                        .any(|preset| [&variable, &**symbol].contains(&&*preset.variable))
                    {
                        let argument = self.in_place(block, 0, module.variables[symbol].size);
                        launch.presets.push(Preset { variable, argument });
                    }
                }
                Source::Parameters if stated.arguments.is_empty() => {
                    let places = parameters(attributes).into_iter();
                    launch.arguments =
                        places.map(|it| self.in_place(block, it.offset.into(), it.size.into())).collect();
                    impose_seen(&mut launch.arguments, attributes);
                }
                _ => {}
            }
        }
        launch
    }

    /// The `size` bytes of a root from `start`, spelled as plainly as they allow.
    fn in_place(&self, block: &Block, start: u64, size: u64) -> Argument {
        let mut fields = self.fields(block, start, size);
        if let Fill::Repeat(value) = block.fill
            && (size > value.size() as u64 || fields.is_empty())
        {
            let array = match size / value.size() as u64 {
                1 => Argument::Value(value),
                count => Argument::Array(value, count as u32),
            };
            fields.insert(0, Field { offset: Some(0), argument: array });
        }
        let whole = |bits| Argument::Value(Value { kind: ValueKind::Signed(size as u8), bits });
        match fields.as_slice() {
            [] if matches!(size, 1 | 2 | 4 | 8) => whole(0),
            [Field { offset: Some(0), argument }] => match argument {
                Argument::Value(value) if value.size() as u64 == size => argument.clone(),
                Argument::Value(value) if size == 8 => whole(value.bits),
                Argument::Buffer(..) if size == 8 => argument.clone(),
                Argument::Array(value, count) if value.size() as u64 * u64::from(*count) == size => {
                    argument.clone()
                }
                _ => Argument::Struct(fields),
            },
            _ => Argument::Struct(fields),
        }
    }

    fn fields(&self, block: &Block, start: u64, size: u64) -> Vec<Field> {
        let cells = block.cells.range(start..start + size).map(|(offset, cell)| {
            let argument = match cell {
                Cell::Number => Argument::Value(Value::i32(self.number)),
                Cell::Value(value) => Argument::Value(*value),
                Cell::Pointer(target) => self.buffer(target),
            };
            Field { offset: Some(offset - start), argument }
        });
        cells.collect()
    }

    fn buffer(&self, block: &Block) -> Argument {
        let bytes = self.buffer_bytes;
        let contents = match block.fill {
            Fill::Zeros => Contents::Zeros { bytes },
            Fill::Repeat(value) => Contents::Fill { value, bytes },
            Fill::Indices => Contents::Indices { bytes },
            Fill::Random(below) => Contents::Random { below, bytes },
        };
        Argument::Buffer(contents, self.fields(block, 0, bytes))
    }
}

impl Block {
    /// Puts a pointer to a new buffer over the two words at `offset`, unless one is there.
    pub fn point(&mut self, offset: u64) {
        if !matches!(self.cells.get(&offset), Some(Cell::Pointer(_))) {
            self.cells.retain(|at, _| !(offset..offset + 8).contains(at));
            self.cells.insert(offset, Cell::Pointer(Block::default()));
        }
    }

    /// Sets the word at `offset`, or each narrow value in it. Pointers stay.
    pub fn set(&mut self, offset: u64, value: Value) {
        if matches!(self.cells.get(&(offset & !7)), Some(Cell::Pointer(_))) {
            return;
        }
        let mut is_narrow = false;
        for cell in self.cells.range_mut(offset..offset + 4).map(|(_, cell)| cell) {
            if let Cell::Value(narrow @ Value { kind: ValueKind::Unsigned(1 | 2), .. }) = cell {
                (narrow.bits, is_narrow) = (value.bits & ((1 << (8 * narrow.size())) - 1), true);
            }
        }
        if !is_narrow {
            self.cells.insert(offset, Cell::Value(value));
        }
    }
}
