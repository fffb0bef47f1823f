//! What the benchmarks share.

use std::hint::black_box;
use std::time::Instant;

/// The median duration of five calls after an untimed one, as the peers measure theirs.
pub fn median_seconds<R>(mut action: impl FnMut() -> R) -> f64 {
    let mut durations = [(); 6].map(|()| {
        let start = Instant::now();
        black_box(action());
        start.elapsed().as_secs_f64()
    });
    durations[1..].sort_by(f64::total_cmp);
    durations[3]
}
