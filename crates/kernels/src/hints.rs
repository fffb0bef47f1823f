//! Hints that speed up scattered reads of a large table.

/// Starts bringing `values` into the cache, so that many scattered reads can wait at once.
#[inline(always)]
pub fn prefetch<T>(values: &[T]) {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        let (start, bytes) = (values.as_ptr().cast::<i8>(), size_of_val(values));
        // Past a few lines, the processor sees the pattern by itself.
        for offset in (0..(bytes + start.addr() % 64).min(512)).step_by(64) {
            // SAFETY: every x86-64 processor has SSE, and a prefetch never faults.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(start.wrapping_add(offset)) };
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = values;
}

/// Asks for huge pages, with which a random read seldom has to walk the page tables.
pub fn prefer_huge_pages<T>(values: &mut [T]) {
    #[cfg(target_os = "linux")]
    {
        const HUGE: usize = 2 << 20;
        let start = values.as_mut_ptr().cast::<libc::c_void>();
        let skipped = start.addr().wrapping_neg() % HUGE;
        let len = size_of_val(values).saturating_sub(skipped) / HUGE * HUGE;
        if len > 0 {
            // SAFETY: the range lies inside `values`, and this advice changes no contents.
            unsafe { libc::madvise(start.byte_add(skipped), len, libc::MADV_HUGEPAGE) };
        }
    }
    #[cfg(not(target_os = "linux"))]
    let _ = values;
}
