//! Runs kernels to see whether findings come true.

mod subject;

pub use subject::Subject;
