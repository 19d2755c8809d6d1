//! Lowers the scheduling priority of a thread.

/// Permanently lowers the CPU priority of the calling thread below that of the daemon's others.
pub fn lower_thread_priority() {
    // Among Unix systems, only Linux has a nice value for each thread.
    #[cfg(target_os = "linux")]
    let _ = rustix::process::nice(10);
    #[cfg(target_os = "macos")]
    // SAFETY: the call takes integers, and affects only the calling thread.
    unsafe {
        libc::pthread_set_qos_class_self_np(libc::qos_class_t::QOS_CLASS_UTILITY, 0);
    }
    #[cfg(windows)]
    // SAFETY: the handle of the current thread is always valid, and need not be closed.
    unsafe {
        use windows_sys::Win32::System::Threading::{
            GetCurrentThread, SetThreadPriority, THREAD_PRIORITY_BELOW_NORMAL,
        };
        SetThreadPriority(GetCurrentThread(), THREAD_PRIORITY_BELOW_NORMAL);
    }
}
