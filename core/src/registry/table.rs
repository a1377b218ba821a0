//! A plugin's table for a processor or a step, which may be shorter or longer than ours.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;

use anyhow::{Result, ensure};

#[derive(Clone, Copy)]
pub struct Table<Fields> {
    /// As it was given, since the plugin may keep more behind its table.
    pub pointer: *const Fields,
    /// Those that a shorter table lacks are zero.
    pub fields: Fields,
}

// SAFETY: a table never changes, and the ABI requires its functions to be callable from any thread.
unsafe impl<Fields: Send> Send for Table<Fields> {}
// SAFETY: as above.
unsafe impl<Fields: Sync> Sync for Table<Fields> {}

impl<Fields> Table<Fields> {
    /// # Safety
    /// `pointer` leads to as many bytes as the number at its start says, and zero is a valid value of every field.
    pub unsafe fn read(pointer: *const Fields, shortest: usize) -> Result<Self> {
        // SAFETY: every table starts with its size.
        let size = unsafe { *pointer.cast::<usize>() };
        ensure!(size >= shortest, "a table in it is too short");
        let mut fields = MaybeUninit::<Fields>::zeroed();
        // SAFETY: no more is copied than either table has.
        let fields = unsafe {
            std::ptr::copy_nonoverlapping(
                pointer.cast::<u8>(),
                fields.as_mut_ptr().cast(),
                size.min(size_of::<Fields>()),
            );
            fields.assume_init()
        };
        Ok(Self { pointer, fields })
    }
}
