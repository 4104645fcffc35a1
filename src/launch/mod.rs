//! A kernel launch and how it ended, in the terms that the GPU and the simulator share.

mod argument;
mod memory;
mod options;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::ir::Attributes;
pub use argument::*;
pub use memory::*;
pub use options::*;

/// Everything that `kernel<<<grid, block, shared>>>(arguments)` says, and what the host set before.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Launch {
    pub shape: Shape,
    pub arguments: Vec<Argument>,
    pub presets: Vec<Preset>,
}

/// The part between `<<<` and `>>>`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Shape {
    pub grid: Dim3,
    pub block: Dim3,
    /// Dynamic shared memory, on top of the kernel's own.
    pub shared_bytes: u32,
    /// Blocks in a cluster, if the launch itself says; see [`Shape::cluster_of`].
    pub cluster: Option<Dim3>,
    /// All blocks run at once, and `grid.sync()` works.
    pub is_cooperative: bool,
}

/// `X[,Y[,Z]]`, none of them 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Dim3(pub [u32; 3]);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Finished,
    Hang,
    /// A wild access or a trap.
    Fault,
    Inconclusive,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Engine {
    /// A CUDA card of this machine
    Gpu,
    /// The built-in warp simulator
    Sim,
}

/// A launch that cannot be read, or does not fit its kernel.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidLaunch(pub String);

const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];
const MAX_CLUSTER_BLOCKS: u64 = 16;
pub const MAX_BLOCK_THREADS: u64 = 1024;

impl Launch {
    /// The options of `warplock run` that state this launch, one word each and not quoted.
    pub fn to_options(&self) -> Vec<String> {
        let Shape { grid, block, shared_bytes, cluster, is_cooperative } = self.shape;
        let mut options = vec![("--grid", grid.to_string()), ("--block", block.to_string())];
        options.extend((shared_bytes > 0).then(|| ("--shared", shared_bytes.to_string())));
        options.extend(cluster.map(|cluster| ("--cluster", cluster.to_string())));
        options.extend(self.arguments.iter().map(|argument| ("--arg", argument.to_string())));
        options.extend(self.presets.iter().map(|preset| ("--var", preset.to_string())));
        let words = options.into_iter().flat_map(|(name, value)| [name.to_owned(), value]);
        words.chain(is_cooperative.then(|| "--cooperative".to_owned())).collect()
    }
}

impl Shape {
    pub fn threads(self) -> u64 {
        self.grid.count().saturating_mul(self.block.count())
    }

    /// The shape of its clusters, which a kernel may fix.
    pub fn cluster_of(self, kernel: &Attributes) -> Option<Dim3> {
        self.cluster.or(kernel.cluster_shape.map(Dim3))
    }

    /// Refuses clusters that the kernel or the grid does not allow.
    pub fn validate_clusters(self, kernel: &Attributes) -> Result<(), InvalidLaunch> {
        let Some(cluster) = self.cluster_of(kernel) else { return Ok(()) };
        let divides = |(grid, cluster): (&u32, u32)| grid.checked_rem(cluster) == Some(0);
        Err(InvalidLaunch(match kernel.cluster_shape.map(Dim3) {
            Some(own) if own != cluster => {
                format!("the kernel is built for clusters of {own}, not {cluster}")
            }
            _ if cluster.count() > MAX_CLUSTER_BLOCKS => {
                format!("a cluster of {cluster} is too large: it holds at most {MAX_CLUSTER_BLOCKS} blocks")
            }
            _ if !self.grid.0.iter().zip(cluster.0).all(divides) => {
                format!("a grid of {} is not a whole number of clusters of {cluster}", self.grid)
            }
            _ => return Ok(()),
        }))
    }

