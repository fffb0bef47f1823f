//! Changing what an actor's outputs mean, so that another algorithm can start from it.

use keyfold_array::prelude::*;

use super::{Actor, Output, nonzero};
use crate::nn::Linear;

/// `tanh(GAIN * x)` is as near to `x.clip(-1, 1)` as any such curve, and within 0.12 of it.
const GAIN: f64 = 1.4;
/// The logarithm of 0.2: the standard deviation of an actor whose source had none to pass on.
const NARROW_LOG_STD: f64 = -1.609;

impl Actor {
    /// This actor with the kind of outputs and of noise that `other` has, for the same actions.
    /// Its greedy actions stay the same, unless only one of the two squashes its means.
    pub(crate) fn converted_like(mut self, other: &Self) -> Self {
        if self.actions.floats().is_none() || (self.has_std_outputs() && other.has_std_outputs()) {
            return Self { output: other.output, ..self };
        }
        if self.has_std_outputs() {
            self.network.head =
                tree::map(&self.network.head, |leaf| leaf.split(2, -1).swap_remove(0));
        }
        self = self.in_units_of(other);
        match (self.output.squashes_means(), other.output.squashes_means()) {
            (false, true) => self.change_means(&GAIN.into(), &0.0.into()),
            (true, false) => self.change_means(&GAIN.recip().into(), &0.0.into()),
            _ => {}
        }
        let given = self.log_std.take();
        if other.has_std_outputs() {
            let Linear { weight, bias } = &self.network.head;
            let log_std =
                given.filter(|it| it.ndim() == 1).unwrap_or(bias.full_like(NARROW_LOG_STD));
            self.network.head = Linear {
                weight: Array::concatenate(&[weight, &weight.zeros_like()], -1),
                bias: Array::concatenate(&[bias, &log_std], -1),
            };
        } else if let Some(own) = &other.log_std {
            let usual = || if other.has_sde() { own.clone() } else { own.minimum(NARROW_LOG_STD) };
            self.log_std = Some(given.filter(|it| it.shape() == own.shape()).unwrap_or_else(usual));
        }
        Self { output: other.output, sde_expln: other.sde_expln, ..self }
    }

    /// Whether the outputs are the means and then the logarithms of the standard deviations.
    fn has_std_outputs(&self) -> bool {
        matches!(self.output, Output::Squashed(_)) && self.log_std.is_none()
    }

    /// The same policy with its means in the units of `other`'s choices, if either has them in the
    /// environment's own units. The caller changes `output`.
    fn in_units_of(mut self, other: &Self) -> Self {
        if (self.output == Output::Means) == (other.output == Output::Means) {
            return self;
        }
        let own = Self { output: other.output, ..self.clone() };
        if let Some(([old_middle, old_half], [middle, half])) = self.units().zip(own.units()) {
            let half = nonzero(&half);
            let ratio = nonzero(&old_half) / &half;
            self.change_means(&ratio, &((old_middle - middle) / half));
            self.log_std = self.log_std.map(|log_std| log_std + ratio.log());
        }
        self
    }

    /// Multiplies the outputs that are means by `factor`, and adds `shift`.
    fn change_means(&mut self, factor: &Array, shift: &Array) {
        let head = &mut self.network.head;
        let means = self.actions.choices()..;
        let weight = head.weight.get(s![.., means.clone()]) * factor;
        let bias = head.bias.get(s![means.clone()]) * factor + shift;
        head.weight = head.weight.at(s![.., means.clone()]).set(weight);
        head.bias = head.bias.at(s![means]).set(bias);
    }
}
