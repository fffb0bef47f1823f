//! Double DQN on Burn's own modules and autodiff. From keyfold it takes only the replay buffer, the
//! keys and CartPole. Run it with `cargo run --release -p own-agent [SEED]`.

use burn::backend::{Autodiff, NdArray};
use burn::module::{AutodiffModule, Param};
use burn::nn::Linear;
use burn::optim::{AdamConfig, GradientsParams, Optimizer};
use burn::prelude::*;
use burn::tensor::activation::relu;
use keyfold_rl::array::{Array, Key, random};
use keyfold_rl::envs::{CartPole, Env, EnvError, Outcome};
use keyfold_rl::replay::{ReplayConfig, Sample, Transition};

type Acting = NdArray;
type Learning = Autodiff<Acting>;

const MOST_STEPS: usize = 200_000;
const WARMUP_STEPS: usize = 1_000;
const BATCH_SIZE: usize = 64;

#[derive(Module, Debug)]
struct QNetwork<B: Backend> {
    hidden: Vec<Linear<B>>,
    output: Linear<B>,
}

impl<B: Backend> QNetwork<B> {
    fn new(mut key: Key) -> Self {
        let device = Default::default();
        let mut layer = |inputs, outputs| Linear {
            weight: Param::from_tensor(Tensor::from_data(
                random::lecun_normal(key.fresh(), [inputs, outputs]),
                &device,
            )),
            bias: Some(Param::from_tensor(Tensor::zeros([outputs], &device))),
        };
        Self { hidden: vec![layer(4, 64), layer(64, 64)], output: layer(64, 2) }
    }

    /// `[batch, 4]` observations to `[batch, 2]` values.
    fn forward(&self, observations: Tensor<B, 2>) -> Tensor<B, 2> {
        self.output
            .forward(self.hidden.iter().fold(observations, |x, layer| relu(layer.forward(x))))
    }

    fn best_action(&self, observation: [f32; 4]) -> usize {
        let values = self.forward(Tensor::from_data([observation], &Default::default()));
        values.argmax(1).into_scalar().elem::<i32>() as usize
    }
}

/// The loss for a sample, and each of its TD errors.
fn loss(
    online: &QNetwork<Learning>,
    target: &QNetwork<Acting>,
    sample: Sample<Transition>,
) -> (Tensor<Learning, 1>, Vec<f32>) {
    let (Sample { batch, discounts, weights, .. }, device) = (sample, Default::default());
    let next = Tensor::<Acting, 2>::from_data(batch.next_observation, &device);
    let next_values = target
        .forward(next.clone())
        .gather(1, online.valid().forward(next).argmax(1))
        .squeeze_dim::<1>(1);
    let targets = Tensor::from_data(batch.reward, &device)
        + Tensor::from_data(discounts, &device) * next_values;

    let actions = Tensor::<Learning, 1, Int>::from_data(batch.action, &device).unsqueeze_dim(1);
    let values = online
        .forward(Tensor::from_data(batch.observation, &device))
        .gather(1, actions)
        .squeeze_dim::<1>(1);
    let errors = values - Tensor::from_inner(targets);
    let magnitudes = Array::from(errors.clone().abs().into_data()).to_vec();
    ((errors.clone() * errors * Tensor::from_data(weights, &device)).mean(), magnitudes)
}

fn greedy_return(
    network: &QNetwork<Acting>,
    mut key: Key,
    episodes: usize,
) -> Result<f64, EnvError> {
    let (mut env, mut total) = (CartPole::v1(), 0.0);
    for _ in 0..episodes {
        let (mut observation, mut outcome) = (env.reset(key.fresh())?, Outcome::Running);
        while outcome == Outcome::Running {
            let step = env.step(network.best_action(observation), key.fresh())?;
            (observation, outcome, total) =
                (step.observation, step.outcome, total + f64::from(step.reward));
        }
    }
    Ok(total / episodes as f64)
}

/// Trains until CartPole is solved, and returns the score on 100 episodes that were not looked at.
fn train(seed: u64) -> Result<f64, EnvError> {
    let (mut key, mut env) = (Key::new(seed), CartPole::v1());
    let example = Transition::for_spaces(&env.observation_space(), &env.action_space());
    let mut buffer =
        ReplayConfig::new(50_000).n_step(3, 0.99).prioritized(0.6, 0.4).build(&example)?;
    let mut online = QNetwork::<Learning>::new(key.fresh());
    let (mut target, mut optimizer) = (online.valid(), AdamConfig::new().init());

    let mut observation = env.reset(key.fresh())?;
    for steps in 1..=MOST_STEPS {
        let (mut rng, epsilon) =
            (key.fresh().into_rng(), (1.0 - steps as f32 / 10_000.0).max(0.05));
        let explores = rng.uniform(0.0, 1.0) < epsilon;
        let action = if explores { rng.below(2) } else { online.valid().best_action(observation) };
        let step = env.step(action, key.fresh())?;
        buffer.add(Transition {
            observation,
            action,
            reward: step.reward,
            next_observation: step.observation,
            terminated: step.outcome == Outcome::Terminated,
            truncated: step.outcome == Outcome::Truncated,
        })?;
        observation = if step.outcome == Outcome::Running {
            step.observation
        } else {
            env.reset(key.fresh())?
        };

        if steps > WARMUP_STEPS && steps % 4 == 0 {
            let sample = buffer.sample(key.fresh(), BATCH_SIZE)?;
            let handles = sample.handles.clone();
            let (loss, errors) = loss(&online, &target, sample);
            let gradients = GradientsParams::from_grads(loss.backward(), &online);
            online = optimizer.step(1e-3, online, gradients);
            buffer.update_priorities(
                &handles,
                &errors.iter().map(|error| error + 1e-3).collect::<Vec<_>>(),
            )?;
        }
        if steps % 250 == 0 {
            target = online.valid();
        }
        if steps % 2_000 == 0 {
            let score = greedy_return(&target, key.fresh(), 20)?;
            println!("step {steps}: greedy return {score:.1}");
            if score >= 499.0 {
                break;
            }
        }
    }
    greedy_return(&target, key.fresh(), 100)
}

fn main() -> Result<(), EnvError> {
    let seed = std::env::args().nth(1).map_or(Ok(0), |seed| seed.parse())?;
    match train(seed)? {
        score @ CartPole::REWARD_THRESHOLD.. => {
            println!("solved: {score:.1} over 100 new episodes")
        }
        score => return Err(format!("not solved: {score:.1} over 100 new episodes").into()),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_field_becomes_a_tensor_with_autodiff() {
        let example = Transition::like(Array::from([[0u8; 2]; 2]), Array::from(0));
        let mut buffer = ReplayConfig::new(1).build(&example).unwrap();
        buffer.add(([1u8, 2, 3, 250], 1, 0.5, [0u8; 4], true, false)).unwrap();
        let (batch, device) = (buffer.sample(Key::new(0), 2).unwrap().batch, Default::default());
        assert_eq!(
            Tensor::<Learning, 3>::from_data(batch.observation, &device).sum().into_scalar(),
            512.0
        );
        assert_eq!(
            Tensor::<Learning, 1, Int>::from_data(batch.action, &device).sum().into_scalar(),
            2
        );
        let flags = Tensor::<Learning, 1, Bool>::from_data(batch.terminated, &device);
        assert_eq!(Array::from(flags.bool_not().into_data()), batch.truncated);
    }
}
