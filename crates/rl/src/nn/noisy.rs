use keyfold_array::prelude::*;

use super::Linear;

/// Learnt standard deviations for every dense layer of some networks: noisy nets with factorised Gaussian
/// noise (Fortunato et al. 2018, arXiv:1706.10295).
///
/// ```
/// # use keyfold_rl::{array::prelude::*, nn::*};
/// let network = Architecture::default().build(Key::new(0), BodySpec::new(Role::Actor, 4), 2);
/// let noisy = Noisy::new(&network, 0.5);
/// assert_eq!(noisy.deviations[0].bias, Array::full([64], 0.25));
/// assert_ne!(noisy.perturb(&network, Key::new(1)).head.bias, network.head.bias);
/// ```
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Noisy {
    /// The standard deviations of the weights and the biases of each [`Linear`] layer, in order.
    pub deviations: Vec<Linear>,
}

/// The position of each dense layer's weights among the leaves. The next leaf is the layer's biases.
fn dense_layers(networks: &impl Tree) -> Vec<usize> {
    let leaves = tree::named_leaves(networks);
    let is_dense = |&at: &usize| {
        let (name, weight) = &leaves[at];
        let (next, _) = &leaves[at + 1];
        weight.ndim() == 2
            && name.strip_suffix("weight").is_some_and(|it| next.strip_suffix("bias") == Some(it))
    };
    (0..leaves.len().saturating_sub(1)).filter(is_dense).collect()
}

impl Noisy {
    /// Each standard deviation starts as `initial` over the square root of its layer's inputs.
    pub fn new(networks: &impl Tree, initial: f64) -> Self {
        let leaves = tree::leaves(networks);
        let layer = |at: usize| {
            let deviation = initial / (leaves[at].shape()[0] as f64).sqrt();
            Linear {
                weight: leaves[at].full_like(deviation),
                bias: leaves[at + 1].full_like(deviation),
            }
        };
        Self { deviations: dense_layers(networks).into_iter().map(layer).collect() }
    }

    /// `networks` with one draw of the noise, by equations 10 and 11. Gradients pass through.
    pub fn perturb<P: Tree>(&self, networks: &P, mut key: Key) -> P {
        let mut leaves = tree::leaves(networks);
        for (at, Linear { weight, bias }) in
            dense_layers(networks).into_iter().zip(&self.deviations)
        {
            let [inputs, outputs] = [0, 1].map(|axis| {
                let draws = random::normal(key.fresh(), [weight.shape()[axis]]);
                where_(draws.less(0), -1.0, 1.0) * draws.abs().sqrt()
            });
            leaves[at] = &leaves[at] + weight * (inputs.expand_dims(1) * &outputs);
            leaves[at + 1] = &leaves[at + 1] + bias * outputs;
        }
        tree::with_leaves(networks, leaves)
    }
}
