//! A launch as the user states it: whole for `run`, and perhaps in part for `--confirm`.

use std::path::Path;
use std::str::FromStr;

use super::{Argument, Dim3, InvalidLaunch, Launch, Preset, Shape, parse_bytes};

#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
pub struct LaunchOptions {
    /// Blocks in the grid
    #[arg(long, value_name = "X[,Y[,Z]]")]
    pub grid: Option<Dim3>,
    /// Threads in a block
    #[arg(long, value_name = "X[,Y[,Z]]")]
    pub block: Option<Dim3>,
    /// Dynamic shared memory for each block
    #[arg(long, value_name = "BYTES", value_parser = parse_shared)]
    pub shared: Option<u32>,
    /// Blocks in a cluster [default: the kernel's __cluster_dims__, or no clusters]
    #[arg(long, value_name = "X[,Y[,Z]]")]
    pub cluster: Option<Dim3>,
    /// Launch cooperatively, as grid.sync() needs
    #[arg(long)]
    pub cooperative: bool,
    /// The next argument: zeros:1MiB, fill:i32:-1:4KiB, file:PATH, i32:5, f32:0.5, struct[zeros:4KiB,i32:5]
    #[arg(long = "arg", value_name = "SPEC")]
    pub arguments: Vec<Argument>,
    /// What a __device__ variable holds at the start, such as lock=i32:1
    #[arg(long = "var", value_name = "NAME=SPEC")]
    pub presets: Vec<Preset>,
}

fn parse_shared(text: &str) -> Result<u32, InvalidLaunch> {
    let too_large = |_| InvalidLaunch(format!("no card has {text} of shared memory"));
    parse_bytes(text)?.try_into().map_err(too_large)
}

impl LaunchOptions {
    pub fn complete(&self) -> Result<Launch, InvalidLaunch> {
        let (Some(grid), Some(block)) = (self.grid, self.block) else {
            return Err(InvalidLaunch("a launch needs --grid and --block".to_owned()));
        };
        let shape = Shape {
            grid,
            block,
            shared_bytes: self.shared.unwrap_or(0),
            cluster: self.cluster,
            is_cooperative: self.cooperative,
        };
        Ok(Launch { shape, arguments: self.arguments.clone(), presets: self.presets.clone() })
    }
}

/// `KERNEL --grid 2 --block 8,4 --arg …`: the options of `run`, after a name or pattern.
#[derive(Clone, Debug, PartialEq, clap::Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
pub struct StatedLaunch {
    #[arg(value_name = "KERNEL")]
    pub kernel: String,
    #[command(flatten)]
    pub options: LaunchOptions,
}

impl StatedLaunch {
    /// Reads one from a file in `folder`.
    pub fn read(text: &str, folder: &Path) -> Result<StatedLaunch, InvalidLaunch> {
        let mut launch: StatedLaunch =
            text.parse().map_err(|error| InvalidLaunch(format!("in the launch `{text}`: {error}")))?;
        let LaunchOptions { arguments, presets, .. } = &mut launch.options;
        let all = arguments.iter_mut().chain(presets.iter_mut().map(|preset| &mut preset.argument));
        all.for_each(|argument| argument.anchor(folder));
        Ok(launch)
    }
}

impl FromStr for StatedLaunch {
    type Err = InvalidLaunch;

    fn from_str(text: &str) -> Result<StatedLaunch, InvalidLaunch> {
        let words =
            shlex::split(text).ok_or_else(|| InvalidLaunch("a quotation mark is not closed".to_owned()))?;
        let launch: StatedLaunch = clap::Parser::try_parse_from(words).map_err(|error| {
            let message = error.to_string();
            let cause = message.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
            InvalidLaunch(format!("{cause}; write a launch like 'insert --grid 2 --block 64'"))
        })?;
        let LaunchOptions { grid, block, .. } = launch.options;
        Shape { grid: grid.unwrap_or_default(), block: block.unwrap_or_default(), ..Shape::default() }
            .validate()?;
        Ok(launch)
    }
}
