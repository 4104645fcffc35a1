//! Tests of the built command. They are one program, so that they link and find toolkits once.

mod fixtures;
mod gpu;
mod support;
