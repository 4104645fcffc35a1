//! One kernel, built for one target.

use std::collections::BTreeSet;

use std::sync::OnceLock;

use goblin::elf::{Elf, header::ET_REL};

use crate::check::read_buffer;
use crate::input::{Builder, Content, Image, Input, InputError, demangle};
use crate::ir::{Arch, Function, FunctionKind, Module, Target};
use crate::launch::{InvalidLaunch, Launch, LaunchOptions, Setup};
use crate::search;
use crate::toolkit::Toolkit;

/// What source is built for where neither the user nor a card says otherwise.
pub const DEFAULT_ARCH: Arch = Arch::new(90);

pub struct Subject {
    pub image: Image,
    /// The kernel's position among the module's functions.
    position: usize,
    linked: OnceLock<Vec<u8>>,
}

#[derive(Debug, thiserror::Error)]
pub enum SubjectError {
    #[error(transparent)]
    Input(#[from] InputError),
    #[error("it has no kernel named `{wanted}`{}", others(.present))]
    Missing { wanted: String, present: Vec<String> },
    #[error("`{wanted}` fits several kernels; name one of {}", .fitting.join(", "))]
    Ambiguous { wanted: String, fitting: Vec<String> },
    #[error(
        "a card cannot run it, since it is only text; use the simulator, or the source or binary that it came from"
    )]
    NotExecutable,
}

fn others(present: &[String]) -> String {
    if present.is_empty() { String::new() } else { format!("; it has {}", present.join(", ")) }
}

impl Subject {
    /// The one kernel of `input` that the builder's filter selects. Where several images hold it,
    /// the newest architecture's is taken.
    pub fn load(builder: Builder, input: &Input, target: Option<Target>) -> Result<Subject, SubjectError> {
        let is_source = matches!(input.content, Content::Source { .. });
        let target = target.or(is_source.then(|| DEFAULT_ARCH.into()));
        let (mut subjects, mut present, mut fitting) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
        for recipe in &input.plan(target.as_slice(), builder.toolkit)?.recipes {
            for image in builder.build(input, recipe)? {
                let functions = image.module.functions.iter().enumerate();
                let mut found = None;
                for (position, kernel) in
                    functions.filter(|(_, function)| function.kind == FunctionKind::Kernel)
                {
                    present.insert(demangle(&kernel.name));
                    if builder.kernels.selects(&kernel.name) {
                        fitting.insert(demangle(&kernel.name));
                        found = Some(position);
                    }
                }
                subjects.extend(found.map(|position| Subject { image, position, linked: OnceLock::new() }));
            }
        }
        let wanted = builder.kernels.0.join(", ");
        if fitting.len() > 1 {
            return Err(SubjectError::Ambiguous { wanted, fitting: fitting.into_iter().collect() });
        }
        let newest = subjects.into_iter().max_by_key(Subject::target);
        newest.ok_or_else(|| SubjectError::Missing { wanted, present: present.into_iter().collect() })
    }

    pub fn module(&self) -> &Module {
        &self.image.module
    }

    pub fn kernel(&self) -> &Function {
        &self.module().functions[self.position]
    }

    pub fn target(&self) -> Option<Target> {
        self.module().target
    }

    /// What the driver loads. It builds PTX by itself.
    pub fn executable<'a>(
        &'a self,
        input: &'a Input,
        toolkit: Option<&Toolkit>,
    ) -> Result<&'a [u8], SubjectError> {
        match (&self.image.cubin, &input.content) {
            (Some(cubin), _) => Ok(self.linked(cubin, toolkit)?),
            (None, Content::Ptx(text)) => Ok(text.as_bytes()),
            _ => Err(SubjectError::NotExecutable),
        }
    }

    pub fn is_relocatable(&self) -> bool {
        let header = self.image.cubin.as_deref().and_then(|cubin| Elf::parse_header(cubin).ok());
        header.is_some_and(|header| header.e_type == ET_REL)
    }

    fn linked<'a>(&'a self, cubin: &'a [u8], toolkit: Option<&Toolkit>) -> Result<&'a [u8], InputError> {
        match (self.linked.get(), toolkit.zip(self.target())) {
            (Some(linked), _) => Ok(linked),
            (None, Some((toolkit, target))) if self.is_relocatable() => {
                let linked = toolkit.link(cubin, target.real)?;
                Ok(self.linked.get_or_init(|| linked))
            }
            _ => Ok(cubin),
        }
    }

    pub fn with_stated<'a>(&'a self, stated: &'a LaunchOptions) -> search::Subject<'a> {
        search::Subject { module: self.module(), kernel: self.kernel(), stated, read_file: &read_buffer }
    }

    pub fn set_up(&self, launch: &Launch) -> Result<Setup, InvalidLaunch> {
        self.with_stated(&LaunchOptions::default()).set_up(launch)
    }
}
