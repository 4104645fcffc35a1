//! Tests of the built command. They are one program, so that they link and find toolkits once.

mod baseline;
mod browser;
mod cache;
mod code_hosts;
mod confirm;
mod explain;
mod filter;
mod fixtures;
mod gpu;
mod graph;
mod header;
mod inputs;
mod limits;
mod manual;
mod overwrite;
mod page;
mod places;
mod project;
mod referee;
mod reports;
mod sim;
mod support;
mod team;
mod toolkit;
mod trouble;
mod tutorial;
