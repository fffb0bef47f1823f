//! Fixed costs: updating one element in place, and entering a compiled function.

mod timing;

use keyfold::prelude::*;
use timing::median_seconds;

const CALLS: usize = 1000;

fn nanoseconds(size: usize, call: impl Fn(Array, usize) -> Array) -> f64 {
    let mut array = Some(Array::zeros([size]));
    1e9 * median_seconds(|| array = array.take().map(|array| (0..CALLS).fold(array, &call)))
        / CALLS as f64
}

fn main() {
    for size in [1_000, 10_000_000] {
        let cost = nanoseconds(size, |array, at| array.into_at(at * (size / CALLS)).set(1.0));
        println!("into_at(i).set(v) on {size} elements: {cost:.0} ns");
    }
    let increment = jit(|x: Array| x + 1.0);
    println!(
        "a compiled call on 16 elements: {:.0} ns",
        nanoseconds(16, |array, _| increment(array))
    );
}
