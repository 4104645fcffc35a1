//! What the two processes say to each other: a line of JSON, then the raw blobs that it announces.

use std::ffi::OsString;
use std::io::{self, BufRead, Write};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Card, GpuError, Job, Run};

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Makes the context ahead of its use. Has no reply.
    Prepare,
    /// Comes with the image.
    Kernel(Box<Job>),
    Program {
        path: OsString,
        arguments: Vec<OsString>,
        timeout: Duration,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// The first reply, which is sent unasked.
    Ready(Card),
    /// Comes with the dumps.
    Ran(Run),
    Failed(GpuError),
}

pub fn send(pipe: &mut impl Write, message: &impl Serialize, blobs: &[impl AsRef<[u8]>]) -> io::Result<()> {
    let lengths: Vec<usize> = blobs.iter().map(|blob| blob.as_ref().len()).collect();
    let mut line = serde_json::to_vec(&(message, lengths))?;
    line.push(b'\n');
    pipe.write_all(&line)?;
    blobs.iter().try_for_each(|blob| pipe.write_all(blob.as_ref()))
}

/// The end of the pipe is an error too.
pub fn receive<T: DeserializeOwned>(pipe: &mut impl BufRead) -> io::Result<(T, Vec<Vec<u8>>)> {
    let mut line = String::new();
    pipe.read_line(&mut line)?;
    let (message, lengths): (T, Vec<usize>) = serde_json::from_str(&line)?;
    let mut blobs: Vec<Vec<u8>> = lengths.into_iter().map(|length| vec![0; length]).collect();
    blobs.iter_mut().try_for_each(|blob| pipe.read_exact(blob))?;
    Ok((message, blobs))
}
