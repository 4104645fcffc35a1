//! Directives and statements. What cannot be read is recorded, and reading resumes after it.

use super::lexer::Cursor;
use super::operand::Operand;
use super::syntax::{
    Declaration, File, Instruction, Position, Routine, Signature, StateSpace, Statement, Type,
};
use crate::frontend::line_table::unescape;
use crate::ir::{Arch, FunctionKind};

/// Larger than any card's memory, and small enough that sums of sizes cannot overflow.
const MAX_VARIABLE_BYTES: u64 = 1 << 40;
/// The most that a kernel's parameters may take.
const MAX_PARAMETER_BYTES: u64 = 32 << 10;
/// Each use of a name searches them all.
const MAX_SCOPES: usize = 256;

pub fn parse(text: &str, start: usize) -> File<'_> {
    let mut parser = Parser { cursor: Cursor::new(text, start), file: File::default() };
    while !parser.cursor.at_end() {
        let (start, line) = (parser.cursor.position, parser.cursor.line());
        if parser.directive().is_none() {
            parser.cursor.position = start;
            parser.skip_directive();
            let quoted: String = parser.cursor.text_since(start).chars().take(60).collect();
            let what = if parser.cursor.at_end() { "the text ends in" } else { "cannot read" };
            parser.file.problems.push(format!("line {line}: {what} `{quoted}`"));
        }
    }
    if parser.file.arch.is_none() {
        parser.file.problems.push("the PTX names no `.target`".to_owned());
    }
    parser.file
}

struct Parser<'a> {
    cursor: Cursor<'a>,
    file: File<'a>,
}

fn is_state_space(word: &str) -> bool {
    word.strip_prefix('.').and_then(StateSpace::parse).is_some()
}

fn is_linkage(word: &str) -> bool {
    matches!(word, ".visible" | ".extern" | ".weak" | ".common")
}

impl<'a> Parser<'a> {
    fn directive(&mut self) -> Option<()> {
        while self.cursor.take_if(is_linkage).is_some() {}
        if is_state_space(self.cursor.peek()) {
            let variables = self.declarations()?;
            self.file.variables.extend(variables);
            return Some(());
        }
        match self.cursor.take() {
            ".version" if self.file.arch.is_some() => {
                let line = self.cursor.line();
                self.file
                    .problems
                    .push(format!("line {line}: a second PTX module begins; save each in its own file"));
                while !self.cursor.take().is_empty() {}
            }
            ".version" | ".address_size" => _ = self.cursor.take(),
            ".target" => self.target()?,
            ".file" => self.source_file()?,
            ".entry" => self.routine(FunctionKind::Kernel)?,
            ".func" => self.routine(FunctionKind::Device)?,
            ".pragma" => self.pragma()?,
            ".alias" => match self.cursor.operands(";")?.as_slice() {
                [alias, function] => _ = self.file.aliases.insert(alias.name()?, function.name()?),
                _ => return None,
            },
            ".section" => {
                self.skip_past("{")?;
                self.skip_past("}")?;
            }
            // Older compilers write their debugging data one `@@DWARF` line at a time.
            "@" if self.cursor.ahead(1) == "DWARF" => self.skip_line(),
            ";" => {}
            _ => return None,
        }
        Some(())
    }

    /// Moves to the next thing that can begin a directive outside any braces.
    fn skip_directive(&mut self) {
        while self.cursor.take_if(is_linkage).is_some() {}
        let mut depth = 0usize;
        while !self.cursor.at_end() {
            match self.cursor.take() {
                "{" => depth += 1,
                "}" => depth = depth.saturating_sub(1),
                ";" if depth == 0 => return,
                _ => {}
            }
            let next = self.cursor.peek();
            if depth == 0 && (is_linkage(next) || matches!(next, ".entry" | ".func" | ".file" | ".version")) {
                return;
            }
        }
    }

    fn skip_past(&mut self, end: &str) -> Option<()> {
        while !self.cursor.eat(end) {
            self.cursor.take_if(|text| !text.is_empty())?;
        }
        Some(())
    }

    fn skip_line(&mut self) {
        let line = self.cursor.line();
        while !self.cursor.at_end() && self.cursor.line() == line {
            self.cursor.take();
        }
    }

    fn pragma(&mut self) -> Option<()> {
        while self.string().is_some() && self.cursor.eat(",") {}
        self.cursor.expect(";")
    }

    fn string(&mut self) -> Option<String> {
        let quoted = self.cursor.take_if(|text| text.starts_with('"'))?;
        Some(unescape(quoted[1..].strip_suffix('"')?))
    }

    fn target(&mut self) -> Option<()> {
        loop {
            let word = self.cursor.name()?;
            let number = word.strip_prefix("sm_").or(word.strip_prefix("compute_"));
            self.file.arch = number.and_then(Arch::parse).or(self.file.arch);
            if !self.cursor.eat(",") {
                return Some(());
            }
        }
    }

