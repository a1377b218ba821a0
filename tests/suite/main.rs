//! Drives the real program, offline, with the bundled tokenizer. `tests/conformance` compares with other software.

mod accounting;
mod commands;
mod conditions;
mod copies;
mod encoding;
mod files;
mod guessing;
mod hub;
mod layouts;
mod leaks;
mod manual;
mod masks;
mod packing;
mod planted;
mod plugins;
mod reading;
mod released;
mod replacing;
mod resuming;
mod running;
mod selecting;
mod shapes;
mod steps;
mod support;
mod weights;
