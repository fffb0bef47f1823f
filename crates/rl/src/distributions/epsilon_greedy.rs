use keyfold_array::prelude::*;

/// `i32[...]`: the best of `[..., n]` `scores`, or with probability `epsilon` any that is above -inf.
///
/// ```
/// # use keyfold_rl::{array::prelude::*, distributions::epsilon_greedy};
/// let scores = Array::from([f64::NEG_INFINITY, 2.0, f64::NEG_INFINITY]);
/// assert_eq!(epsilon_greedy(Key::new(0), &scores, &Array::from(1.0)), Array::from(1));
/// ```
#[track_caller]
pub fn epsilon_greedy(key: Key, scores: &Array, epsilon: &Array) -> Array {
    let greedy = scores.argmax_axis(-1);
    // One draw decides both whether to explore and where.
    let draw = random::uniform(key, greedy.shape()) / epsilon;
    let is_allowed = scores.not_equal(f64::NEG_INFINITY).astype(DType::I32);
    let count = is_allowed.sum_axis(-1);
    let nth = (&draw * &count).astype(DType::I32).minimum(count - 1);
    let random = is_allowed.cumsum(-1).less_equal(nth.expand_dims(-1)).sum_axis(-1);
    where_(draw.less(1), random, greedy)
}
