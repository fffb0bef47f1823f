//! A hint that speeds up scattered reads of a large table.

/// Starts bringing `values` into the cache, so that many scattered reads can wait at once.
#[inline(always)]
pub fn prefetch<T>(values: &[T]) {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        let start = values.as_ptr().cast::<i8>();
        let bytes = size_of_val(values);
        // After a few cache lines, the processor's own prefetcher sees the pattern.
        for offset in (0..(bytes + start.addr() % 64).min(512)).step_by(64) {
            // SAFETY: every x86-64 processor has SSE, and a prefetch never faults.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(start.wrapping_add(offset)) };
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = values;
}
