use keyfold_array::{Array, Key, Tree, device_put, random, where_};

/// One of `n` classes, for each of a batch. A logit of -inf rules its class out.
///
/// ```
/// # use keyfold_rl::{array::prelude::*, distributions::Categorical};
/// let coin = Categorical::new(&Array::from([0.0, f64::NEG_INFINITY, 0.0]));
/// assert_eq!(coin.probs(), Array::from([0.5, 0.0, 0.5]));
/// assert_eq!(coin.entropy(), Array::from(2f32.ln()));
/// ```
#[derive(Clone, Debug, Tree)]
pub struct Categorical {
    logits: Array,
}

impl Categorical {
    /// From `[..., n]` logarithms of weights.
    pub fn new(logits: &Array) -> Self {
        Self { logits: logits.clone() }
    }

    /// `i32[...]`: one draw each.
    pub fn sample(&self, key: Key) -> Array {
        random::categorical(key, &self.logits)
    }

    /// `i32[...]`: the likeliest class.
    pub fn mode(&self) -> Array {
        self.logits.argmax_axis(-1)
    }

    /// `[..., n]`.
    pub fn probs(&self) -> Array {
        self.log_probs().exp()
    }

    /// `[...]`: the log-probability of `classes`, which are `i32[...]`.
    #[track_caller]
    pub fn log_prob(&self, classes: &Array) -> Array {
        let (&count, batch) = self.logits.shape().split_last().unwrap_or((&0, &[]));
        assert!(
            classes.shape() == batch && classes.dtype().is_integer() && count > 0,
            "log_prob: logits of shape {:?} take integers of shape {batch:?}, not {}{:?}",
            self.logits.shape(),
            classes.dtype(),
            classes.shape()
        );
        let is_chosen =
            classes.expand_dims(-1).equal(device_put(&Array::arange(count), classes.device()));
        let exists = classes.greater_equal(0) & classes.less(count);
        where_(exists, where_(is_chosen, self.log_probs(), 0).sum_axis(-1), f64::NEG_INFINITY)
    }

    /// `[...]`, in nats.
    pub fn entropy(&self) -> Array {
        -self.expectation(&self.log_probs())
    }

    /// `[...]`: the Kullback-Leibler divergence KL(`self` || `other`).
    #[track_caller]
    pub fn kl(&self, other: &Self) -> Array {
        self.expectation(&(self.log_probs() - other.log_probs()))
    }

    fn log_probs(&self) -> Array {
        self.logits.log_softmax(-1)
    }

    /// An impossible class adds nothing, to the value or the gradient, even if its term is
    /// infinite.
    fn expectation(&self, terms: &Array) -> Array {
        let probs = self.probs();
        (where_(probs.greater(0), terms, 0) * probs).sum_axis(-1)
    }
}
