//! Drives the real program, offline, with the bundled tokenizer. `tests/conformance` compares with other software.

mod commands;
mod encoding;
mod hub;
mod manual;
mod masks;
mod packing;
mod plugins;
mod reading;
mod released;
mod resuming;
mod running;
mod selecting;
mod shapes;
mod steps;
mod support;
