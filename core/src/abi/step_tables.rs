//! The C tables for steps.

use std::ffi::c_void;

use super::{Context, RawReject, RawValue, Slice, Str};

pub const OPEN_FILE: u32 = 0;
pub const OPEN_TEXT: u32 = 1;
pub const OPEN_MODEL: u32 = 2;

pub const REACH_PROSE: u32 = 0;
pub const REACH_EVERYTHING: u32 = 1;

#[repr(C)]
pub struct RawGauge {
    pub name: Str,
    pub scale: f64,
    /// NaN where there is none.
    pub min: f64,
    pub max: f64,
}

pub type RawChange = unsafe extern "C" fn(*mut c_void, Str) -> Str;

#[repr(C)]
pub struct RawStepHost {
    pub size: usize,
    pub label: unsafe extern "C" fn(Context) -> Str,
    pub open: unsafe extern "C" fn(Context, u32, Str, Slice<Str>, *mut Str) -> u32,
    pub gauge: unsafe extern "C" fn(Context, &RawGauge) -> u32,
    pub declare_field: unsafe extern "C" fn(Context, Str),
    pub declare_batch_size: unsafe extern "C" fn(Context, usize),
    pub refuse: unsafe extern "C" fn(Context, Str, Str),
    pub record: unsafe extern "C" fn(Context, u32) -> *const RawValue,
    pub texts: unsafe extern "C" fn(Context) -> Slice<Str>,
    pub rewrite: unsafe extern "C" fn(Context, u32, RawChange, *mut c_void),
    pub set: unsafe extern "C" fn(Context, Str, Option<&RawValue>),
    pub measure: unsafe extern "C" fn(Context, u32, f64, u32),
    pub note: unsafe extern "C" fn(Context, Str),
    pub reject: unsafe extern "C" fn(Context, &RawReject),
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct RawStep {
    pub size: usize,
    pub name: Str,
    pub about: Str,
    pub options_schema: Str,
    pub conceals: u32,
    pub create: Option<unsafe extern "C" fn(*const RawStep, &RawValue, Context, &RawStepHost) -> *mut c_void>,
    pub apply: Option<unsafe extern "C" fn(*const c_void, *const Context, usize, &RawStepHost)>,
    pub destroy: Option<unsafe extern "C" fn(*mut c_void)>,
}

// SAFETY: a step's table never changes, and the ABI requires `apply` to be callable from any thread.
unsafe impl Send for RawStep {}
// SAFETY: as above.
unsafe impl Sync for RawStep {}