    fn source_file(&mut self) -> Option<()> {
        let (number, mut path) = (self.cursor.integer()?, self.string()?);
        // LLVM may give the folder and the name apart.
        if let Some(name) = self.string() {
            path = if name.starts_with('/') { name } else { format!("{path}/{name}") };
        }
        while self.cursor.eat(",") {
            self.cursor.integer()?;
        }
        self.file.sources.insert(number, path.into());
        Some(())
    }

    /// `.reg .b32 a, b;`
    fn declarations(&mut self) -> Option<Vec<Declaration<'a>>> {
        let qualified = self.qualifiers()?;
        let mut declarations = vec![self.declarator(qualified.clone())?];
        while self.cursor.eat(",") {
            declarations.push(self.declarator(qualified.clone())?);
        }
        self.cursor.expect(";").map(|()| declarations)
    }

    /// Everything before the name.
    fn qualifiers(&mut self) -> Option<Declaration<'a>> {
        let space = StateSpace::parse(self.cursor.take().strip_prefix('.')?)?;
        let (mut element, mut vector, mut alignment, mut is_pointer) = (None, 1, None, false);
        while let Some(word) = self.cursor.take_if(|text| text.starts_with('.')) {
            match &word[1..] {
                // After `.ptr`, the alignment is that of what is pointed to.
                "align" => alignment = Some(self.cursor.integer()?).filter(|_| !is_pointer).or(alignment),
                "ptr" => is_pointer = true,
                "attribute" => self.skip_attribute()?,
                length @ ("v2" | "v4" | "v8") => vector = length[1..].parse().ok()?,
                other => element = element.or(Type::parse(other)),
            }
        }
        let element = element?;
        let size = u64::from(element.bytes() * vector);
        let alignment = alignment.map_or(size, |alignment| alignment.clamp(1, 1 << 20) as u64);
        Some(Declaration {
            name: "",
            space,
            element,
            vector,
            size,
            alignment,
            family: None,
            initial: Vec::new(),
        })
    }

    fn skip_attribute(&mut self) -> Option<()> {
        self.skip_past(")")?;
        while self.cursor.eat(")") {}
        Some(())
    }

    fn declarator(&mut self, mut declaration: Declaration<'a>) -> Option<Declaration<'a>> {
        declaration.name = self.cursor.name()?;
        if self.cursor.eat("<") {
            declaration.family = Some(self.cursor.integer()?.try_into().ok()?);
            self.cursor.expect(">")?;
        }
        while self.cursor.eat("[") {
            let length = match self.cursor.operands("]")?.as_slice() {
                [] => 0,
                [Operand::Integer(length)] => u64::try_from(*length).ok()?,
                _ => return None,
            };
            declaration.size = declaration.size.checked_mul(length)?;
        }
        if self.cursor.eat("=") {
            flatten(self.cursor.operand()?, &mut declaration.initial);
            let initialised = declaration.initial.len() as u64 * u64::from(declaration.element.bytes());
            declaration.size = declaration.size.max(initialised);
        }
        let in_registers = matches!(declaration.space, StateSpace::Parameter | StateSpace::Register);
        let limit = if in_registers { MAX_PARAMETER_BYTES } else { MAX_VARIABLE_BYTES };
        (declaration.size <= limit).then_some(declaration)
    }

    /// A list in parentheses, if one comes next.
    fn parameters(&mut self) -> Option<Vec<Declaration<'a>>> {
        let mut parameters = Vec::new();
        if self.cursor.eat("(") {
            while !self.cursor.eat(")") {
                self.cursor.eat(",");
                let qualified = self.qualifiers()?;
                parameters.push(self.declarator(qualified)?);
            }
        }
        Some(parameters)
    }

    fn signature(&mut self) -> Option<(&'a str, Signature<'a>)> {
        if self.cursor.eat(".attribute") {
            self.skip_attribute()?;
        }
        let (results, name) = (self.parameters()?, self.cursor.name()?);
        Some((name, Signature { results, parameters: self.parameters()? }))
    }

    fn routine(&mut self, kind: FunctionKind) -> Option<()> {
        let first_line = self.cursor.line();
        let (name, signature) = self.signature()?;
        let (mut max_threads, mut block_shape, mut cluster_shape) = (None, None, None);
        while let Some(directive) = self.cursor.take_if(|text| text.starts_with('.')) {
            let mut sizes = [1u32; 3];
            for size in &mut sizes {
                *size = self.cursor.integer().map_or(1, |size| size as u32);
                self.cursor.eat(",");
            }
            match directive {
                ".maxntid" => max_threads = sizes.into_iter().try_fold(1, u32::checked_mul),
                ".reqntid" => block_shape = Some(sizes),
                ".reqnctapercluster" => cluster_shape = Some(sizes),
                ".pragma" => self.pragma()?,
                _ => {}
            }
        }
        if !self.cursor.eat(";") {
            self.cursor.expect("{")?;
            let (body, last_line) = self.body();
            let routine = Routine {
                name,
                kind,
                signature,
                max_threads,
                block_shape,
                cluster_shape,
                body,
                first_line,
                last_line,
            };
            self.file.routines.push(routine);
        }
        Some(())
    }

    fn body(&mut self) -> (Vec<Statement<'a>>, Option<u32>) {
        let (mut body, mut depth) = (Vec::new(), 0usize);
        // A routine that begins inside another means that the first one lost its end.
        while !matches!(self.cursor.peek(), "" | ".entry" | ".func" | ".visible" | ".weak") {
            let (start, line) = (self.cursor.position, self.cursor.line());
            if self.cursor.eat("{") {
                depth += 1;
                if depth > MAX_SCOPES {
                    self.file
                        .problems
                        .push(format!("line {line}: scopes nest deeper than the limit of {MAX_SCOPES}"));
                    break;
                }
                body.push(Statement::Open);
            } else if self.cursor.eat("}") {
                let Some(outer) = depth.checked_sub(1) else { return (body, Some(line)) };
                depth = outer;
                body.push(Statement::Close);
            } else if self.statement(&mut body).is_none() {
                self.cursor.position = start;
                body.push(Statement::Instruction(self.unreadable()));
            }
        }
        (body, None)
    }

    fn statement(&mut self, body: &mut Vec<Statement<'a>>) -> Option<()> {
        self.cursor.eat(".extern");
        match self.cursor.peek() {
            ";" => _ = self.cursor.take(),
            ".loc" => body.push(self.location()?),
            ".file" | ".pragma" => self.directive()?,
            word if is_state_space(word) => {
                body.extend(self.declarations()?.into_iter().map(Statement::Declare))
            }
            _ if self.cursor.ahead(1) == ":" => body.push(self.labelled()?),
            _ => body.push(Statement::Instruction(self.instruction()?)),
        }
        Some(())
    }

    fn location(&mut self) -> Option<Statement<'a>> {
        self.cursor.take();
        let (at, mut inlined_at) = (self.position()?, None);
        while self.cursor.eat(",") {
            match self.cursor.take() {
                "inlined_at" => inlined_at = Some(self.position()?),
                _ => {
                    self.cursor.take();
                    self.cursor.expect("+").and_then(|()| self.cursor.integer());
                }
            }
        }
        Some(Statement::Location { at, inlined_at })
    }

    fn position(&mut self) -> Option<Position> {
        let (file, line) = (self.cursor.integer()?, self.cursor.integer()?.try_into().ok()?);
        Some(Position { file, line, column: self.cursor.integer().unwrap_or(0) })
    }

    fn labelled(&mut self) -> Option<Statement<'a>> {
        let label = self.cursor.name()?;
        self.cursor.take();
        if self.cursor.eat(".branchtargets") || self.cursor.eat(".calltargets") {
            let names = self.cursor.operands(";")?.iter().map(Operand::name).collect::<Option<_>>()?;
            Some(Statement::Targets(label, names))
        } else if self.cursor.eat(".callprototype") {
            let (_, signature) = self.signature()?;
            self.skip_past(";").map(|()| Statement::Prototype(label, signature))
        } else {
            Some(Statement::Label(label))
        }
    }

    fn guard(&mut self) -> Option<Operand<'a>> {
        self.cursor.expect("@").and_then(|()| self.cursor.operand())
    }

    fn instruction(&mut self) -> Option<Instruction<'a>> {
        let (start, line) = (self.cursor.position, self.cursor.line());
        let guard = if self.cursor.peek() == "@" { Some(self.guard()?) } else { None };
        let opcode = self.cursor.name()?;
        let operands = Some(self.cursor.operands(";")?);
        let text = self.cursor.text_since(start);
        Some(Instruction { guard, opcode, operands, text: text.trim_end_matches([';', ' ']).into(), line })
    }

    /// Takes everything up to the next `;`, but not the brace that closes the scope.
    fn unreadable(&mut self) -> Instruction<'a> {
        let (start, line, opcode) = (self.cursor.position, self.cursor.line(), self.cursor.take());
        let mut depth = 0usize;
        while !(self.cursor.at_end() || depth == 0 && self.cursor.peek() == "}") {
            match self.cursor.take() {
                ";" => break,
                "{" => depth += 1,
                "}" => depth -= 1,
                _ => {}
            }
        }
        Instruction { guard: None, opcode, operands: None, text: self.cursor.text_since(start).into(), line }
    }
}

fn flatten<'a>(operand: Operand<'a>, values: &mut Vec<Operand<'a>>) {
    match operand {
        Operand::List(members) => members.into_iter().for_each(|member| flatten(member, values)),
        value => values.push(value),
    }
}
