//! A library for `LD_PRELOAD` that adds to the wall clock the seconds in the file that `CLOCK_SHIFT_FILE` names.
//!
//! libfaketime cannot do this for the collector: it and jemalloc call each other as they start, and deadlock.

#![allow(unsafe_code, reason = "it stands in for a C function")]

use std::ffi::{c_char, c_int, c_long, c_void};

const CLOCK_REALTIME: c_int = 0;
const RTLD_NEXT: isize = -1;

/// Seconds and nanoseconds.
type Timespec = [c_long; 2];
type ClockGettime = extern "C" fn(c_int, &mut Timespec) -> c_int;

unsafe extern "C" {
    fn dlsym(handle: *const c_void, name: *const c_char) -> ClockGettime;
}

#[unsafe(no_mangle)]
extern "C" fn clock_gettime(clock: c_int, time: &mut Timespec) -> c_int {
    // SAFETY: the C library has this function, with this signature.
    let real = unsafe { dlsym(RTLD_NEXT as *const c_void, c"clock_gettime".as_ptr()) };
    let status = real(clock, time);
    if clock == CLOCK_REALTIME {
        time[0] += shift_seconds().unwrap_or(0);
    }
    status
}

fn shift_seconds() -> Option<c_long> {
    std::fs::read_to_string(std::env::var_os("CLOCK_SHIFT_FILE")?).ok()?.parse().ok()
}
