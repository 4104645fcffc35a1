//! Tests of the built command. They are one program, so that they link and find toolkits once.

mod browser;
mod cache;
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
mod page;
mod project;
mod referee;
mod reports;
mod sim;
mod support;
mod team;
mod toolkit;
mod trouble;
mod tutorial;
