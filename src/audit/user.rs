//! The names of users.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::mem::MaybeUninit;

/// The name that the system's user database has for `uid`, or else the number.
pub(super) fn name(uid: u32) -> String {
    let mut entry = MaybeUninit::<libc::passwd>::uninit();
    let mut buffer = vec![0; 16 << 10];
    let mut found = std::ptr::null_mut();
    // SAFETY: each pointer is to a local of the right type, and the length is the buffer's.
    unsafe {
        let (start, length) = (buffer.as_mut_ptr(), buffer.len());
        libc::getpwuid_r(uid, entry.as_mut_ptr(), start, length, &raw mut found);
    }
    if found.is_null() {
        return uid.to_string();
    }
    // SAFETY: `found` points to `entry`, whose name is a C string in `buffer`.
    let name = unsafe { CStr::from_ptr((*found).pw_name) };
    name.to_string_lossy().into()
}

/// The user who logged in to start process `pid`, which `sudo` does not change. Only Linux knows.
pub(super) fn login_uid(pid: u32) -> Option<u32> {
    let text = std::fs::read_to_string(format!("/proc/{pid}/loginuid")).ok()?;
    text.parse().ok().filter(|&uid| uid != u32::MAX)
}
