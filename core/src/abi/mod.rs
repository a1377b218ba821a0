//! The C tables between the engine and a plugin. `include/recipe.h` mirrors them and says what each field means.
//!
//! This module and the loading half of `registry` hold all of the project's `unsafe`: pointers cross a C boundary here.
#![allow(unsafe_code)]

mod guest;
mod lend;
mod step_guest;
mod step_tables;

#[doc(hidden)]
pub use guest::Exports;
pub use lend::{Lender, Reader};
pub use step_tables::*;

use std::ffi::c_void;

/// Changes only when an existing field changes its place or meaning.
pub const VERSION: u32 = 1;
pub const NO_TOKEN: u32 = u32::MAX;

pub const CHAT_GENERATION_PROMPT: u32 = 1;
pub const CHAT_TOKENS: u32 = 2;
pub const CHAT_PLAIN: u32 = 4;
pub const CHAT_CONTINUE: u32 = 8;

pub const PART_WHOLE: u32 = 0;
pub const PART_CONTENT: u32 = 1;
pub const PART_REASONING: u32 = 2;
pub const PART_CALL: u32 = 3;

pub const COLUMN_OPTIONAL: u32 = 1;
pub const COLUMN_HIDDEN: u32 = 2;

pub const VALUE_NULL: u32 = 0;
pub const VALUE_BOOL: u32 = 1;
pub const VALUE_INT: u32 = 2;
pub const VALUE_BIG_INT: u32 = 3;
pub const VALUE_FLOAT: u32 = 4;
pub const VALUE_TEXT: u32 = 5;
pub const VALUE_LIST: u32 = 6;
pub const VALUE_OBJECT: u32 = 7;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Slice<T> {
    pub ptr: *const T,
    pub len: usize,
}

pub type Str = Slice<u8>;

impl<T> Slice<T> {
    pub const NULL: Self = Self { ptr: std::ptr::null(), len: 0 };

    pub fn of(items: &(impl AsRef<[T]> + ?Sized)) -> Self {
        Self { ptr: items.as_ref().as_ptr(), len: items.as_ref().len() }
    }

    /// # Safety
    /// The pointer is null, or leads to `len` items that stay as they are for `'a`.
    pub unsafe fn get<'a>(&self) -> &'a [T] {
        if self.ptr.is_null() {
            return &[];
        }
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts(self.ptr, self.len) }
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct RawValue {
    pub kind: u32,
    pub key: Str,
    pub text: Str,
    pub items: Slice<RawValue>,
    pub integer: i64,
    pub number: f64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct RawMessage {
    pub role: u32,
    pub train: u32,
    pub content: Str,
    pub reasoning: Str,
    pub tool_calls: Slice<RawValue>,
    pub extra: Slice<RawValue>,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct RawWeight {
    pub part: u32,
    pub weight: f32,
    pub start: usize,
    pub end: usize,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct RawDetails {
    pub other_role: Str,
    pub weights: Slice<RawWeight>,
}

#[repr(C)]
pub struct RawConversation {
    pub messages: Slice<RawMessage>,
    pub details: Slice<RawDetails>,
    pub tools: Slice<RawValue>,
    pub template_args: Slice<RawValue>,
}

#[repr(C)]
pub struct RawChat {
    pub text: Str,
    pub trained: Slice<usize>,
    pub tokens: Slice<u32>,
    pub lost_reasoning: u32,
}

#[repr(C)]
pub struct RawReject {
    pub verdict: u32,
    pub reason: Str,
    pub message: Str,
    pub help: Str,
}

#[repr(C)]
pub struct RawCells {
    pub words: Slice<u32>,
    pub bytes: Str,
    pub ends: Slice<usize>,
}

pub type Context = *mut c_void;

#[repr(C)]
pub struct RawHost {
    pub size: usize,
    pub context: Context,
    pub vocabulary_size: u32,
    pub bos: u32,
    pub eos: u32,
    pub pad: u32,
    pub mask: u32,
    pub prefix: Slice<u32>,
    pub suffix: Slice<u32>,
    pub control: Slice<u32>,
    pub token_id: unsafe extern "C" fn(Context, Str) -> u32,
    pub token_text: unsafe extern "C" fn(Context, u32) -> Str,
    pub reject: unsafe extern "C" fn(Context, &RawReject),
    pub declare_column: unsafe extern "C" fn(Context, Str, u32, u32),
    pub declare_field: unsafe extern "C" fn(Context, Str),
    pub encode: unsafe extern "C" fn(Context, Str, *mut Slice<u32>) -> *const RawReject,
    pub chat: unsafe extern "C" fn(Context, Slice<RawMessage>, Slice<RawValue>, u32, *mut RawChat) -> *const RawReject,
    pub seed: unsafe extern "C" fn(Context) -> u64,
    pub note: unsafe extern "C" fn(Context, Str),
    pub emit: unsafe extern "C" fn(Context, *const RawCells, usize),
    pub conversation:
        unsafe extern "C" fn(Context, &RawConversation, u32, *mut RawChat, *mut Slice<f32>) -> *const RawReject,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct RawProcessor {
    pub size: usize,
    pub name: Str,
    pub about: Str,
    pub options_schema: Str,
    pub tokenizes: u32,
    pub create: Option<unsafe extern "C" fn(*const RawProcessor, &RawValue, &RawHost) -> *mut c_void>,
    pub process: Option<unsafe extern "C" fn(*const c_void, &RawValue, &RawHost)>,
    pub destroy: Option<unsafe extern "C" fn(*mut c_void)>,
    pub takes: u32,
}

// SAFETY: a processor's table never changes, and the ABI requires `process` to be callable from any thread.
unsafe impl Send for RawProcessor {}
// SAFETY: as above.
unsafe impl Sync for RawProcessor {}

/// Makes a `cdylib` a plugin: `export!(AProcessor)`, `export!(steps: AStep)` or `export!(AProcessor; steps: AStep)`.
#[macro_export]
macro_rules! export {
    (steps: $($step:ty),+ $(,)?) => {
        $crate::export!(; steps: $($step),+);
    };
    ($($processor:ty),+ $(,)?) => {
        $crate::export!($($processor),+; steps:);
    };
    ($($processor:ty),*; steps: $($step:ty),* $(,)?) => {
        #[unsafe(no_mangle)]
        pub extern "C" fn recipe_abi_version() -> u32 {
            $crate::abi::VERSION
        }

        #[unsafe(no_mangle)]
        pub extern "C" fn recipe_processor_at(index: usize) -> *const $crate::abi::RawProcessor {
            type Exports = $crate::abi::Exports<$crate::abi::RawProcessor, $crate::processor::Factory>;
            static EXPORTS: ::std::sync::LazyLock<Exports> = ::std::sync::LazyLock::new(|| {
                Exports::of_processors(&[$($crate::processor::Factory::of::<$processor>()),*])
            });
            EXPORTS.at(index)
        }

        #[unsafe(no_mangle)]
        pub extern "C" fn recipe_step_at(index: usize) -> *const $crate::abi::RawStep {
            type Exports = $crate::abi::Exports<$crate::abi::RawStep, $crate::step::StepFactory>;
            static EXPORTS: ::std::sync::LazyLock<Exports> =
                ::std::sync::LazyLock::new(|| Exports::of_steps(&[$($crate::step::StepFactory::of::<$step>()),*]));
            EXPORTS.at(index)
        }
    };
}
