//! A stable sort by one byte at a time, from the lowest.

/// Below this length, comparisons beat the fixed cost of a radix pass.
pub(super) const RADIX_FROM: usize = 96;

/// Sorts `entries` by the lowest `bytes` of their `rank`. `spare` must be at least as long.
#[inline(always)]
pub(super) fn sort_by_bytes<E: Copy>(
    entries: &mut [E],
    spare: &mut [E],
    bytes: usize,
    rank: impl Fn(E) -> u64,
) {
    let len = entries.len();
    let mut tables = [[0u32; 256]; 8];
    for &entry in &*entries {
        for (counts, digit) in tables[..bytes].iter_mut().zip(rank(entry).to_le_bytes()) {
            counts[usize::from(digit)] += 1;
        }
    }
    let mut from = entries;
    let mut to = &mut spare[..len];
    let mut is_in_spare = false;
    for (byte, starts) in tables[..bytes].iter_mut().enumerate() {
        let digit = |entry: E| usize::from((rank(entry) >> (8 * byte)) as u8);
        // A byte that all entries share changes no order.
        if from.first().is_none_or(|&first| starts[digit(first)] as usize == len) {
            continue;
        }
        let mut total = 0;
        starts.iter_mut().for_each(|count| total += std::mem::replace(count, total));
        for &entry in &*from {
            let start = &mut starts[digit(entry)];
            to[*start as usize] = entry;
            *start += 1;
        }
        std::mem::swap(&mut from, &mut to);
        is_in_spare = !is_in_spare;
    }
    if is_in_spare {
        to.copy_from_slice(from);
    }
}
