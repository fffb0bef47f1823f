/// Asks for huge pages, with which a read seldom has to walk the page tables.
#[allow(unsafe_code)]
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
