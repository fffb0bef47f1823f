//! The `replay` workload. A number among the arguments is another capacity.

mod timing;

use std::hint::black_box;

use keyfold::prelude::*;
use keyfold::rl::replay::Draws;
use timing::median_seconds;

const WIDTHS: [usize; 5] = [17, 6, 1, 17, 1];
const BATCH: usize = 256;
const CALLS: usize = 2000;

type Columns = [Vec<f32>; 5];
type Buffer = ReplayBuffer<[Array; 5]>;

fn columns(rows: usize) -> Columns {
    WIDTHS.map(|width| random::uniform(Key::new(0), [rows, width]).to_vec())
}

fn filled(config: ReplayConfig) -> Buffer {
    let mut buffer = config.build(&WIDTHS.map(|width| Array::zeros([width]))).unwrap();
    let [a, b, c, d, e] = &columns(BATCH);
    while buffer.len() < buffer.capacity() {
        buffer.add_batch((a, b, c, d, e)).unwrap();
    }
    buffer
}

fn rate(mut call: impl FnMut()) -> f64 {
    CALLS as f64 / median_seconds(|| (0..CALLS).for_each(|_| call()))
}

fn main() {
    let capacity = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(1_000_000);
    let mut key = Key::new(0);
    let mut draws = Draws::new(BATCH);
    let mut out = columns(BATCH);
    let mut sample = |buffer: &Buffer, draws: &mut Draws| {
        let [a, b, c, d, e] = black_box(&mut out);
        buffer.sample_into(key.fresh(), (a, b, c, d, e), draws).unwrap();
    };

    let mut buffer = filled(ReplayConfig::new(capacity));
    let [a, b, c, d, e] = &columns(1);
    let add_one = rate(|| buffer.add(black_box((a, b, c, d, e))).unwrap());
    let [a, b, c, d, e] = &columns(BATCH);
    let add_batched = BATCH as f64 * rate(|| buffer.add_batch(black_box((a, b, c, d, e))).unwrap());
    let uniform = rate(|| sample(&buffer, &mut draws));
    let mut other_key = Key::new(2);
    let as_arrays = rate(|| _ = black_box(buffer.sample(other_key.fresh(), BATCH)));
    drop(buffer);

    let mut buffer = filled(ReplayConfig::new(capacity).prioritized(0.6, 0.4));
    let priorities: Vec<f32> = random::uniform_between(Key::new(1), [BATCH], 0.5, 1.5).to_vec();
    let prioritized = rate(|| {
        sample(&buffer, &mut draws);
        buffer.update_priorities(draws.handles(), &priorities).unwrap();
    });
    // The names are those of the peer's figures for its compiled loop.
    let result = serde_json::json!({
        "add_one_in_loop_per_s": add_one,
        "add_batched_in_loop_per_s": add_batched,
        "sample_batches_in_loop_per_s": uniform,
        "prioritized_batches_in_loop_per_s": prioritized,
        "sample_batches_as_arrays_per_s": as_arrays,
    });
    println!("{result}");
}
