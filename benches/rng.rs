//! The `rng-small` workload, with eager calls: nanoseconds for each value or key.

mod timing;

use keyfold::prelude::*;
use timing::median_seconds;

fn main() {
    const VALUES: usize = 1 << 16;
    const KEYS: usize = 1 << 15;
    let mut key = Key::new(0);
    let mut nanoseconds = |draw: fn(Key) -> Array, count: usize| {
        1e9 * median_seconds(|| draw(key.fresh())) / count as f64
    };
    let result = serde_json::json!({
        "uniform_ns": nanoseconds(|key| random::uniform(key, [VALUES]), VALUES),
        "normal_ns": nanoseconds(|key| random::normal(key, [VALUES]), VALUES),
        "split_ns": nanoseconds(|key| key.split_batch(KEYS).into_array(), KEYS),
    });
    println!("{result}");
}
