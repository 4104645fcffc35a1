//! What a project makes of the findings: its comments, rule levels and baseline, and whose lines they are on.

use std::path::Path;

use super::suppress::{self, Coverage};
use super::{Baseline, InputReport, Project, ProjectError, identify, library};

impl Project {
    /// The baseline in `named`, or else the one of the configuration.
    pub fn baseline(&mut self, named: Option<&Path>) -> Result<Option<Baseline>, ProjectError> {
        let config = self.configs.of(&self.anchor)?;
        let path = named.or(config.baseline.as_deref());
        Ok(path.map(|path| Baseline::read(path, &self.root)).transpose()?)
    }

    /// Applies comments and rule levels. Returns remarks on the comments that do nothing.
    pub fn adjust(
        &mut self,
        inputs: &mut [InputReport],
        coverage: Coverage,
    ) -> Result<Vec<String>, ProjectError> {
        identify(inputs, &self.root);
        let remarks = suppress::apply(inputs, coverage);
        for input in inputs {
            self.configs.of(input.unit.users_file())?.adjust(input);
        }
        Ok(remarks)
    }

    /// Moves findings out of libraries. This comes last, since all else knows a finding by the innermost line.
    pub fn lead_with_own_lines(&mut self, inputs: &mut [InputReport]) -> Result<(), ProjectError> {
        for input in inputs {
            let config = self.configs.of(input.unit.users_file())?;
            library::lead_with_own_lines(input, |file| config.excludes(file));
        }
        Ok(())
    }

    /// All of the above, for a part of the project.
    pub fn review(&mut self, inputs: &mut [InputReport]) -> Result<(), ProjectError> {
        self.adjust(inputs, Coverage::SomeKernels)?;
        if let Some(baseline) = self.baseline(None)? {
            baseline.apply(inputs);
        }
        self.lead_with_own_lines(inputs)
    }
}