    /// Refuses what no card can launch.
    pub fn validate(self) -> Result<(), InvalidLaunch> {
        let exceeds = |size: Dim3, limit: [u32; 3]| size.0.iter().zip(limit).any(|(&size, most)| size > most);
        if exceeds(self.block, MAX_BLOCK) || self.block.count() > MAX_BLOCK_THREADS {
            return Err(InvalidLaunch(format!(
                "a block of {} is too large: it holds at most {MAX_BLOCK_THREADS} threads, 64 of them along z",
                self.block
            )));
        }
        if exceeds(self.grid, MAX_GRID) {
            let limit = Dim3(MAX_GRID);
            return Err(InvalidLaunch(format!("a grid of {} is too large: the limit is {limit}", self.grid)));
        }
        Ok(())
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counted = |size: Dim3, noun: &str| {
            let plural = if size.count() == 1 { "" } else { "s" };
            format!("{} {noun}{plural}", size.to_string().replace(',', "x"))
        };
        write!(f, "{} of {}", counted(self.grid, "block"), counted(self.block, "thread"))?;
        self.cluster.map_or(Ok(()), |cluster| write!(f, " in clusters of {}", counted(cluster, "block")))
    }
}

impl Dim3 {
    pub const fn linear(x: u32) -> Dim3 {
        Dim3([x, 1, 1])
    }

    /// How many threads or blocks that is.
    pub fn count(self) -> u64 {
        self.0.iter().fold(1, |count, &size| count.saturating_mul(size.into()))
    }

    /// The place of the thread or block that is number `index`, counted along x, then y, then z.
    pub fn coordinates(self, index: u64) -> [u32; 3] {
        let [x, y, z] = self.0.map(u64::from);
        [index % x, index / x % y, index / (x * y) % z].map(|coordinate| coordinate as u32)
    }

    pub fn index(self, coordinates: [u32; 3]) -> u64 {
        let ([x, y, z], [width, height, _]) = (coordinates.map(u64::from), self.0.map(u64::from));
        x + width * (y + height * z)
    }
}

impl Default for Dim3 {
    fn default() -> Dim3 {
        Dim3::linear(1)
    }
}

impl FromStr for Dim3 {
    type Err = InvalidLaunch;

    fn from_str(text: &str) -> Result<Dim3, InvalidLaunch> {
        let sizes: Option<Vec<u32>> =
            text.split(',').map(|size| size.trim().parse().ok().filter(|&size| size > 0)).collect();
        match sizes.as_deref() {
            Some(&[x]) => Ok(Dim3([x, 1, 1])),
            Some(&[x, y]) => Ok(Dim3([x, y, 1])),
            Some(&[x, y, z]) => Ok(Dim3([x, y, z])),
            _ => Err(InvalidLaunch(format!("`{text}` is not a size; write X, X,Y or X,Y,Z, each 1 or more"))),
        }
    }
}

impl fmt::Display for Dim3 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            [x, 1, 1] => write!(f, "{x}"),
            [x, y, 1] => write!(f, "{x},{y}"),
            [x, y, z] => write!(f, "{x},{y},{z}"),
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_one_to_three_positive_numbers() {
        assert_eq!("8, 4".parse(), Ok(Dim3([8, 4, 1])));
        for text in ["", "0", "1,2,3,4", "-1", "8x4"] {
            assert!(text.parse::<Dim3>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_block_is_limited_in_total() {
        let shape = |block| Shape { block: Dim3(block), ..Shape::default() };
        assert!(shape([32, 32, 1]).validate().is_ok());
        assert!(shape([32, 32, 2]).validate().is_err());
    }

    #[test]
    fn a_launch_prints_as_its_options() {
        let launch = Launch {
            shape: Shape {
                grid: Dim3::linear(2),
                block: Dim3([8, 4, 1]),
                shared_bytes: 64,
                cluster: Some(Dim3::linear(2)),
                is_cooperative: true,
            },
            arguments: vec!["zeros:1024".parse().unwrap()],
            presets: vec!["ns::lock=i32:1".parse().unwrap()],
        };
        let expected = "--grid 2 --block 8,4 --shared 64 --cluster 2 --arg zeros:1KiB --var ns::lock=i32:1 --cooperative";
        assert_eq!(launch.to_options().join(" "), expected);
    }
}
